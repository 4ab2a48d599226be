"""The kernel's half of the cell cache. core/execution/cell_cache.py stores the entries."""
