"""Talks to a Jupyter kernel, and ships our code to it."""
