"""Work in the user's own project: what may be read and changed there, and how it is undone."""
