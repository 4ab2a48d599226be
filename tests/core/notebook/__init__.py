"""Workspaces, cells, runs, files and packages."""
