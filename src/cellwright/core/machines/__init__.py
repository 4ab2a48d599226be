"""A workspace's machine: its lifecycle, file sync and network policy."""
