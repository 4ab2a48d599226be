"""Names for workspaces, and the notebooks that go with them."""

import itertools
import posixpath
import re
from collections.abc import Container

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.numbered_names import LONGEST_NAME, LONGEST_STEM, name_then_numbered
from cellwright.text import shorten

_NAME = re.compile(rf"\w[\w.-]{{0,{LONGEST_NAME - 1}}}")
GATE_OPTION = "+gate="


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Refusal(
            "invalid_input",
            f"{shorten(name, 80)!r} cannot name a workspace. "
            f"Use up to {LONGEST_NAME} letters, digits, dots, hyphens and underscores.",
        )


def default_notebook(name: str) -> str:
    return f"notebooks/{name}.ipynb"


def name_for(notebook: str | None, taken: Container[str], root: Folder) -> str:
    if notebook:
        stem = posixpath.splitext(posixpath.basename(notebook))[0]
        stem = re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:LONGEST_STEM] or "notebook"
        return next(name for name in name_then_numbered(stem) if name not in taken)
    numbered = (f"work-{number}" for number in itertools.count(1))
    return next(n for n in numbered if n not in taken and not root.find(default_notebook(n)))


def split_gate(runtime: str) -> tuple[str | None, str | None]:
    """Splits `RUNTIME+gate=OTHER` into the workspace's runtime and the gate's. Each is optional."""
    own, _, gate = runtime.partition(GATE_OPTION)
    return own.strip() or None, gate.strip() or None
