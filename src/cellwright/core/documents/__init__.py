"""The stored notebook, and its .ipynb file."""
