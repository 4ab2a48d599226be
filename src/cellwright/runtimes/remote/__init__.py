"""The daemon's half of the remote worker."""
