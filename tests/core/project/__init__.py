"""Work in the user's project, and in private workspaces."""
