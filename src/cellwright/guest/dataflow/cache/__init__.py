"""Saves what a cell did as a cache entry, and loads it again."""
