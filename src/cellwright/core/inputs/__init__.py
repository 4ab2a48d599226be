"""Brings files into a workspace, keeps them up to date, and guards their data classes."""
