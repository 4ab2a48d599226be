"""Code for the steward, a pod's first process, which holds its kernels and does our errands.

It is sent as source text, with the few modules of ours that it imports, and suits Python 3.9.
"""
