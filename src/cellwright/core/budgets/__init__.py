"""Budgets: their limits, measured usage, and enforcement."""
