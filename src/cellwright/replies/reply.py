"""A reply, and the frame that every reply gets: news above, stale cells below."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any, TypedDict

from cellwright import limits
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import ErrorCode, Refusal
from cellwright.notebook.staleness import why_stale
from cellwright.redaction import Redactor
from cellwright.replies.images import Picture, encode_to_fit
from cellwright.replies.news import news_lines
from cellwright.replies.truncation import Excerpt
from cellwright.store.records import Event
from cellwright.text import byte_length, encodable, shorten, some

_FAILURES = ("error", "timed_out", "kernel_died", "refused")
_MOST_CAUSES = 100
_CAUSES_SAID = 3
_ANSWERING = ("question.answered", "question.declined", "cell.inserted")


@dataclass
class Reply:
    """A tool's own reply, before `frame` adds news and the workspace's state."""

    text: str
    status: str = "ok"
    error: ErrorCode | None = None
    pictures: list[Picture] = field(default_factory=list)
    # Further keys for programs.
    facts: dict[str, Any] = field(default_factory=dict)
    # Whether the last line gives the workspace, its revision and its runtime.
    names_workspace: bool = False

    @classmethod
    def refused(cls, refusal: Refusal) -> "Reply":
        return cls(refusal.message, "refused", refusal.code)


class Answer(TypedDict):
    """A finished reply, as plain JSON."""

    text: str
    images: list[tuple[str, str]]
    meta: dict[str, Any]
    is_error: bool


def _topic(event: Event) -> object:
    return event.data.get("id") or event.data.get("cell")


async def frame(
    reply: Reply, workspace: Workspace | None, news: list[Event], redactor: Redactor
) -> Answer:
    # Output is masked as it arrives. A secret can also be in a cell's source or a file's name.
    hide = redactor.redact
    meta: dict[str, Any] = {
        "workspace": None,
        "revision": None,
        "run": None,
        "status": reply.status,
        "cells": [],
        "stale": [],
        **hide(_sendable(reply.facts)),
    }
    if reply.error:
        meta["error"] = reply.error
    # An answer that is the reply itself, and the cell that records it, are not news as well.
    told = {meta.get("question"), meta.get("decision")} - {None}
    news = [e for e in news if not (e.type in _ANSWERING and _topic(e) in told)]
    above, below = hide(news_lines(news, reply.text)), []
    if workspace:
        await workspace.notebook.simulate()
        revision, stale = workspace.document.header.revision, workspace.document.stale_ids()
        meta.update(workspace=workspace.name, revision=revision, stale=stale)
        if workspace.manifest.taken_over:
            above.insert(
                0,
                "! A person has taken over. You can only read until they hand back, on the page "
                f"or with `cellwright hand-back {workspace.name}`.",
            )
        for problem in filter(None, (workspace.tab.problem, workspace.file.problem)):
            above.insert(0, f"! {shorten(problem, 500)}")
        if (warning := workspace.machine.warning) and warning not in reply.text:
            above.insert(0, f"! {shorten(warning, 500)}")
        if stale:
            causes = hide({one: why_stale(workspace.document, one) for one in stale[:_MOST_CAUSES]})
            meta["stale_because"] = _sendable(causes)
            said = "; ".join(f"{cell} {why}" for cell, why in list(causes.items())[:_CAUSES_SAID])
            listed = shorten(some(stale), 200)
            below.append(f"Stale: {listed}. run_cells() refreshes them. {shorten(said, 300)}.")
        is_edited = any(event.type.startswith("cell.") for event in news)
        if reply.names_workspace or is_edited or not (above or reply.text or below):
            below.append(f"{workspace.name}, revision {revision}, {workspace.manifest.runtime}")
    images = []
    if reply.pictures:
        meta["images"] = [picture.path for picture in reply.pictures if picture.path]
        room = limits.REPLY_BYTES - 6 * limits.REPLY_TEXT_BYTES - len(json.dumps(meta))
        each = max(room // len(reply.pictures), 20 * limits.KB)
        encoded = [await asyncio.to_thread(encode_to_fit, p, each) for p in reply.pictures]
        images = [image for image in encoded if image]
        if len(images) < len(encoded):
            below.insert(0, "An image is damaged, and is not shown.")
    room = limits.REPLY_TEXT_BYTES - sum(byte_length(line) + 1 for line in above + below)
    body = Excerpt(hide(reply.text).replace("\0", "\\0")).fitted(room, "ask for less at a time")
    text = encodable("\n".join([*above, *filter(None, [body]), *below]))
    return Answer(text=text, images=images, meta=meta, is_error=reply.status in _FAILURES)


def _sendable(value: Any) -> Any:
    """Makes every string encodable, as a file name that is not UTF-8 would end the connection."""
    if isinstance(value, dict):
        return {key: _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value
