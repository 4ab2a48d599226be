"""What a policy allows, and on whose behalf a cell runs."""
