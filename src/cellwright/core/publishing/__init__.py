"""The publishing gate: a clean run of one revision, and the six checks on it."""
