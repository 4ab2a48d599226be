"""What a provider implements."""
