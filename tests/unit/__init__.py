"""Single modules, with no server and no kernel."""
