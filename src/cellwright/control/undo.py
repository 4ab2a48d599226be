"""`cellwright undo`."""

from cellwright.control.connection import CommandConnection
from cellwright.core.actions import undo as undo_actions
from cellwright.errors import Refusal
from cellwright.store.records import Manifest
from cellwright.text import some


async def undo(
    exchange: CommandConnection, run: str | None, workspace: str | None, subject: str | None
) -> None:
    core = exchange.core
    for behind in filter(core.has_journals, core.owned(exchange.caller)):
        await (await core.load(behind)).take_in_changes_to_files()
    manifest = exchange.named(workspace, subject) if workspace else _implied(exchange, run)
    loaded = await core.load(manifest)
    undoing = await undo_actions.undo(exchange.caller, loaded, run)
    await loaded.jobs.finished(undoing)
    if undoing.status != "ok":
        raise Refusal(undoing.error or "runtime_unavailable", " ".join(undoing.notes))
    for line in undoing.notes:
        await exchange.send(line=line)
    again = f"cellwright undo {undoing.id} --workspace {manifest.name}"
    await exchange.send(line=f"`{again}` takes this back.")


def _implied(exchange: CommandConnection, run: str | None) -> Manifest:
    core, root = exchange.core, exchange.caller.settings.root
    changes = core.store.file_changes
    changers = [core.manifests[one] for one in changes.latest_workspaces(str(root))]
    if not changers:
        raise Refusal(
            "not_found", f"No run has changed a file in {root}. Name another project with --root."
        )
    number = (run or "").strip().removeprefix("r")
    having = [
        m for m in changers if number[:12].isdecimal() and changes.of_run(m.id, int(number[:12]))
    ]
    if len(having) > 1:
        names = some([manifest.name for manifest in having])
        raise Refusal(
            "invalid_input", f"{names} each have a run {run}. Choose one with --workspace."
        )
    return (having or changers)[0]
