"""`cellwright run`: runs a notebook from top to bottom, and saves what it has made."""
