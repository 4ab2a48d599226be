"""The remote worker: our process on a remote machine, which serves the daemon's RPC calls.

It handles files, shell commands and installs while the user's kernel is busy. It runs as a second
kernel on a Jupyter server (`kernel_main`), beside the kernel of a Colab tab (`tab_main`), or as a
pod's first process (`pod`). It is sent as source text, so it has to suit Python 3.9.
The daemon's half is in runtimes/remote.
"""
