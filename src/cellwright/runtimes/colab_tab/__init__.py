"""The runtime `colab-tab`: the notebook and kernel of a Colab page in the person's browser."""
