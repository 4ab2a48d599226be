"""Reading, writing and removing a workspace's files, and running shell commands there."""

import asyncio
import hashlib
import json
import posixpath
import unicodedata
from collections.abc import AsyncIterable, Awaitable, Callable, Container
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cellwright import limits, text_encodings
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.preflight import preflight
from cellwright.core.actions.runs import require_success
from cellwright.core.actions.waiting import AgentCall
from cellwright.core.budgets.own_folders import find_own
from cellwright.core.jobs.jobs import Job
from cellwright.core.project import kind
from cellwright.core.project.guarded_files import GuardedFiles
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.preparation import require_runtime_allowed
from cellwright.core.workspaces.shell_command import perform_command
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.notebook.edits import replace_once
from cellwright.policy.shell_guard import check_command
from cellwright.runtimes.api.files import Files, in_one_piece
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.records import Run, RunStatus
from cellwright.text import shorten, size


@dataclass(frozen=True)
class WrittenFile:
    """A file that has been written, edited or removed."""

    path: str
    size: int
    # In the project, the run by which it can be undone.
    run: Run | None
    encoding: str = text_encodings.UTF_8


def files_of(workspace: Workspace) -> Files:
    workspace.require_files()
    return workspace.machine.files


@dataclass(frozen=True)
class FileReader:
    """Files that a caller may read."""

    files: Files
    _caller: Caller
    _workspace: Workspace | None = None

    @classmethod
    async def open(cls, call: AgentCall[Any], name: str | None, path: str) -> "FileReader":
        """Opens a reader. Only reading the project creates no workspace, and so no notebook."""
        core, caller = call.core, call.caller
        is_first = name is None and not core.index.identify(caller, None)
        needs_none = is_first and not caller.has_many_chats
        if needs_none and (files := await _files_without_a_workspace(core, caller, path)):
            return cls(files, caller)
        # A workspace that has been closed still shows its files.
        workspace = await call.use(name, create=is_first)
        return cls(await _readable_files(caller, workspace, path), caller, workspace)

    @property
    def inputs(self) -> Container[str]:
        return self._workspace.inputs.by_path if self._workspace else ()

    async def listing(self, path: str) -> list[Entry]:
        return await _listing(self.files, path)

    async def entry(self, path: str) -> Entry:
        return await require_entry(self.files, path, self._workspace, self._caller)


async def request_to_read(files: Files, path: str) -> PermissionRequest:
    located = await files.locate(path)
    entry = await files.find(located)
    inside = f"{located}/" if entry and entry.kind == "folder" else located
    return PermissionRequest("file.read", located, {"path": located}, (inside,))


async def _readable_files(caller: Caller, workspace: Workspace, path: str) -> Files:
    """The workspace's files, once `file.read` is checked against where `path` really leads."""
    files = files_of(workspace)
    require_runtime_allowed(caller, workspace)
    if caller.policy.capabilities is not None:
        workspace.permissions.require_granted(caller, "file.read")
        workspace.permit(caller, await request_to_read(files, path))
    if not workspace.manifest.in_place:
        return files
    if path.endswith(".ipynb"):
        await workspace.save()
    allowed = workspace.grants.for_launch(caller, workspace.manifest)
    guarded = GuardedFiles(workspace.root.own, allowed)
    folder, inner = guarded.place_of(path)
    if (entry := folder.find(inner)) and entry.kind == "file":
        workspace.grants.require_readable(caller, workspace.manifest, str(folder.top), inner)
    workspace.secret_files.mask()
    return guarded


async def _files_without_a_workspace(
    core: WorkspaceManager, caller: Caller, path: str
) -> Files | None:
    """The project's files, if the caller has no workspace and a new one would be in place."""
    provider = core.providers.get(caller.settings.runtime)
    if not provider.project_support:
        return None
    if await kind.reason_against_project(caller, provider, core.store):
        return None
    # Counting grants, asking for approval and masking credentials all need a workspace.
    allowed = core.grants.for_launch(caller, None)
    guarded = GuardedFiles(caller.root, allowed)
    is_secret = allowed.rules.is_secret(guarded.place_of(path)[1])
    is_plain = caller.policy.capabilities is None and not (is_secret or allowed.secrets)
    return guarded if is_plain else None


async def list_project(core: WorkspaceManager, caller: Caller, path: str) -> list[Entry]:
    core.permissions.require_granted(caller, "artifact.import")
    located = caller.root.locate(path)
    need = PermissionRequest(
        "artifact.import", f"listing {located}", {"listing": located}, (f"{located}/",)
    )
    core.permissions.require(caller, None, need)
    return await _listing(FolderFiles(caller.root), path)


