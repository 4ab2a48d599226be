"""Answers a cell that asks for an install. Any code can write such a request."""

import asyncio
import json
import logging
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from cellwright.core.execution.kernel_manager import KernelManager
from cellwright.core.jobs.jobs import Job, Stopped
from cellwright.errors import Refusal
from cellwright.policy.requirements import parse_requirements

if TYPE_CHECKING:
    from cellwright.core.packages.installs import Packages

_log = logging.getLogger(__name__)
_Word = Annotated[str, Field(pattern=r"^[\w.!+-]+$", max_length=100)]
# The loaded and the installed version, by distribution.
Outdated = Annotated[dict[_Word, tuple[_Word, _Word]], Field(max_length=1000)]


class InstallRequest(BaseModel):
    requirements: list[str] = []
    upgrade: bool = False
    outdated: Outdated = {}


class CellInstalls:
    def __init__(self, packages: "Packages", session: KernelManager) -> None:
        self._packages = packages
        self._session = session
        self._answering: set[asyncio.Task[None]] = set()
        # Stands for the install under way, which ends with its cell while the run may go on.
        self._install: Job | None = None
        self._refusal: Refusal | None = None

    def ask(self, job: Job | None, text: str) -> None:
        # A kernel waits for each answer, so a second request is a forged one.
        if self._install is None or self._install.stop.done():
            self._install = job and Job(job.run)
            task = asyncio.create_task(self._answer(job, self._install, text))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    def end(self, job: Job) -> None:
        """The job's present cell is over."""
        if self._install:
            self._install.ask_to_stop("Its cell has ended")
        if self._refusal and job.run.executions[-1].failure:
            job.run.error = job.run.error or self._refusal.code
        self._refusal = None

    async def _answer(self, job: Job | None, install: Job | None, text: str) -> None:
        client = self._session.client
        try:
            if not (job and job.caller and install):
                raise Refusal("denied", "No run is there to install for. Use install_packages.")
            job.stop.add_done_callback(lambda stop: install.ask_to_stop(stop.result()))
            answer = await self._perform(job, install, text)
        except Stopped:
            return
        except Refusal as refusal:
            self._refusal = refusal if job else None
            answer = {"error": refusal.message}
        except Exception:
            _log.exception("An install failed")
            answer = {"error": "Cellwright itself failed; daemon.log in its home has the cause."}
        finally:
            if self._install is install:
                self._install = None
        if client and client is self._session.client and not (install and install.stop.done()):
            await client.send("stdin", "input_reply", {"value": json.dumps(answer)})

    async def _perform(self, job: Job, install: Job, text: str) -> dict[str, Any]:
        try:
            request = InstallRequest.model_validate_json(text)
        except ValidationError:
            raise Refusal("invalid_input", "That is no install request. Use %pip.") from None
        if request.outdated:
            self._packages.report_outdated(job, request.outdated)
            return {}
        self._refusal = None
        try:
            replaced = await self._packages.install(
                job, parse_requirements(request.requirements), request.upgrade, install
            )
        finally:
            job.set_phase("")
        return {"replaced": replaced}
