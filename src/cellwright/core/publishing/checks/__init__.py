"""The gate's six checks."""
