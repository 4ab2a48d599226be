"""Each runtime: Colab, its tab, Jupyter servers, Kubernetes, the host and plugins."""
