"""The installed `cellwright` command, as separate processes."""
