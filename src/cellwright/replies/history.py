"""A cell's versions and earlier outputs, for an agent. To restore one, it writes it again."""

from collections.abc import Iterator, Sequence

from cellwright.core.access.caller import Caller
from cellwright.core.actions.cell_history import CellVersion
from cellwright.replies.news import actor_in_words
from cellwright.replies.notebook import NotebookReader
from cellwright.replies.reply import Reply
from cellwright.store.output_history import ReplacedOutput
from cellwright.text import count, timestamp

MOST_VERSIONS = 100


def cell_history(
    versions: Sequence[CellVersion],
    replaced: Sequence[ReplacedOutput],
    caller: Caller,
    reading: NotebookReader,
) -> Reply:
    def who(actor: str) -> str:
        return "you" if actor == caller.actor else actor_in_words(actor)

    def sections() -> Iterator[tuple[str, str, str | None]]:
        for version in versions:
            yield _title(version, who(version.actor)), version.source, None
        numbers = {one.source: one.number for one in reversed(versions) if one.number}
        for output in replaced:
            when = f"replaced by {who(output.actor)}, {timestamp(output.time)}"
            if output.source is None:
                yield f"output, {when}", "", output.key
            elif number := numbers.get(output.source):
                yield f"output of v{number}, {when}", "", output.key
            else:
                yield "code from an earlier workspace", output.source, None
                yield f"its output, {when}", "", output.key

    scope = f"latest {MOST_VERSIONS} " if len(versions) == MOST_VERSIONS else ""
    then = f", then {count(len(replaced), 'earlier output')}" if replaced else ""
    cell = versions[0].cell
    return reading.sections(f"{cell}'s {scope}versions{then}, newest first:", cell, sections())


def _title(version: CellVersion, who: str) -> str:
    if version.change == "loaded":
        return "v1 as the file had it"
    if version.change == "set aside":
        return f"typed by {who} and set aside, {timestamp(version.time)}"
    return f"v{version.number} {version.change} by {who}, {timestamp(version.time)}"
