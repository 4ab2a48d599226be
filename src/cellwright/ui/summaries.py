"""A workspace's state and budget, in the words that the pages use."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from cellwright.core.budgets.limits import METERS, BudgetUsage
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.store.records import Manifest, Status
from cellwright.text import count, duration, shorten
from cellwright.ui.access import BrowserUser

Tone = Literal["busy", "waiting", "idle", "closed"]


@dataclass(frozen=True)
class Gauge:
    name: str
    share: float
    text: str


@dataclass(frozen=True)
class Prompt:
    """What a running cell waits for: a line of input, or consent at a link."""

    cell: str
    text: str | None
    link: str | None
    host: str | None


@dataclass
class Summary:
    manifest: Manifest
    state: str
    tone: Tone
    activity: str = ""
    can_stop: bool = False
    prompt: Prompt | None = None
    gauges: list[Gauge] = field(default_factory=list)
    # Why its budget is not known.
    problem: str | None = None


def _gauge(standing: BudgetUsage) -> Gauge:
    kind = METERS[standing.meter]
    # An extension is booked as less use.
    used, limit = max(standing.used, 0), standing.limit - min(standing.used, 0)
    scope = f", all workspaces, {duration(standing.period)}" if standing.period else ""
    share = min(used / limit, 1) if limit else 1
    name = kind.words[0].upper() + kind.words[1:] + scope
    return Gauge(name, round(share, 2), f"{kind.show(used)} of {kind.show(limit)}")


def _doing(workspace: Workspace, shows_output: bool) -> str:
    jobs = workspace.jobs
    if (
        job := jobs.asking or workspace.queue.current or next(iter(jobs.active.values()), None)
    ) is None:
        return ""
    doing = (job.activity if shows_output else None) or job.run.kind
    if job.run.status == "needs_input":
        doing = "waits for input"
    more = f" (and {count(len(jobs.active) - 1, 'more run')})" * (len(jobs.active) > 1)
    doing = (job.waits.action or doing).removeprefix(f"{job.run.id} ")
    return f"{job.run.id} {shorten(doing, 300)}{more}"


def _prompt(workspace: Workspace) -> Prompt | None:
    job = workspace.jobs.asking
    if not (job and job.run.executions and (asked := job.run.executions[-1].prompt)):
        return None
    cell, parts = job.run.executions[-1].label, urlsplit(asked.get("link", ""))
    link = parts.geturl() if parts.scheme == "https" else None
    return Prompt(cell, asked.get("text"), link, parts.hostname)


async def summary_of(visitor: BrowserUser, manifest: Manifest, is_asked: bool) -> Summary:
    if not manifest.status.is_open:
        fate = "Closed" if manifest.status is Status.COMPLETED else "Expired"
        return Summary(
            manifest, fate, "closed", "Its machine is not released yet" * manifest.holds_machine
        )
    workspace = await visitor.core.load(manifest)
    is_busy = bool(workspace.jobs.active)
    state: tuple[str, Tone] = ("Running", "busy") if is_busy else ("Idle", "idle")
    if manifest.taken_over:
        state = "Taken over", "waiting"
    elif is_asked or manifest.status is Status.WAITING_HUMAN:
        goes_on = is_busy and not workspace.jobs.asking
        state = "Running, with a request" if goes_on else "Waiting for a person", "waiting"
    doing = _doing(workspace, visitor.may_read(manifest))
    summary = Summary(manifest, *state, doing, is_busy, _prompt(workspace))
    try:
        summary.gauges = [*map(_gauge, workspace.budget.standings(visitor.caller_in(manifest)))]
    except Refusal as refusal:
        summary.problem = refusal.message
    return summary
