"""Logs what the cells of a clean run use, for the gate. It never relies on dataflow/."""
