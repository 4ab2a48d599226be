"""The store: SQLite and files that hold every workspace, across daemons."""
