"""Publishing: the gate reruns a notebook in a clean room, and a bundle records what passed.

gate.py takes a `Candidate`, makes clean runs of it, applies checks/, and gives a `GateResult`.
"""
