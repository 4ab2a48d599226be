"""Keeps a notebook in step with the scripts that jupytext pairs it with."""
