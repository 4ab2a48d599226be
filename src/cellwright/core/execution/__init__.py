"""Runs code in a kernel: the queue, timeouts, input(), dataflow and the cell cache."""
