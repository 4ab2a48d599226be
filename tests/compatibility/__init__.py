"""What earlier versions offered and stored. docs/reliability.md says how to add to it."""
