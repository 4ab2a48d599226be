"""A cell that is waiting for a person: in input() or getpass(), or for their consent.

A cell asks for an install by the same channel, and such a prompt is passed on.
"""

from cellwright.core.execution.message_router import MessageRouter
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.packages.pip_magic import CellInstalls
from cellwright.errors import Refusal
from cellwright.guest.pip_commands import MARK
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import KernelClient
from cellwright.store.records import WAITING, Run, RunStatus, Status


class StdinRouter:
    installs: CellInstalls

    def __init__(self, journal: Journal, jobs: Jobs, listener: MessageRouter) -> None:
        self._journal = journal
        self._jobs = jobs
        self._listener = listener

    def begin(self, job: Job | None, key: str, request: Message) -> None:
        if job and not (job.run.executions and job.run.executions[-1].key == key):
            job = None
        if (text := str(request.get("prompt"))).startswith(MARK):
            self.installs.ask(job, text.removeprefix(MARK))
        elif job:
            prompt = {"text": text, "password": bool(request.get("password"))}
            job.run.executions[-1].prompt = prompt
            self._record(job.run, "needs_input", Status.WAITING_HUMAN, "input.requested", **prompt)
            self._jobs.announce()

    def await_consent(self, job: Job | None, link: str | None) -> None:
        """With no link, the wait is over."""
        if job and link and job.run.executions and job.run.executions[-1].ended is None:
            job.run.executions[-1].prompt, job.link_shown = {"link": link}, False
            self._record(job.run, "waiting_human", Status.WAITING_HUMAN, "consent.requested")
            self._jobs.announce()
        elif job and job.run.status == "waiting_human":
            self._stop_waiting(job)

    async def answer(self, client: KernelClient | None, text: str) -> Run:
        job = self._jobs.asking
        if not (job and job.run.status == "needs_input" and job.recorder and client):
            raise Refusal("invalid_input", "No cell is waiting for input. Call wait_for_run.")
        prompt = job.run.executions[-1].prompt or {}
        if prompt["password"]:
            self._listener.hide(text)
        shown = "[password]" if prompt["password"] else text
        self._stop_waiting(job, answer=shown)
        job.recorder.write(f"{prompt['text']}{shown}\n")
        await client.send("stdin", "input_reply", {"value": text})
        return job.run

    def end(self, job: Job) -> None:
        """The job's present cell is over."""
        self.installs.end(job)
        self._stop_waiting(job)

    def _stop_waiting(self, job: Job, **answer: str) -> None:
        if job.run.status in WAITING and not job.held_for:
            event_type = "input.ended" if job.run.status == "needs_input" else "consent.ended"
            job.run.executions[-1].prompt, job.link_shown = None, False
            self._record(job.run, "running", Status.RUNNING, event_type, **answer)

    def _record(
        self, run: Run, run_status: RunStatus, status: Status, event_type: str, **data: object
    ) -> None:
        journal, store = self._journal, self._journal.store
        run.status = run.executions[-1].status = run_status
        with store.transaction():
            store.save_run(journal.id, run)
            store.save_execution(journal.id, run, run.executions[-1])
            status = status if journal.manifest.status.is_open else journal.manifest.status
            journal.set_status(status, run.actor, event_type, run=run.id, **data)
