"""The daemon's half of the remote worker, which is in runtimes/worker.

A provider supplies a transport, as a subclass of Rpc, and the bulk transfer of files.
"""
