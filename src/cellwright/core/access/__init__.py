"""Who may do what: callers, permissions, approvals, tokens and browser sessions."""
