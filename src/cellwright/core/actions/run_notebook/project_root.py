"""Finds the project that a notebook belongs to, wherever the command was typed."""

import asyncio
from pathlib import Path

from cellwright.core.access import workspace_names
from cellwright.core.actions.command import Command
from cellwright.core.documents.ipynb_sync import read_notebook_file
from cellwright.core.machines.locations import start_folder_of
from cellwright.folder import Folder

_MARKERS = (".git", "pyproject.toml")


async def find_project(command: Command, notebook: str, is_root_set: bool) -> tuple[Path, Path]:
    """The root for its run, and the folder where its cells start."""
    path, usual = Path(notebook), command.caller.settings.root
    folder = Folder(path.parent, str(path.parent))
    reading = await asyncio.to_thread(read_notebook_file, folder, path.name)
    starts_at_top = start_folder_of(notebook, reading) == "."
    manifests = command.core.index.owned(command.caller, any_root=True)
    known = (Path(m.root) for m in manifests if not m.one_shot and Path(m.root, m.notebook) == path)
    top = next(known, None)
    if top is None and not is_root_set:
        top = await asyncio.to_thread(_top_by_layout, path, usual, starts_at_top)
    top = top or (usual if path.is_relative_to(usual) else path.parent)
    root = usual if is_root_set or top.is_relative_to(usual) else top
    start = top if starts_at_top else path.parent
    return root, start if start.is_relative_to(root) else root


def _top_by_layout(notebook: Path, working_folder: Path, starts_at_top: bool) -> Path | None:
    # A home directory is no project, even where its dotfiles are in git.
    above = [folder for folder in notebook.parents if not Path.home().is_relative_to(folder)]
    is_in_usual_place = notebook.match(workspace_names.default_notebook("*")) and len(above) > 1
    if starts_at_top and is_in_usual_place and working_folder not in above[1].parents:
        return above[1]
    return next((f for name in _MARKERS for f in above if (f / name).exists()), None)
