"""Keeps a home within the bounds of docs/reference/disk-use.md while its daemon runs."""
