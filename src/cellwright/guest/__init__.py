"""Guest code: what runs in a kernel, or in a process beside one, on that machine's Python.

It is sent as source text, by runtimes/code_bundle.py, and imports nothing else of ours. It
has to suit Python 3.9, ipykernel 6.17 and IPython 7.34 as well as current releases.
"""
