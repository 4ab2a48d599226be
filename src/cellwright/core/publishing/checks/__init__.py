"""The gate's six checks. secrets.py has `no_secrets`; each module names those that it has."""
