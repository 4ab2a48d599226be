"""Staleness and the cache."""
