"""Runs the pickle scan on a file, and words its warning."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from cellwright.scanning import archives, pickles
from cellwright.text import some

_SCAN_SECONDS = 300
_INSTEAD = "Prefer safetensors or ONNX for a model, and Parquet for a table."
_DANGER = "It holds a pickle, and loading one can run any code."
UNSCANNED = f"{_DANGER} As an input, it has not been scanned. {_INSTEAD}"


async def warning_for(file: Path, head: bytes) -> str | None:
    is_pickle = pickles.is_pickle(head)
    if not is_pickle and not archives.format_of(head):
        return None
    dangerous: set[str] = set()
    unread = False
    command = (sys.executable, "-P", "-m", pickles.__name__, str(file))
    scanner = await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL
    )
    assert scanner.stdout
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SCAN_SECONDS):
                async for line in scanner.stdout:
                    finding = json.loads(line)
                    is_pickle |= finding.get("pickle", False)
                    unread |= finding.get("unread", False)
                    dangerous.update(finding.get("dangerous", ()))
                await scanner.wait()
    finally:
        if scanner.returncode is None:
            scanner.kill()
    unread |= await scanner.wait() != 0
    if not is_pickle:
        unchecked = f"It is an archive that could not be searched for pickles. {_INSTEAD}"
        return unchecked if unread else None
    if dangerous:
        scan = f"The scan found dangerous imports: {some(sorted(dangerous), 5)}."
    else:
        gap = ", but could not read it all" if unread else ""
        scan = f"The scan found no known dangerous import{gap}."
    return f"{_DANGER} {scan} {_INSTEAD}"
