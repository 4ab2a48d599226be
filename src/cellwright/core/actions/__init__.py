"""What a caller can do. Each action checks the policy; a change is committed, then performed."""
