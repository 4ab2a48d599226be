"""The replies that a model reads: text, tables, errors and images, cut to a budget."""
