"""A client for Jupyter kernels, and a channel to their ZeroMQ sockets."""
