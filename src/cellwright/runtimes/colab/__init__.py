"""Google Colab: accounts, the two control planes, and a Jupyter server on a rented VM."""
