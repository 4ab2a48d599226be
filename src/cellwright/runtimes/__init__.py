"""Where kernels live."""
