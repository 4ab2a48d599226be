"""Rules that decide what may happen. Nothing here does I/O."""
