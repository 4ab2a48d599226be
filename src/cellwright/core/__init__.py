"""The core. Every action is checked, recorded and performed here."""
