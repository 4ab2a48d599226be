"""Merges what other programs have saved into the document."""
