"""A cell's requests for input: input(), getpass(), consent to mount Drive, and installs."""

from collections.abc import Callable
from typing import Protocol

from cellwright.core.jobs.jobs import Job
from cellwright.errors import Refusal
from cellwright.redaction import Redactor
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.api.waits import Wait
from cellwright.runtimes.kernel.client import KernelClient
from cellwright.store.records import Run


class PromptHandler(Protocol):
    """Answers prompts that guest code sends, and that no person should see."""

    def ask(self, job: Job | None, text: str) -> None: ...

    def end(self, job: Job) -> None: ...


class StdinRouter:
    """Makes the running job wait for a person's answer, or passes its prompt to a handler."""

    def __init__(self, running_job: Callable[[], Job | None], redactor: Redactor) -> None:
        self._running_job = running_job
        self._redactor = redactor
        self._handlers: dict[str, PromptHandler] = {}

    def route(self, prefix: str, handler: PromptHandler) -> None:
        self._handlers[prefix] = handler

    def begin(self, key: str, request: Message) -> None:
        job, text = self._running_job(), str(request.get("prompt"))
        if job and not (job.run.executions and job.run.executions[-1].key == key):
            job = None
        if prefix := next(filter(text.startswith, self._handlers), None):
            self._handlers[prefix].ask(job, text.removeprefix(prefix))
        elif job:
            job.waits.end_prompts()
            job.waits.begin(Wait(text, kind="password" if request.get("password") else "input"))

    def await_consent(self, link: str | None) -> None:
        """Makes the running job wait for consent at `link`. With no link, ends the wait."""
        job = self._running_job()
        if job and link and job.run.executions and job.run.executions[-1].ended is None:
            job.waits.begin(Wait("", link, "consent"))
        elif job and job.run.status == "waiting_human":
            job.waits.end_prompts()

    async def answer(self, client: KernelClient | None, text: str) -> Run:
        job = self._running_job()
        wait = job.waits.current if job and job.run.status == "needs_input" else None
        if not (job and wait and job.recorder and client):
            raise Refusal("invalid_input", "No cell is waiting for input. Call wait_for_run.")
        shown = text
        if wait.kind == "password":
            self._redactor.add(text)
            shown = "[password]"
        job.waits.end_prompts(answer=shown)
        job.recorder.write(f"{wait.text}{shown}\n")
        await client.send("stdin", "input_reply", {"value": text})
        return job.run

    def end(self, job: Job) -> None:
        """Ends all prompts, as the job's current cell is over."""
        for handler in self._handlers.values():
            handler.end(job)
        job.waits.end_prompts()
