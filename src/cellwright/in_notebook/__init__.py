"""`cellwright.start()`. All but `server` runs in a person's kernel, so it imports little."""
