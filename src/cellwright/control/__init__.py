"""The daemon's side of the command line."""
