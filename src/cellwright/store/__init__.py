"""SQLite and blobs: the truth about every workspace."""
