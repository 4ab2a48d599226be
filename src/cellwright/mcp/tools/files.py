"""The `files` toolset."""

import time

from pydantic import Field

from cellwright import limits
from cellwright.core.actions import files as actions
from cellwright.core.actions import undo
from cellwright.errors import Refusal
from cellwright.mcp.arguments import Changing, InWorkspace, Offset, Seconds, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.replies.files import feed_file, file_page, listing
from cellwright.replies.paging import Pager
from cellwright.replies.reply import Reply
from cellwright.runtimes.api.files import Files
from cellwright.text import size


async def _readable(call: Call, name: str | None, path: str) -> Files:
    """Merely looking at the project creates no workspace, and so no notebook."""
    is_first = name is None and not call.core.index.identify(call.caller, None)
    needs_none = is_first and not call.caller.has_many_chats
    if needs_none and (
        files := await actions.files_without_a_workspace(call.core, call.caller, path)
    ):
        return files
    # A workspace that has been closed still shows its files.
    return await actions.readable_files(call.caller, await call.use(name, create=is_first), path)


def _masked(call: Call, text: str) -> str:
    return str(call.workspace.redactor.redact(text)) if call.workspace else text


def _changed(text: str, changed: actions.Changed) -> Reply:
    run = changed.run
    return Reply(text, facts={"run": run.id, "changed": [], **run.facts} if run else {})


class List(InWorkspace):
    path: str = "."
    project: bool = Field(False, description="List the root instead; needs no workspace")
    offset: Offset = 0


async def list_files(call: Call, given: List) -> Reply:
    """List a folder of the workspace or, with `project`, of the user's project."""
    if given.project:
        entries = await actions.list_files(
            actions.project_files(call.core, call.caller, given.path), given.path
        )
        return listing(entries, (), given.offset)
    entries = await actions.list_files(
        await _readable(call, given.workspace, given.path), given.path
    )
    return listing(entries, call.workspace.inputs.by_path if call.workspace else (), given.offset)


class Read(InWorkspace):
    path: str
    offset: Offset = Field(0, description="Lines to skip")
    limit: int | None = Field(None, gt=0, description="Most lines")


async def read_file(call: Call, given: Read) -> Reply:
    """Read a text file, paged, or see an image, in the workspace's folder."""
    files = await _readable(call, given.workspace, given.path)
    entry = await actions.require_entry(files, given.path, call.workspace, call.caller)
    reply = await file_page(files, entry, given.offset, given.limit)
    reply.text = _masked(call, reply.text)
    return reply


class Write(Changing):
    path: str
    content: str


async def write_file(call: Call, given: Write) -> Reply:
    """Create or replace a text file in the workspace's folder."""
    workspace = await call.use(given.workspace, create=True)
    done = await actions.write_file(call.caller, workspace, given.path, given.content)
    return _changed(f"Wrote {done.path} ({size(done.size)}).", done)


class Edit(Changing):
    path: str
    old: str
    new: str


async def edit_file(call: Call, given: Edit) -> Reply:
    """Replace `old`, which must occur exactly once, in a file of the workspace."""
    workspace = await call.use(given.workspace, create=True)
    done = await actions.edit_file(call.caller, workspace, given.path, given.old, given.new)
    return _changed(f"Edited {done.path} ({size(done.size)}).", done)


class Search(InWorkspace):
    pattern: str = Field(min_length=1, description="Regular expression")
    path: str = "."
    glob: str | None = Field(None, description="Such as *.csv")


async def search_files(call: Call, given: Search) -> Reply:
    """Find matching lines in the workspace's text files, hidden and secret ones aside."""
    files = await _readable(call, given.workspace, given.path)
    pager = Pager(pattern=given.pattern)
    deadline = time.monotonic() + limits.DEFAULT_WAIT_SECONDS
    narrow = "narrow the pattern, path or glob"
    async for entry in actions.walk(files, given.path, given.glob):
        if pager.full:
            break
        if time.monotonic() > deadline:
            late = f"[Stopped before {entry.path}, out of time; {narrow}.]"
            return Reply(f"{_masked(call, pager.page())}\n{late}")
        pager.start_source(f"{entry.path}:")
        try:
            await feed_file(files, entry, pager)
        except Refusal as refusal:
            # One file that vanished or is closed to us does not end a search.
            if refusal.code not in ("not_found", "denied"):
                raise
    return Reply(_masked(call, pager.page(narrow)))


class Remove(Changing):
    path: str


async def remove_file(call: Call, given: Remove) -> Reply:
    """Remove a file, a link or an empty folder from the workspace."""
    workspace = await call.use(given.workspace, create=True)
    done = await actions.remove_file(call.caller, workspace, given.path)
    return _changed(f"Removed {given.path}.", done)


class Undo(Changing, Slow):
    run: str | None = Field(None, description="Default: the latest change not undone")


async def undo_run(call: Call, given: Undo) -> Reply:
    """Put back the project files that a run changed."""
    workspace = await call.use(given.workspace)
    return await call.report(await undo.undo(call.caller, workspace, given.run), given.wait)


class Shell(Changing, Slow):
    command: str = Field(min_length=1)
    timeout: Seconds | None = Field(None, description="Seconds; default 60")


async def run_shell(call: Call, given: Shell) -> Reply:
    """Run a bash command in the workspace's folder. Whatever it starts ends with it."""
    workspace = await call.use(given.workspace, create=True)
    run = await actions.run_shell(call.caller, workspace, given.command, given.timeout)
    return await call.report(run, given.wait)


TOOLS = [
    ToolSpec(list_files, "reads", needs=("file.read", "artifact.import")),
    ToolSpec(read_file, "reads", needs=("file.read",)),
    ToolSpec(write_file, "changes", needs=("file.write",)),
    ToolSpec(edit_file, "changes", needs=("file.write",)),
    ToolSpec(search_files, "reads", needs=("file.read",)),
    ToolSpec(remove_file, "changes", needs=("file.write",)),
    ToolSpec(undo_run, "changes", needs=("file.write",)),
    ToolSpec(run_shell, "changes", needs=("shell.execute",)),
]
