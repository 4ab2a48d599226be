"""Looking at a workspace's runs, waiting for them, and stopping them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cellwright.core.access.caller import Caller
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.store.records import Run


@dataclass(frozen=True)
class Activity:
    """What a workspace is doing at this moment."""

    jobs: list[Job]
    # The job that has the kernel, and the one that waits for a person.
    in_kernel: Job | None
    asking: Job | None
    has_kernel: bool

    @classmethod
    def of(cls, workspace: Workspace) -> "Activity":
        jobs, queue = workspace.jobs, workspace.queue
        return cls([*jobs.active.values()], queue.current, jobs.asking, workspace.kernel.exists)

    @property
    def foremost(self) -> Job | None:
        return self.in_kernel or next(iter(self.jobs), None)


async def wait_for(
    workspace: Workspace, run: Run, seconds: float, progress: Callable[[str], Awaitable[None]]
) -> None:
    """Waits until the run ends, newly needs a person, or `seconds` have passed."""
    await workspace.jobs.wait(run, seconds, progress)


async def require_success(workspace: Workspace, run: Run) -> Run:
    """Waits for a run's end, and turns its failure into a refusal."""
    await workspace.jobs.finished(run)
    if run.status != "ok":
        raise Refusal(run.error or "runtime_unavailable", " ".join(run.notes))
    return run


def stop_runs(caller: Caller, workspace: Workspace) -> None:
    """A person stops all that runs or is queued, whatever the policy grants."""
    # A run that closes the workspace is not stopped, as it has files to save.
    jobs = [job for job in workspace.jobs.active.values() if job.run.kind != "close"]
    for job in jobs:
        job.ask_to_stop("A person pressed Stop")
    if jobs:
        workspace.journal.record(caller.actor, "workspace.stopped", runs=[j.run.id for j in jobs])


def take_wait_notice(workspace: Workspace, run: Run) -> str | None:
    """What this run waits for from the person at the command line. It is given once."""
    asking = workspace.jobs.asking
    if asking and asking.run is run and (wait := asking.waits.current) and not wait.is_shown:
        wait.is_shown = True
        return asking.waits.action or f"To let this machine use your Drive, open:\n{wait.link}"
    return None
