"""The pages and the live notebook, in Chromium."""