async def require_entry(
    files: Files, path: str, workspace: Workspace | None = None, caller: Caller | None = None
) -> Entry:
    if entry := await files.find(path):
        return entry
    hint = workspace and await workspace.missing_files.hint(caller, [await files.locate(path)])
    if not hint and (near := await _near_match(files, path)):
        hint = f"{near} looks the same; in JSON it is spelt {json.dumps(near)}."
    advice = hint or "list_files shows what there is."
    raise Refusal("not_found", f"There is no {shorten(path, 200)} here. {advice}")


async def _listing(files: Files, path: str) -> list[Entry]:
    entry = await require_entry(files, path)
    return await files.entries(entry.path) if entry.kind == "folder" else [entry]


async def _near_match(files: Files, path: str) -> str | None:
    """A path that looks the same: macOS decomposes accents, and has odd spaces in screenshots."""

    def typed(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    found = "."
    with suppress(Refusal, StopIteration):
        for part in (await files.locate(path)).split("/"):
            paths = [entry.path for entry in await files.entries(found)]
            found = next(one for one in paths if typed(posixpath.basename(one)) == typed(part))
        return found
    return None


async def read_whole(files: Files, entry: Entry) -> bytes:
    if entry.size > limits.EDITED_FILE_BYTES:
        raise Refusal(
            "too_large",
            f"{entry.path} has {size(entry.size)}, and this takes up to "
            f"{size(limits.EDITED_FILE_BYTES)}. Handle it with code.",
        )
    return b"".join([chunk async for chunk in files.read(entry.path)])


async def write_file(caller: Caller, workspace: Workspace, path: str, content: str) -> WrittenFile:
    async with workspace.machine.changing_files():
        return await _write(caller, workspace, path, content.encode(), {"content": content})


async def edit_file(
    caller: Caller, workspace: Workspace, path: str, old: str, new: str, encoding: str | None
) -> WrittenFile:
    async with workspace.machine.changing_files():
        files = files_of(workspace)
        require_runtime_allowed(caller, workspace)
        need = PermissionRequest("file.write", path, paths=(await files.locate(path),))
        workspace.permissions.require_in_scope(caller, workspace.manifest, need)
        entry = await require_entry(files, path, workspace, caller)
        _require_changeable(caller, workspace, entry.path)
        content = await read_whole(files, entry)
        edited, encoding = await asyncio.to_thread(_edited, path, content, old, new, encoding)
        done = await _write(caller, workspace, path, edited, {"old": old, "new": new}, entry)
        return replace(done, encoding=encoding)


def _edited(
    path: str, content: bytes, old: str, new: str, encoding: str | None
) -> tuple[bytes, str]:
    """The new bytes, which differ only in the edit, and their encoding."""
    encoding = text_encodings.checked(encoding) if encoding else text_encodings.detect(content)
    codec, text = text_encodings.keeping_byte_order(encoding or "ascii", content), None
    with suppress(UnicodeError):
        text = content.decode(codec)
    if not encoding or text is None or text.encode(codec, "replace") != content:
        tried = encoding or text_encodings.DETECTED
        raise Refusal("invalid_input", f"{path} is not {tried} text. Name its `encoding`.")
    try:
        return replace_once(text, old, new, path).encode(codec), encoding
    except UnicodeEncodeError as error:
        raise Refusal(
            "invalid_input",
            f"{path} is {text_encodings.name_of(encoding)}, which has no "
            f"{error.object[error.start]!r}. Leave that out, or write_file it anew, as UTF-8.",
        ) from None


async def _write(
    caller: Caller,
    workspace: Workspace,
    path: str,
    content: bytes,
    shown: dict[str, str],
    edited: Entry | None = None,
) -> WrittenFile:
    """Checks and writes a file. `shown` is what a person would approve: content, or an edit."""
    located = await writable_path(caller, workspace, path)
    need = PermissionRequest("file.write", located, {"path": located, **shown}, (located,))
    await preflight(caller, workspace, "files", need, disk_bytes=len(content))
    sha256 = hashlib.sha256(content).hexdigest()
    run = await put_file(caller, workspace, located, in_one_piece(content), sha256, edited)
    event_type = "file.written" if "content" in shown else "file.edited"
    record_done(caller, workspace, event_type, path=located, size=len(content))
    return WrittenFile(located, len(content), run)


async def writable_path(caller: Caller, workspace: Workspace, path: str) -> str:
    """Where `path` leads, if a file may be written there. The policy's grant is not checked."""
    workspace.require_open()
    require_runtime_allowed(caller, workspace)
    located = await (files := workspace.machine.files).locate(path)
    _require_changeable(caller, workspace, located)
    remote = workspace.machine.current.remote
    drive = remote and remote.drive_around(located)
    if remote and drive and not await files.find(f"{drive}/{remote.drive_folders[0]}/"):
        raise Refusal("not_found", f"Drive is not mounted at {drive} now. Call mount_drive first.")
    return located


async def put_file(
    caller: Caller,
    workspace: Workspace,
    path: str,
    content: AsyncIterable[bytes],
    sha256: str,
    edited: Entry | None = None,
) -> Run | None:
    """Writes a file that has passed the checks, and marks the cells that read it as stale."""
    seen = edited or _in_the_project(workspace, path)

    async def write() -> bool:
        return bool(await workspace.machine.write_file(path, content, seen))

    run = await _change(caller, workspace, path, write)
    workspace.dataflow.note_file(path, sha256)
    return run


def _require_changeable(caller: Caller, workspace: Workspace, path: str) -> None:
    if workspace.manifest.in_place:
        workspace.changes.require_changeable(caller, path)
    else:
        workspace.inputs.require_changeable(path)


def _in_the_project(workspace: Workspace, path: str) -> Entry | None:
    """The file that undo is about to keep. A later save would be lost if it were replaced."""
    entry = workspace.root.own.entry_at(path) if workspace.manifest.in_place else None
    return entry if entry and entry.kind == "file" else None


async def _change(
    caller: Caller, workspace: Workspace, path: str, act: Callable[[], Awaitable[bool]]
) -> Run | None:
    """`act` says whether it found the file as it had been seen, and so changed it."""
    overtaken = Refusal(
        "stale_revision",
        f"Another program saved {path} just now, so nothing was done. Call again if you still "
        "mean it.",
    )
    if not workspace.manifest.in_place:
        if not await act():
            raise overtaken
        return None

    async def keep_and_act(job: Job) -> RunStatus:
        await workspace.changes.keep(job, path)
        if not await act():
            # Or undo would take the other program's save for this run's change.
            workspace.changes.journal_of(job).withdraw(path)
            raise overtaken
        return "ok"

    run = workspace.jobs.record("file", caller.actor)
    workspace.jobs.start(run, keep_and_act, caller)
    return await require_success(workspace, run)


async def remove_file(caller: Caller, workspace: Workspace, path: str) -> WrittenFile:
    files = files_of(workspace)
    require_runtime_allowed(caller, workspace)
    if not workspace.machine.remote and (own := find_own(workspace.state_folder, path)):
        need = PermissionRequest("file.write", f"removing {path}", {"remove": path}, (path,))
        workspace.permit(caller, need)
        await workspace.budget.disk.free(*own)
        record_done(caller, workspace, "file.removed", path=path)
        return WrittenFile(path, 0, None)
    folder, name = posixpath.split(path.rstrip("/"))
    located = posixpath.normpath(posixpath.join(await files.locate(folder or "."), name))
    _require_changeable(caller, workspace, located)
    need = PermissionRequest("file.write", f"removing {located}", {"remove": located}, (located,))
    workspace.permit(caller, need)
    async with workspace.machine.changing_files():
        seen = _in_the_project(workspace, located)

        async def remove() -> bool:
            if seen:
                return workspace.root.own.remove_if_unchanged(seen)
            await files_of(workspace).remove(path)
            return True

        run = await _change(caller, workspace, located, remove)
        workspace.machine.after_removal(located)
    workspace.inputs.forget(located)
    workspace.dataflow.note_file(located, None)
    record_done(caller, workspace, "file.removed", path=located)
    return WrittenFile(located, 0, run)


def record_done(caller: Caller, workspace: Workspace, event_type: str, **data: object) -> None:
    """Logs a finished change. A full store defers the event, as the file has changed already."""
    workspace.journal.write_or_defer(
        lambda: workspace.journal.record(caller.actor, event_type, **data)
    )


async def run_shell(
    caller: Caller, workspace: Workspace, command: str, timeout: float | None
) -> Run:
    workspace.require_open()
    workspace.permissions.require_granted(caller, "shell.execute")
    try:
        check_command(command)
    except Refusal as refusal:
        shown = shorten(command, 1000)
        workspace.journal.record(caller.actor, "shell.refused", command=shown, why=str(refusal))
        raise
    need = PermissionRequest("shell.execute", command, {"command": command}, seconds=timeout)
    caller = await preflight(caller, workspace, "process", need)
    time_limit = caller.policy.cell_time_limit(timeout or min(60, caller.policy.max_cell_runtime))

    run = workspace.jobs.record("shell", caller.actor, command=command)
    perform = partial(perform_command, workspace, command=command, time_limit=time_limit)
    return workspace.jobs.start(run, perform, caller).run
