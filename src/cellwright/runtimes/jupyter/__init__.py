"""Workspaces on a Jupyter server. Colab builds on this."""
