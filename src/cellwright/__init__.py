"""An MCP server that gives an AI agent a durable notebook to work in."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellwright.in_notebook.lifetime import start, stop

__all__ = ["__version__", "start", "stop"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Every relay and supervisor imports this package, and only a notebook needs these two.
    if name in __all__:
        from cellwright.in_notebook import lifetime

        return getattr(lifetime, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
