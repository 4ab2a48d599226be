"""The notebook model. Nothing here does I/O."""
