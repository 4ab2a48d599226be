"""Keeps the notebook in step with a person's Colab tab."""
