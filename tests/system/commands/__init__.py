"""A person's commands, and the manual's examples."""
