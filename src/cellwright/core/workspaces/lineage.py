"""Works out where a workspace's file came from.

In a project, the record of changes says. Elsewhere the file's time of writing does, which
covers C code and child processes too. The gate watches its clean run, and needs none of this.
"""

import posixpath
from collections.abc import Mapping

from cellwright.core.project.authorship import TICK_SECONDS, Authorship
from cellwright.core.workspaces.workspace import Workspace
from cellwright.folder import Entry
from cellwright.notebook.heuristics import infer_risk
from cellwright.store.artifacts import Artifact, Lineage
from cellwright.store.records import Execution


class Lineages:
    """Finds the lineages of one export's files, which have much in common."""

    def __init__(self, workspace: Workspace, versions: Mapping[str, Artifact]) -> None:
        self._workspace = workspace
        self._inputs = {path: version.uri for path, version in versions.items()}
        self._authorship = Authorship(workspace.journal, workspace.document)
        self._by_writers: dict[tuple[object, ...], Lineage] = {}

    def of(self, file: Entry) -> Lineage:
        is_input = self._workspace.inputs.is_our_copy(file)
        writers = [] if is_input else _writers_of(self._workspace, self._authorship, file)
        key = is_input, *((run, execution.key) for run, execution in writers)
        if key not in self._by_writers:
            self._by_writers[key] = self._from(writers, is_input)
        return self._by_writers[key]

    def _from(self, writers: list[tuple[int, Execution]], is_input: bool) -> Lineage:
        workspace, inputs, manifest = self._workspace, self._inputs, self._workspace.manifest
        revision, environment = workspace.document.header.revision, manifest.environment_hash
        if not writers:
            by = "no cell: it is an input" if is_input else "no cell, as far as is known"
            used = sorted(inputs.values())
            return Lineage(manifest.notebook, revision, None, used, environment, written_by=by)
        run, execution = writers[0]
        alternative = "".join(
            f", or else {other.label}, which ran just then too" for _, other in writers[1:2]
        )
        # The versions that it had then, though they may have been replaced or removed since.
        events = workspace.journal.store.events.last(manifest.id, "input.added")
        then = {
            event.data["path"]: event.data.get("uri") or inputs.get(event.data["path"])
            for event in events
            if execution.ended is None or event.time <= execution.ended
        }
        return Lineage(
            manifest.notebook,
            execution.revision or revision,
            execution.cell,
            sorted(set(filter(None, then.values()))),
            execution.environment_hash or environment,
            f"r{run}",
            _in_words(workspace, execution) + alternative,
        )


def _writers_of(
    workspace: Workspace, authorship: Authorship, file: Entry
) -> list[tuple[int, Execution]]:
    """The executions that may have written it, likeliest first. Their source breaks a tie."""
    for step in authorship.steps_to(file.path) if workspace.manifest.in_place else ():
        is_ours = step.workspace == workspace.manifest.id
        return [(step.run.number, step.execution)] if is_ours and step.execution else []
    moment = workspace.machine.first_written_ns(file) / 1e9
    store, name = workspace.journal.store, posixpath.basename(file.path)
    candidates = store.executions_during(workspace.manifest.id, moment, moment + TICK_SECONDS)
    if len(candidates) < 2:
        return candidates

    def likelihood(candidate: tuple[int, Execution]) -> tuple[bool, bool, bool]:
        execution = candidate[1]
        source = _source_when_run(workspace, execution)
        had_begun = (execution.machine_times or [execution.started])[0] <= moment
        return name in source, infer_risk(source) != "low", had_begun

    naming = [candidate for candidate in candidates if likelihood(candidate)[0]]
    return sorted(naming or candidates, key=likelihood, reverse=True)


def _source_when_run(workspace: Workspace, execution: Execution) -> str:
    cell = workspace.document.by_id.get(execution.cell or "")
    if cell and cell.version == execution.version:
        return cell.source
    events = workspace.journal.store.events
    for event in list(events.last(workspace.manifest.id, "cell", since=execution.started)):
        if event.data["cell"] == execution.cell and event.type != "cell.moved":
            return str(event.data.get("previous", ""))
    return ""


def _in_words(workspace: Workspace, execution: Execution) -> str:
    if execution.cell is None:
        return "a shell command" if execution.label == "shell" else "scratch code"
    cell = workspace.document.by_id.get(execution.cell)
    if cell is None:
        return f"{execution.cell}, which has been deleted since"
    return (
        cell.id if cell.version == execution.version else f"{cell.id}, which has been edited since"
    )
