"""What a caller can do in the workspace's folder: files and shell commands."""

import asyncio
import posixpath
from collections.abc import AsyncIterator
from contextlib import suppress
from fnmatch import fnmatch

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.folder import Entry, is_hidden
from cellwright.notebook.edits import replace_once
from cellwright.policy.shell_guard import check_command
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.kernel_client import describe_exit
from cellwright.runtimes.seams import Files
from cellwright.store.records import Run, RunStatus
from cellwright.text import duration, shorten, size
from cellwright.workspaces.caller import Caller
from cellwright.workspaces.jobs import Job
from cellwright.workspaces.recorder import Recorder
from cellwright.workspaces.workspace import Workspace


def files_of(workspace: Workspace) -> Files:
    workspace.require_files()
    return workspace.machine.files


def project_files(caller: Caller) -> Files:
    return FolderFiles(caller.root)


async def require_entry(files: Files, path: str, workspace: Workspace | None = None) -> Entry:
    if entry := await files.find(path):
        return entry
    hint = workspace and await workspace.inputs.import_hint(await files.locate(path))
    advice = hint or "list_files shows what there is."
    raise Refusal("not_found", f"There is no {shorten(path, 200)} here. {advice}")


async def list_files(files: Files, path: str) -> list[Entry]:
    entry = await require_entry(files, path)
    return await files.entries(entry.path) if entry.kind == "folder" else [entry]


async def walk(files: Files, path: str, glob: str | None = None) -> AsyncIterator[Entry]:
    """Regular files, leaving out hidden ones below `path`."""
    pending = [await require_entry(files, path)]
    while pending:
        entry = pending.pop()
        if entry.kind == "folder":
            with suppress(Refusal):
                children = reversed(await files.entries(entry.path))
                pending += [c for c in children if not is_hidden(posixpath.basename(c.path))]
        elif entry.kind == "file" and (glob is None or _matches(entry.path, glob)):
            yield entry


def _matches(path: str, glob: str) -> bool:
    return fnmatch(path, glob) or fnmatch(posixpath.basename(path), glob.removeprefix("**/"))


async def read_whole(files: Files, entry: Entry) -> bytes:
    if entry.size > limits.EDITED_FILE_BYTES:
        raise Refusal(
            "too_large",
            f"{entry.path} has {size(entry.size)}, and this takes up to "
            f"{size(limits.EDITED_FILE_BYTES)}. Handle it with code.",
        )
    return b"".join([chunk async for chunk in files.read(entry.path)])


async def write_file(caller: Caller, workspace: Workspace, path: str, content: str) -> Entry:
    async with workspace.machine.changing_files():
        return await _write(caller, workspace, path, content.encode(), "file.written")


async def edit_file(caller: Caller, workspace: Workspace, path: str, old: str, new: str) -> Entry:
    async with workspace.machine.changing_files():
        files = files_of(workspace)
        entry = await require_entry(files, path, workspace)
        # Bytes that are not UTF-8 pass through unchanged.
        text = (await read_whole(files, entry)).decode("utf-8", "surrogateescape")
        edited = replace_once(text, old, new, path).encode("utf-8", "surrogateescape")
        return await _write(caller, workspace, path, edited, "file.edited")


async def _write(
    caller: Caller, workspace: Workspace, path: str, content: bytes, event_type: str
) -> Entry:
    async def chunks() -> AsyncIterator[bytes]:
        yield content

    workspace.require_open()
    located = await workspace.machine.files.locate(path)
    workspace.inputs.require_changeable(located)
    drive, mark, _ = located.partition("/MyDrive/")
    if workspace.machine.far and mark and not await workspace.machine.files.find(drive + mark):
        raise Refusal("not_found", f"Drive is not mounted at {drive} now. Call mount_drive first.")
    written = await workspace.machine.files.write(located, chunks())
    await workspace.machine.after_write(written, content)
    workspace.journal.record(caller.actor, event_type, path=located, size=written.size)
    return written


async def remove_file(caller: Caller, workspace: Workspace, path: str) -> None:
    files = files_of(workspace)
    folder, name = posixpath.split(path.rstrip("/"))
    located = posixpath.normpath(posixpath.join(await files.locate(folder or "."), name))
    workspace.inputs.require_changeable(located)
    async with workspace.machine.changing_files():
        await files_of(workspace).remove(path)
        workspace.machine.after_removal(located)
    workspace.inputs.forget(located)
    workspace.journal.record(caller.actor, "file.removed", path=located)


def run_shell(caller: Caller, workspace: Workspace, command: str, timeout: float | None) -> Run:
    workspace.require_open()
    time_limit = caller.policy.cell_time_limit(timeout or min(60, caller.policy.max_cell_runtime))
    try:
        check_command(command)
    except Refusal as refusal:
        shown = shorten(command, 1000)
        workspace.journal.record(caller.actor, "shell.refused", command=shown, why=str(refusal))
        raise

    async def perform(job: Job) -> RunStatus:
        early: list[str] = []

        def on_output(text: str) -> None:
            cleaned = workspace.queue.listener.cleaned(text)
            (job.recorder.write if job.recorder else early.append)(cleaned)

        launch = caller.launch(".")
        await job.unless_stopped(workspace.furnish(job))
        process = await job.unless_stopped(
            workspace.machine.current.start_shell(command, launch, job.set_phase, on_output)
        )
        try:
            execution = job.begin("shell", time_limit)
            journal = workspace.journal
            job.recorder = Recorder(journal, workspace.notebook, execution.key, in_notebook=False)
            job.recorder.write("".join(early))
            with journal.store.transaction(durable=False):
                journal.store.save_execution(journal.id, job.run, execution)
            ended = asyncio.create_task(process.ended())
            await job.within_time_limit(ended)
            in_time = ended.done()
        finally:
            process.kill()
        code = await ended
        job.recorder.flush()
        # On a remote machine, it may have ended in time while the connection was down.
        if in_time or code == 0:
            execution.remark = describe_exit(code) if code != 0 else ""
            return "ok" if code == 0 else "error"
        late = f"It passed its time limit of {duration(time_limit)}"
        reason = job.stop.result() if job.stop.done() else late
        execution.remark = f"{reason}. It was ended, with every process that it started."
        return "interrupted" if job.stop.done() else "timed_out"

    run = workspace.jobs.record("shell", caller.actor, command=command)
    return workspace.jobs.start(run, perform, caller).run
