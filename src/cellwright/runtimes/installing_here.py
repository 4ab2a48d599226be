"""One step of an install, done by the daemon's own uv."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter
from uv import find_uv_bin

from cellwright.errors import Refusal
from cellwright.runtimes.installer import Installer
from cellwright.runtimes.layer import Way

T = TypeVar("T")
_CLIENTS_OWN = (
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    "PYTHONPATH",
)


async def perform_here(
    layers: Path,
    python: list[str],
    way: Way,
    shape: type[T],
    step: str,
    arguments: Sequence[object],
    foreign: Sequence[str] = (),
) -> T:
    variables = _variables(way.variables)
    installer = Installer(layers, python, find_uv_bin(), variables, way.index_url, foreign)
    work = asyncio.create_task(asyncio.to_thread(getattr(installer, step), *arguments))
    try:
        return TypeAdapter(shape).validate_python(await asyncio.shield(work))
    except asyncio.CancelledError:
        installer.stop()
        await asyncio.gather(work, return_exceptions=True)
        raise
    except (OSError, ValueError) as error:
        raise Refusal("runtime_unavailable", f"The installer failed: {error}") from error


def _variables(clients: Mapping[str, str]) -> dict[str, str]:
    """The daemon has the proxy of whichever client started it, which need not be this one."""
    ours = {name: value for name, value in os.environ.items() if name.upper() not in _CLIENTS_OWN}
    return {**ours, **clients}
