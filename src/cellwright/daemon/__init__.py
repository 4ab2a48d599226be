"""The daemon's lifecycle: lock, socket, start, idle exit, and the stdio relay."""
