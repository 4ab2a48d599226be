"""The folders of a clean room, and the kernel specs by which a kernel gets its variables."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from cellwright.folder import remove_tree
from cellwright.runtimes.worker import disk


def empty() -> None:
    for name in ("files", "home", "tmp"):
        remove_tree(disk.clean_room / name)
        (disk.clean_room / name).mkdir(parents=True)


def remove() -> None:
    remove_tree(disk.clean_room)


def _spec_folder(name: str) -> Path:
    from jupyter_core.paths import jupyter_data_dir

    return Path(jupyter_data_dir(), "kernels", name)


def add_spec(name: str, spec: dict[str, Any]) -> None:
    _spec_folder(name).mkdir(parents=True, exist_ok=True)
    (_spec_folder(name) / "kernel.json").write_text(json.dumps(spec), encoding="utf-8")


def remove_spec(name: str) -> None:
    remove_tree(_spec_folder(name))
