"""Finds out what each cell reads and writes, for staleness and the cache. Start at hooks.py."""
