"""Workspaces: finding, creating, moving and expiring them."""
