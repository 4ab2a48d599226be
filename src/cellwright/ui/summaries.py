"""A workspace's state and budget, in the words that the pages use."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from cellwright.core.actions.pages.browser import BrowserUser
from cellwright.core.actions.runs import Activity
from cellwright.errors import Refusal
from cellwright.replies.gauges import Gauge, gauges_of
from cellwright.store.records import Manifest, Status
from cellwright.text import count, shorten

Tone = Literal["busy", "waiting", "idle", "closed"]


@dataclass(frozen=True)
class Prompt:
    """What a running cell waits for: a line of input, or consent at a link."""

    cell: str
    text: str | None
    link: str | None
    host: str | None


@dataclass
class Summary:
    """A workspace's card on the pages."""

    manifest: Manifest
    state: str
    tone: Tone
    activity: str = ""
    can_stop: bool = False
    prompt: Prompt | None = None
    gauges: list[Gauge] = field(default_factory=list)
    # Why its budget is not known.
    problem: str | None = None


def _doing(now: Activity, shows_output: bool) -> str:
    if (job := now.asking or now.foremost) is None:
        return ""
    doing = (job.activity if shows_output else None) or job.run.kind
    if job.run.status == "needs_input":
        doing = "waits for input"
    more = f" (and {count(len(now.jobs) - 1, 'more run')})" if len(now.jobs) > 1 else ""
    doing = (job.waits.action or doing).removeprefix(f"{job.run.id} ")
    return f"{job.run.id} {shorten(doing, 300)}{more}"


def _prompt(now: Activity) -> Prompt | None:
    job = now.asking
    if not (job and job.run.executions and (asked := job.run.executions[-1].prompt)):
        return None
    cell, parts = job.run.executions[-1].label, urlsplit(asked.get("link", ""))
    link = parts.geturl() if parts.scheme == "https" else None
    return Prompt(cell, asked.get("text"), link, parts.hostname)


async def summary_of(user: BrowserUser, manifest: Manifest, is_asked: bool) -> Summary:
    if not manifest.status.is_open:
        ended = "Closed" if manifest.status is Status.COMPLETED else "Expired"
        warning = "Its machine is not released yet" if manifest.holds_machine else ""
        return Summary(manifest, ended, "closed", warning)
    workspace = await user.core.load(manifest)
    now = Activity.of(workspace)
    is_busy = bool(now.jobs)
    state: tuple[str, Tone] = ("Running", "busy") if is_busy else ("Idle", "idle")
    if manifest.taken_over:
        state = "Taken over", "waiting"
    elif is_asked or manifest.status is Status.WAITING_HUMAN:
        goes_on = is_busy and not now.asking
        state = "Running, with a request" if goes_on else "Waiting for a person", "waiting"
    doing = _doing(now, user.may_read(manifest))
    summary = Summary(manifest, *state, doing, is_busy, _prompt(now))
    try:
        summary.gauges = gauges_of(workspace, user.caller_in(manifest))
    except Refusal as refusal:
        summary.problem = refusal.message
    return summary
