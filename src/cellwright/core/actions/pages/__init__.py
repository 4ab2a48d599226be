"""What a person in a browser may see and do."""
