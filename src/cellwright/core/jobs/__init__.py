"""Runs as jobs, their waits for a person, and their output."""
