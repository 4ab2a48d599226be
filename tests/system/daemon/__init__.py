"""The relay and the daemon: crashes, upgrades, budgets and the sandbox."""
