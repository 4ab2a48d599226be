"""What is put into a person's kernel. `start()` imports this there, so it stays light."""

from cellwright.runtimes.code_bundle import calling, loading


def install_expression() -> str:
    """An expression that prepares the kernel for our requests, and says which process it is."""
    module = "guest.shared_kernel.request_scope"
    return f"{loading(module, install=True)} or {calling(module, 'process_info')}"
