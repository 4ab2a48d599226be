"""The remote worker as a pod's first process, where it also runs the kernels."""
