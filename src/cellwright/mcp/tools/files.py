"""The `files` toolset."""

from typing import Annotated

from pydantic import Field

from cellwright.core.actions import files, undo
from cellwright.core.actions.files import FileReader
from cellwright.mcp.arguments import Changing, Gained, InWorkspace, Offset, Seconds, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.replies.files import file_page, listing, may_be_picture, search
from cellwright.replies.reply import Reply
from cellwright.text import size
from cellwright.text_encodings import UTF_8, name_of


def _changed(text: str, changed: files.WrittenFile) -> Reply:
    run = changed.run
    return Reply(text, facts={"run": run.id, "changed": [], **run.facts} if run else {})


class ListFiles(InWorkspace):
    path: str = "."
    project: bool = Field(False, description="List the root instead; needs no workspace")
    offset: Offset = 0


async def list_files(call: Call, given: ListFiles) -> Reply:
    """List a folder of the workspace or, with `project`, of the user's project."""
    if given.project:
        return listing(
            await files.list_project(call.core, call.caller, given.path), (), given.offset
        )
    reader = await FileReader.open(call, given.workspace, given.path)
    return listing(await reader.listing(given.path), reader.inputs, given.offset)


class ReadFile(InWorkspace):
    path: str
    offset: Offset = Field(0, description="Lines to skip")
    limit: int | None = Field(None, gt=0, description="Most lines")
    encoding: str | None = None


async def read_file(call: Call, given: ReadFile) -> Reply:
    """Read a text file, paged, or see an image, in the workspace's folder."""
    reader = await FileReader.open(call, given.workspace, given.path)
    entry = await reader.entry(given.path)
    if may_be_picture(entry):
        await call.wait_for_room()
    return await file_page(
        reader.files, entry, given.offset, given.limit, call.redactor, given.encoding
    )


class WriteFile(Changing):
    path: str
    content: str


async def write_file(call: Call, given: WriteFile) -> Reply:
    """Create or replace a text file in the workspace's folder."""
    workspace = await call.use(given.workspace, create=True)
    done = await files.write_file(call.caller, workspace, given.path, given.content)
    return _changed(f"Wrote {done.path} ({size(done.size)}).", done)


class EditFile(Changing):
    path: str
    old: str
    new: str
    encoding: Annotated[str | None, Gained] = None


async def edit_file(call: Call, given: EditFile) -> Reply:
    """Replace `old`, which must occur exactly once, in a file of the workspace."""
    workspace = await call.use(given.workspace, create=True)
    done = await files.edit_file(
        call.caller, workspace, given.path, given.old, given.new, given.encoding
    )
    kept = "" if done.encoding == UTF_8 else f", still {name_of(done.encoding)}"
    return _changed(f"Edited {done.path} ({size(done.size)}{kept}).", done)


class SearchFiles(InWorkspace):
    pattern: str = Field(min_length=1, description="Regular expression")
    path: str = "."
    glob: str | None = Field(None, description="Such as *.csv")
    encoding: str | None = None


async def search_files(call: Call, given: SearchFiles) -> Reply:
    """Find matching lines in the workspace's text files, hidden, ignored and secret ones aside."""
    reader = await FileReader.open(call, given.workspace, given.path)
    start = await files.require_entry(reader.files, given.path)
    return await search(
        reader.files, start, given.pattern, given.glob, call.redactor, given.encoding
    )


class RemoveFile(Changing):
    path: str


async def remove_file(call: Call, given: RemoveFile) -> Reply:
    """Remove a file, a link or an empty folder from the workspace."""
    workspace = await call.use(given.workspace, create=True)
    done = await files.remove_file(call.caller, workspace, given.path)
    return _changed(f"Removed {given.path}.", done)


class UndoRun(Changing, Slow):
    run: str | None = Field(None, description="Default: the latest change not undone")


async def undo_run(call: Call, given: UndoRun) -> Reply:
    """Put back the project files that a run changed."""
    workspace = await call.use(given.workspace)
    return await call.report(await undo.undo(call.caller, workspace, given.run), given.wait)


class RunShell(Changing, Slow):
    command: str = Field(min_length=1)
    timeout: Seconds | None = Field(None, description="Seconds; default 60")


async def run_shell(call: Call, given: RunShell) -> Reply:
    """Run a bash command in the workspace's folder. Whatever it starts ends with it."""
    workspace = await call.use(given.workspace, create=True)
    run = await files.run_shell(call.caller, workspace, given.command, given.timeout)
    return await call.report(run, given.wait)


TOOLS = [
    ToolSpec(list_files, "reads", needs=("file.read", "artifact.import")),
    ToolSpec(read_file, "reads", needs=("file.read",)),
    ToolSpec(write_file, "changes", needs=("file.write",)),
    ToolSpec(edit_file, "changes", needs=("file.write",)),
    ToolSpec(search_files, "reads", needs=("file.read",)),
    ToolSpec(remove_file, "changes", needs=("file.write",)),
    ToolSpec(undo_run, "changes", needs=("file.write",)),
    ToolSpec(run_shell, "changes", needs=("shell.execute",), may_use_network=True),
]
