"""Adds a project's secret and protected files to a view, as far as they exist and lie near the top.

The watcher guards all of them, wherever and whenever they appear. A mount also holds against code
that races the watcher, and where there is none.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cellwright.guest import file_rules
from cellwright.runtimes.api.launch import FilePolicy
from cellwright.runtimes.local.mounts import SandboxView

# A start must not take longer in a large project.
_MOST_ENTRIES = 3000
_LARGEST_CONFIGURATION_BYTES = 1_000_000


def guard_files(view: SandboxView, top: Path, access: FilePolicy, is_whole: bool) -> None:
    """With no watcher, the search `is_whole`."""
    rules, index = access.rules, file_rules.git_index(str(top))
    for path, is_protected in _near_the_top(top, rules, math.inf if is_whole else _MOST_ENTRIES):
        whole = top / path
        if is_protected and view.access(whole) == "write":
            view.watched[whole] = "read"
        if is_protected and whole.is_dir():
            _without_passwords(view, whole / "config", access)
        elif rules.is_secret(path) and str(whole) not in access.secrets and whole.is_file():
            # git would take a mask for an edit, and has the content anyway.
            is_tracked = file_rules.is_tracked(path, index)
            view.masks |= {} if is_tracked else {whole: None}


def _near_the_top(
    top: Path, rules: file_rules.FileRules, most: float
) -> Iterator[tuple[str, bool]]:
    pending = [""]
    for folder in pending:
        with suppress(OSError), os.scandir(top / folder) as entries:
            for entry in entries:
                if (most := most - 1) < 0:
                    return
                if entry.is_symlink():
                    continue
                path, is_folder = folder + entry.name, entry.is_dir()
                is_protected = rules.has_protected_name(path) or (
                    is_folder and rules.is_protected(str(top), path)
                )
                yield path, is_protected
                if is_folder and not is_protected and entry.name != "node_modules":
                    pending.append(f"{path}/")


def _without_passwords(view: SandboxView, path: Path, access: FilePolicy) -> None:
    if file_rules.is_git_configuration(str(path)) and str(path) not in access.secrets:
        content = file_rules.start_of(str(path), _LARGEST_CONFIGURATION_BYTES)
        if (shown := file_rules.without_passwords(content)) != content:
            view.masks[path] = shown
