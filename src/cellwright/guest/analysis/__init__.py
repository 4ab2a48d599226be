"""Static analysis of a cell's code, for the kernel's dataflow hooks and for the daemon."""
