"""The watcher: a process that sees each system call on a path, and records or refuses it."""
