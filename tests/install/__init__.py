"""Fresh installs from the package index."""
