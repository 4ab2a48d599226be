"""Reads and writes one paired script, through jupytext. All of it blocks, so use a thread."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cellwright import limits
from cellwright.core.documents.git_files import is_from_git
from cellwright.core.documents.pairs.jupytext_calls import JupytextFailure, call
from cellwright.core.documents.pairs.pairing import Configuration
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.notebook import ipynb
from cellwright.notebook.cell import Cell
from cellwright.notebook.merging.scripts import Rendition
from cellwright.text import size

_MERGE_MARKER = re.compile(r"^(?:<{7}|>{7}) ", re.M)
_BOM = "\ufeff"
# git writes the files of a checkout one after another.
_CHECKOUT_NS = 10**9


@dataclass(frozen=True)
class ScriptReading:
    """A script as it was read."""

    entry: Entry
    text: str
    is_from_git: bool

    def is_older_than(self, modified_ns: int) -> bool:
        return self.entry.modified_ns + (_CHECKOUT_NS if self.is_from_git else 0) < modified_ns

    def require_merged(self, before: str) -> None:
        """jupytext would take git's markers for code. A cell may have had such lines before."""
        if len(_MERGE_MARKER.findall(self.text)) > len(_MERGE_MARKER.findall(before)):
            raise JupytextFailure("it has merge conflict markers")


@dataclass(frozen=True)
class ScriptFile:
    """One script of a pair."""

    root: Folder
    path: str
    fmt: dict[str, Any]
    config: Configuration | None

    def read(self) -> ScriptReading:
        with self.root.open(self.path) as file:
            entry = Entry.of(self.path, os.fstat(file.fileno()))
            if entry.size > limits.SCRIPT_BYTES:
                raise JupytextFailure(f"it is over the limit of {size(limits.SCRIPT_BYTES)}")
            try:
                text = file.read().decode()
            except UnicodeDecodeError as error:
                raise JupytextFailure(f"byte {error.start:,} is not UTF-8") from None
        return ScriptReading(entry, text, is_from_git((self.root.top / self.path).parent, entry))

    def remove_leftovers(self, prefix: str) -> None:
        """Removes the unfinished files that a crash has left beside it."""
        with suppress(Refusal), self.root.parent_of(self.path) as (folder, _):
            for name in os.listdir(folder):
                if name.startswith(prefix):
                    os.unlink(name, dir_fd=folder)

    def unreadable(self, failure: JupytextFailure) -> str:
        return f"{self.path}, the notebook's script, cannot be read: {failure}."

    def parse(self, text: str) -> ipynb.FileNotebook:
        return self._notebook(call("read", _plain(text), self.fmt, self.config))

    def render(self, cells: Sequence[Cell], fields: dict[str, Any], like: str | None) -> Rendition:
        """The script for those cells, with the header, markers and line ends of the text `like`."""
        listed = [
            {"cell_type": cell.kind, "source": cell.source, "metadata": cell.metadata}
            for cell in cells
            if not cell.is_of_unknown_kind
        ]
        notebook = {**fields, "cells": listed}
        text, parsed = call("write", notebook, like and _plain(like), self.fmt, self.config)
        if like and "\r\n" in like:
            text = text.replace("\n", "\r\n")
        start = _BOM if like and like.startswith(_BOM) else ""
        return Rendition(cells, start + text, self._notebook(parsed))

    def _notebook(self, parsed: dict[str, Any]) -> ipynb.FileNotebook:
        # It describes the script, and jupytext leaves it out of an .ipynb too.
        parsed["metadata"].get("jupytext", {}).pop("text_representation", None)
        return ipynb.parse(json.dumps(parsed).encode(), self.path)


def _plain(text: str) -> str:
    return text.removeprefix(_BOM).replace("\r\n", "\n")
