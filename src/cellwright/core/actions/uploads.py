"""An input that a person uploads: a run that waits for the bytes, and then imports them."""

import asyncio
import posixpath
from collections.abc import AsyncIterable
from dataclasses import dataclass, field

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.preflight import preflight
from cellwright.core.actions.workspaces import copy_inputs
from cellwright.core.inputs.import_batch import with_progress
from cellwright.core.inputs.import_plan import ImportPlan, Transfer, file_target
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.runtimes.api.waits import Wait
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Run, RunStatus
from cellwright.text import size

SCHEME = "upload://"


@dataclass(frozen=True)
class _UploadOffer:
    chunks: AsyncIterable[bytes]
    size: int
    outcome: asyncio.Future[Artifact] = field(default_factory=asyncio.Future)


class Upload:
    """An upload that a run waits for. After a transfer that broke, the person may try again."""

    def __init__(self, caller: Caller, workspace: Workspace, path: str) -> None:
        self.path = path
        self.workspace = workspace
        self._caller = caller
        self._next: asyncio.Future[_UploadOffer] = asyncio.Future()

    async def receive(self, chunks: AsyncIterable[bytes], length: int) -> Artifact:
        if self._next.done():
            raise Refusal("invalid_input", "Another upload is using this link. Wait for its end.")
        if length > limits.UPLOAD_BYTES:
            raise Refusal(
                "too_large",
                f"An upload may have {size(limits.UPLOAD_BYTES)}. Use an object store for more.",
            )
        self._next.set_result(offer := _UploadOffer(chunks, length))
        return await asyncio.shield(offer.outcome)

    async def wait_for_file(self, job: Job, seconds: float) -> Artifact:
        deadline = asyncio.get_running_loop().time() + seconds
        while True:
            with job.waits.waiting(Wait(f"{self.path} has to be uploaded by a person.")):
                left = deadline - asyncio.get_running_loop().time()
                await asyncio.wait([self._next], timeout=max(left, 0))
            if not self._next.done():
                self._next.cancel()
                raise Refusal(
                    "not_found", f"Nobody uploaded {self.path} in time. Ask again for a new link."
                )
            offer = self._next.result()
            try:
                offer.outcome.set_result(artifact := await self._register(offer, job))
                return artifact
            except Refusal as refusal:
                job.run.notes.append(f"An upload failed: {refusal.message}")
                offer.outcome.set_exception(refusal)
                self._next = asyncio.Future()

    async def _register(self, offer: _UploadOffer, job: Job) -> Artifact:
        caller, workspace = self._caller, self.workspace
        await workspace.budget.require_disk(caller, offer.size)
        chunks = with_progress(offer.chunks, job, f"receiving {self.path}", offer.size)
        return await workspace.artifacts.add(caller, f"{workspace.name}/{self.path}", chunks)

    def end(self) -> None:
        self._next.cancel()
        if not (self._next.cancelled() or (outcome := self._next.result().outcome).done()):
            outcome.set_exception(Refusal("not_found", "This upload is no longer wanted."))


def require_links(caller: Caller) -> float:
    """Gives the seconds for which an upload's link lasts."""
    if caller.links is None:
        raise Refusal(
            "invalid_input",
            "Only `cellwright serve` takes uploads. Ask the person to put the file under "
            f"{caller.settings.root}, and import it from there.",
        )
    return caller.links.seconds


async def ask_for_upload(
    caller: Caller, workspace: Workspace, source: str, path: str | None
) -> Run:
    seconds = require_links(caller)
    workspace.require_open()
    name = posixpath.normpath(source.removeprefix(SCHEME))
    target = await workspace.machine.files.locate(file_target(path, name))
    workspace.artifacts.check_name(caller, f"{workspace.name}/{target}")
    shown = {"files": [source], "to": [target]}
    needs = [PermissionRequest("artifact.import", source, shown, (source,))]
    if workspace.manifest.in_place:
        workspace.changes.require_changeable(caller, target)
        needs.append(PermissionRequest("file.write", target, shown, (target,)))
    await preflight(caller, workspace, "files", *needs)

    async def receive(job: Job) -> RunStatus:
        upload = job.upload = Upload(caller, workspace, target)
        try:
            artifact = await job.unless_stopped(upload.wait_for_file(job, seconds))
        finally:
            job.upload = None
            upload.end()
        job.run.notes.append(f"Uploaded as {artifact.uri}.")
        return await copy_inputs(workspace, ImportPlan([Transfer(artifact, target)]), job)

    return workspace.jobs.start(workspace.jobs.record("import", caller.actor), receive, caller).run
