"""Holds a job for as long as any part of its work waits for a person."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellwright.core.jobs.jobs import Job, Jobs


class Pleas:
    """The Plea of one job. The latest reason is the one that is told."""

    def __init__(self, jobs: "Jobs", job: "Job") -> None:
        self._jobs = jobs
        self._job = job
        self._open: list[tuple[str, str | None]] = []
        self._hold = ExitStack()

    @property
    def is_over(self) -> bool:
        return self._job.run.finished

    @contextmanager
    def __call__(self, reason: str, link: str | None = None) -> Iterator[None]:
        self._open.append((reason, link))
        try:
            self._follow()
            yield
        finally:
            self._open.remove((reason, link))
            self._follow()

    def end(self) -> None:
        """A task that the job has started may go on waiting after it."""
        self._hold.close()

    def _follow(self) -> None:
        job = self._job
        reason, job.link = self._open[-1] if self._open and not self.is_over else (None, None)
        if reason != job.held_for:
            self._hold.close()
            if reason:
                self._hold.enter_context(self._jobs.held(job, reason))
