"""What a caller can do. Each action checks, commits, starts a job, and returns redacted data."""
