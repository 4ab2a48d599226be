"""What a model reads: tables, errors, images and declared cuts."""
