"""Finds secrets and unsafe pickles in files, archives included."""
