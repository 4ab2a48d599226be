"""The runtimes: the providers of machines and kernels, and what they share."""
