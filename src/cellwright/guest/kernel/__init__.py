"""What every kernel gets: limits on output, descriptions of values and errors, and installs."""
