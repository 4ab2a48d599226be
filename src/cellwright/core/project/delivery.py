"""Copies files from a workspace's own folder into the project, as changes that can be undone."""

from collections.abc import Iterable
from contextlib import aclosing

from cellwright.core.access.project_root import Root
from cellwright.core.jobs.jobs import Job
from cellwright.core.project.changes import ProjectChanges
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.support.files import FolderFiles
from cellwright.text import some


async def deliver(
    files: Files, entries: Iterable[Entry], root: Root, changes: ProjectChanges, job: Job
) -> list[str]:
    """Copies each file to the same path there. Returns the failures; the run's notes say why."""
    left, reasons = [], []
    for entry in entries:
        job.set_phase(f"saving {entry.path} in the project")
        try:
            path = root.own.locate(entry.path)
            await changes.keep(job, path)
            async with aclosing(files.read(entry.path)) as chunks:
                await FolderFiles(root.own).write(path, chunks, entry.mode & 0o755 | 0o600)
        except Refusal as refusal:
            left.append(entry.path)
            reasons.append(refusal.message)
    if left:
        job.run.notes.append(f"Not saved in the project: {some(left, 5)}. {reasons[0]}")
    return left
