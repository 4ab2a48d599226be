"""What earlier versions offered and stored. docs/reference/reliability.md says how to add to it."""
