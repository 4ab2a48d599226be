"""What is put into a person's kernel. `start()` imports this there, so it stays light."""

from cellwright.runtimes.kernel.client import GUEST_MODULES, calling, installing


def moving_in() -> str:
    """An expression that prepares the kernel for visits, and says which process it is."""
    install = installing("borrowing", "routing", "visit", dormant=GUEST_MODULES)
    return f"{install} or {calling('visit', 'whereabouts')}"
