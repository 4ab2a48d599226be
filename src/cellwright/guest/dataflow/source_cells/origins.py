"""The signs that a cell brought something in. The daemon decides whether it is a source."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import Any

from cellwright.guest import secret_values
from cellwright.guest.constants import SECRET
from cellwright.guest.dataflow import file_hashes, user_modules
from cellwright.guest.dataflow.cell_trace import CellTracer
from cellwright.guest.dataflow.source_cells import hosts
from cellwright.guest.file_signatures import CHANGED, ON_IMPORT
from cellwright.guest.sources import places

_BOOKKEEPING = (".lock", ".log", "/token", "/stored_tokens")
_EXTENSIONS = ".duckdb_extension"
_MOST_DOWNLOADS = 2000

# The last cell's, of which the daemon may yet ask for a snapshot.
last_tracer: CellTracer | None = None


def outside_files(tracer: CellTracer, but: int = 0) -> Iterator[tuple[str, int]]:
    """The place of each data file in the home or temporary folder that the cell used, and how.

    `but` has the kinds of use to leave out.
    """
    given = [os.path.expanduser("~"), tempfile.gettempdir()] if tracer.files.paths else []
    folders = tuple(os.path.realpath(folder) + "/" for folder in given)
    for path, (access, *_) in tracer.files.paths.items():
        if access & but or not path.startswith(folders) or path.endswith(_BOOKKEEPING):
            continue
        if (file_hashes.place_of(path) or "").startswith("/") or _EXTENSIONS in path:
            signature = file_hashes.signature_at(path)
            if signature and stat.S_ISREG(signature[3]) and (place := places.place_of(path)):
                yield place, access


def _secrets(tracer: CellTracer) -> list[str]:
    """Those that it cannot do without. A library may look for its token, and go on with none."""
    read = [name for name in secret_values.names() if SECRET + name in tracer.reads]
    if not read:
        return []
    usage = tracer.reach.usage
    words = "\n".join([*usage.texts, *usage.members]).upper()
    made = (text for one in tracer.writes.values() for text in one.fingerprint.texts)
    is_held = secret_values.is_in("\n".join(made).encode("utf-8", "replace"))
    # What a helper module read as it was imported, now or earlier.
    imported = user_modules.files_of(user_modules.reachable_modules(set(), tracer.effects.imports))
    return [name for name in read if is_held or name.upper() in words or SECRET + name in imported]


def signs_of(tracer: CellTracer) -> dict[str, Any]:
    """The fields of the same names in core/execution/dataflow.py's Report."""
    found = (place for place, _ in outside_files(tracer, but=CHANGED | ON_IMPORT))
    downloads = {}
    for place in itertools.islice((p for p in found if p.startswith(places.HOME)), _MOST_DOWNLOADS):
        with contextlib.suppress(OSError):
            downloads[place] = os.stat(places.path_of(place)).st_ctime
    reached = hosts.outside(tracer.files.peers, tracer.files.looked_up)
    return {"hosts": reached, "downloads": downloads, "secrets": _secrets(tracer)}
