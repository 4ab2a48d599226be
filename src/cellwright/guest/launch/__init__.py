"""Programs that start, confine and supervise a kernel or a command. Each is run from a file."""
