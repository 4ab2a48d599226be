"""Installs packages into a workspace's own layer."""
