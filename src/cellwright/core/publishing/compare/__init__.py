"""Compares a clean run's outputs and files with the recorded ones."""
