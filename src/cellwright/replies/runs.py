"""The reply about a run: the output that this caller has not seen, and the outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import groupby

from cellwright import limits
from cellwright.core.workspaces.workspace import Workspace
from cellwright.notebook.output_noise import (
    MOST_ARTIST_BYTES,
    is_only_artists,
    without_library_paths,
)
from cellwright.notebook.terminal import plain
from cellwright.replies.images import Picture
from cellwright.replies.outputs import brief_error, render
from cellwright.replies.reply import Reply
from cellwright.replies.truncation import BODY_BYTES, Excerpt, fair_share
from cellwright.replies.variants import how_to_read_variants, rows_within_a_reply, variants_table
from cellwright.store.outputs import OutputReader, OutputRow
from cellwright.store.records import UNFINISHED, Execution, Run
from cellwright.text import byte_length, count, duration, shorten, some

_CELLS_IN_DETAIL = 8
_MOST_BLOCKS = 24
_MOST_REMARKS = 5
# Of a flood, a reply can hold next to nothing. Its ends only have to show what to search for.
_FLOOD_BYTES = 100 * limits.KB
_SHOWN_OF_A_FLOOD = 2400
# More than this of displays is loaded in a thread.
_QUICK_BYTES = 100 * limits.KB


@dataclass
class Bookmark:
    """How much of a run one connection has been shown."""

    notes: int = 0
    execution: int = 0
    written_at: int = 0
    # For stream chunks that can still grow: where their last finished line ended.
    offsets: dict[int, int] = field(default_factory=dict)
    # The numbers of the variants whose rows it has had.
    variants: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class _Part:
    excerpt: Excerpt
    how_to_read: str = "read_notebook has it"

    def fitted(self, share: int) -> str:
        room = min(share, _SHOWN_OF_A_FLOOD) if self.excerpt.bytes > _FLOOD_BYTES else share
        return self.excerpt.fitted(room, self.how_to_read).rstrip("\n")


@dataclass(frozen=True)
class _Display:
    """An output that is yet to be loaded."""

    row: OutputRow
    execution: Execution
    how_to_read: str


class RunReport:
    """Builds the reply about a run, from where the caller's bookmark is."""

    def __init__(self, workspace: Workspace, run: Run, seen: Bookmark) -> None:
        self._workspace = workspace
        self._outputs = workspace.journal.store.outputs
        self._run = run
        self._seen = seen
        self._parts: list[_Part | _Display] = []
        self._pictures: list[Picture] = []
        self._link: dict[str, str] = {}
        self.bookmark = Bookmark(len(run.notes), max(len(run.executions) - 1, 0))

    def reply(self) -> Reply:
        return self._with_text(self._outline(), self._outputs)

    async def reply_in_turn(self, wait_for_room: Callable[[], Awaitable[None]]) -> Reply:
        """The same reply. Large outputs are loaded in a thread, as they are at this moment."""
        reply = self._outline()
        if sum(one.row.bytes for one in self._parts if isinstance(one, _Display)) <= _QUICK_BYTES:
            return self._with_text(reply, self._outputs)
        with self._workspace.journal.store.output_snapshot() as outputs:
            await wait_for_room()
            return await asyncio.to_thread(self._with_text, reply, outputs)

    def _outline(self) -> Reply:
        """Chooses the parts, and gives a reply that lacks only its text and pictures."""
        run = self._run
        for note in filter(None, run.notes[self._seen.notes :]):
            self._say(note)
        if run.kind == "variants":
            self.bookmark.variants = set(self._seen.variants)
            table = variants_table(run, self.bookmark.variants)
            self._parts.append(_Part(Excerpt(table), how_to_read_variants(run)))
        unseen = [] if run.is_apart else run.executions[self._seen.execution :]
        detailed = unseen[-_CELLS_IN_DETAIL:]
        if earlier := [execution.label for execution in unseen[: -len(detailed) or None]]:
            self._say(f"{some(earlier)} ok; read_notebook(cell=...) has their output.")
            briefly = unseen[: len(earlier)]
            if cached := [one.label for one in briefly if one.is_cached]:
                self._say(f"From the cache: {some(cached)}.")
            remarked = [one for one in briefly if one.remark and not one.is_cached]
            for one in sorted(remarked, key=lambda one: not one.is_replayed)[:_MOST_REMARKS]:
                self._say(f"{one.label}: {one.remark}")
        for execution in detailed:
            self._add_execution(execution, max(_MOST_BLOCKS // len(detailed), 4))
        if run.not_run:
            self._say(f"Not run: {run.not_run}.")
        if not run.finished:
            self._say(self._advice())
        facts = {"run": run.id, "cells": self._cells(), **self._link, **run.facts}
        if run.kind == "variants":
            facts["variants"] = rows_within_a_reply(run.facts["variants"])
        if run.finished and self._workspace.manifest.in_place:
            facts.setdefault("changed", [])
        error = run.error if run.finished else None
        return Reply("", run.status, error, self._pictures, facts)

    def _with_text(self, reply: Reply, outputs: OutputReader) -> Reply:
        parts = [
            one if isinstance(one, _Part) else _Part(self._display(outputs, one), one.how_to_read)
            for one in self._parts
        ]
        share = fair_share([part.excerpt.bytes + 1 for part in parts], BODY_BYTES)
        reply.text = "\n".join(filter(None, (part.fitted(share) for part in parts)))
        return reply

    def _cells(self) -> list[dict[str, object]]:
        run = self._run
        ran = [one for one in run.executions if one.cell]
        if not ran and run.first_cell and not run.finished:
            return [{"id": run.first_cell, "status": "running", "cached": False}]
        return [
            {"id": one.cell, "status": one.status, "cached": one.is_cached and one.status == "ok"}
            | ({"replayed": True} if one.is_replayed else {})
            for one in ran
        ]

    def _say(self, text: str) -> None:
        self._parts.append(_Part(Excerpt(text)))

    def _add_execution(self, execution: Execution, most_blocks: int) -> None:
        seconds = (execution.ended or time.time()) - execution.started
        took = f" {duration(seconds)}" if seconds >= 1 else ""
        self._say(f"{execution.label} {execution.status.replace('_', ' ')}{took}")
        seen = self._seen if execution.position == self._seen.execution else Bookmark()
        rows = self._outputs.rows(execution.key, seen.written_at)
        self.bookmark.written_at = max((row.written_at for row in rows), default=seen.written_at)
        self.bookmark.offsets = dict(seen.offsets)
        current = self._workspace.document.by_id.get(execution.cell or "")
        is_current = current is not None and current.outputs_key == execution.key
        address = f'cell="{execution.cell}"' if is_current else f'run="{self._run.id}"'
        how = f"read_notebook({address}) takes offset or grep"
        if any(row.kind == "image" for row in rows):
            rows = self._without_artists(rows)
        # Neighbouring chunks of the streams are one block, and any other output is its own.
        groups = groupby(rows, key=lambda row: row.is_stream or (row.position,))
        blocks = [list(group) for _, group in groups]
        kept = _worth_showing(blocks, most_blocks)
        for is_kept, numbers in groupby(range(len(blocks)), key=kept.__contains__):
            chosen = [blocks[number] for number in numbers]
            if not is_kept:
                self._say(f"[… {count(len(chosen), 'output')} left out; {how}]")
                continue
            for block in chosen:
                if block[0].is_stream:
                    self._parts.append(_Part(self._stream(block, seen), how))
                else:
                    self._parts.append(_Display(block[0], execution, how))
        if execution.remark:
            self._say(execution.remark)

    def _without_artists(self, rows: list[OutputRow]) -> list[OutputRow]:
        """Drops the cell's value if the plot beside it says the same. Only figures follow that."""
        last = next((row for row in reversed(rows) if row.kind == "other"), None)
        if last is None or last.bytes > MOST_ARTIST_BYTES:
            return rows
        is_noise = is_only_artists(self._outputs.load(last.key, last.position))
        return [row for row in rows if not (is_noise and row is last)]

    def _stream(self, block: list[OutputRow], seen: Bookmark) -> Excerpt:
        """An excerpt of a stream's output. Only the chunks at its two ends are loaded."""
        ends: list[list[str]] = []
        rest = block
        for direction in (1, -1):
            texts: list[str] = []
            for row in rest[::direction]:
                if sum(map(byte_length, texts)) > BODY_BYTES:
                    break
                text = self._outputs.load(row.key, row.position)["text"]
                self.bookmark.offsets[row.position] = text.rfind("\n") + 1
                unseen = without_library_paths(plain(text[seen.offsets.get(row.position, 0) :]))
                # A bar or a prompt has no newline, and the other stream must not run into it.
                after = rest[rest.index(row) + 1 :][:1] if not unseen.endswith("\n") else []
                texts.append(f"{unseen}\n" if after and after[0].kind != row.kind else unseen)
            ends.append(texts[::direction])
            rest = rest[len(texts) :] if direction == 1 else rest[: len(rest) - len(texts)]
        unloaded_bytes, unloaded_lines = sum(r.bytes for r in rest), sum(r.lines for r in rest)
        return Excerpt("".join(ends[0]), "".join(ends[1]), unloaded_bytes, unloaded_lines)

    def _display(self, outputs: OutputReader, display: _Display) -> Excerpt:
        execution, how = display.execution, display.how_to_read
        output = outputs.load(display.row.key, display.row.position)
        if output["output_type"] == "error" and execution.failure:
            return Excerpt(brief_error(output, execution.failure, execution.label))
        rendering = render(output, self._workspace.plots_folder, execution.label, names_file=False)
        if rendering.picture and len(self._pictures) == limits.REPLY_IMAGES:
            return Excerpt(f"{rendering.text} Not shown here; {how}.")
        self._pictures += filter(None, [rendering.picture])
        return Excerpt(rendering.text)

    def _advice(self) -> str:
        run, workspace = self._run, self._workspace
        job = workspace.jobs.active[run.number]
        if (asking := workspace.jobs.holding_up(job)) and (wait := asking.waits.current):
            queued = "" if asking is job else f"{run.id} is queued. "
            self._link = {"link": wait.link} if wait.link else {}
            if wait.kind == "action":
                return f"{queued}{wait.text} Tell the person, then call wait_for_run."
            execution = asking.run.executions[-1]
            if wait.kind == "consent":
                return (
                    f"{queued}{execution.label} waits for a person to grant this machine access to "
                    f"all of their Drive, at:\n{wait.link}\nShow them the link, then call "
                    "wait_for_run; it goes on by itself once they have."
                )
            wanted = "a password, which is never recorded" if wait.kind == "password" else "input"
            return (
                f"{queued}{execution.label} asks for {wanted}: {shorten(wait.text, 300)!r}. "
                'Get the answer from a person, then call control_kernel(action="input", text=...).'
            )
        if not run.is_apart and run.executions and run.executions[-1].status in UNFINISHED:
            of = f" (cell {len(run.executions)} of {run.planned})" if run.planned > 1 else ""
            if job.phase and workspace.kernel.is_shared:
                return f"{run.id}: {job.phase}{of}. Call wait_for_run; it keeps its place."
            return f"{run.id} keeps going{of}. Call wait_for_run for new output and the outcome."
        current = workspace.queue.current
        phase = job.phase or "starting"
        if current and current is not job and job in workspace.queue.queued:
            phase = f"queued behind {current.run.id}"
        return f"{run.id}: {phase}. Call wait_for_run; it keeps going."


def _worth_showing(blocks: list[list[OutputRow]], most: int) -> set[int]:
    """The indexes of the blocks to show: the first and last few, and any pictures."""
    numbers = range(len(blocks))
    pictures = [number for number in numbers if blocks[number][0].kind == "image"]
    return {*numbers[: most // 2], *numbers[-most // 2 :], *pictures[: limits.REPLY_IMAGES]}
