"""The runtimes `kubernetes` and `kubernetes:PROFILE`: one pod for a workspace."""
