"""Runs an agent's requests in a kernel that a person uses too, and leaves theirs alone."""
