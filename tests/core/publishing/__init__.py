"""The gate and its bundles."""
