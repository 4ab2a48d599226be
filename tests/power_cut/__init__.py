"""Cuts the power in a model: the disk is rebuilt from what had been synced, and nothing else."""
