"""The tools, with the server in the test's own process, and real kernels in the real sandbox."""
