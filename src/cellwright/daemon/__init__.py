"""Process life: lock, socket, start, idle exit, and the stdio relay."""
