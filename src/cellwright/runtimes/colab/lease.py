"""One workspace's hold on a VM: asking for it, keeping it, and giving it back."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.api.machine import MachineEvents
from cellwright.runtimes.colab.access import Access
from cellwright.runtimes.colab.planes import AGENT, Runtime, ServerAccess
from cellwright.runtimes.colab.refusals import Declined, Unanswered
from cellwright.runtimes.colab.specs import Spec

_ALLOCATION_PAUSES = (1, 3, 9)
_PING_SECONDS = 60
_RENEW_EARLY_SECONDS = 300
# Twice the longest that Colab lets a machine run.
_LONGEST_LIFE_SECONDS = 48 * 3600
_GONE = "Colab no longer lists the machine: it was reclaimed, or stopped elsewhere"


@dataclass
class LeaseRecord:
    """What we have, or may have. It is on disk before each step that could cost money."""

    key: str | None = None
    # Set while a request for a machine has had no answer.
    asked_at: float | None = None
    name: str | None = None
    endpoint: str | None = None
    since: float | None = None
    # The far clock's time when we came: older files are not the workspace's.
    since_ns: int | None = None


class Lease:
    """Also the Address of the machine's Jupyter server."""

    owner: MachineEvents

    def __init__(
        self, access: Access, spec: Spec, claim: LeaseRecord, on_loss: Callable[[], None]
    ) -> None:
        self.access = access
        self.network = access.network
        self.spec = spec
        self.claim = claim
        self.warning: str | None = None
        self._on_loss = on_loss
        self._door: ServerAccess | None = None
        self._renew_at = self._expires = 0.0
        self._renewing = asyncio.Lock()
        self._tending: asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        return f"the Colab machine {self.claim.name or ''}".strip()

    @property
    def is_held(self) -> bool:
        return self.claim.name is not None or self.claim.asked_at is not None

    async def obtain(
        self, progress: Progress, attach_to: str | None, others: Iterable["Lease"]
    ) -> None:
        if not self.is_held:
            self.access.credentials.start_over()
        runtime = await self._look_up() if self.claim.name else None
        if runtime is None:
            if self.claim.name:
                self._forget()
            if attach_to:
                progress(f"attaching to {attach_to}")
                runtime = await self.access.require_listed(attach_to)
                if any(other.claim.endpoint == runtime.endpoint for other in others):
                    raise Refusal(
                        "denied", f"{attach_to} is in use by another workspace. Use that one."
                    )
            else:
                progress(f"asking Colab for a {self.spec} machine")
                runtime = await self._allocate()
            self.claim.name, self.claim.endpoint = runtime.name, runtime.endpoint
            self.claim.since = time.time()
            self.claim.asked_at, self.spec = None, runtime.spec if attach_to else self.spec
            self.owner.save()
            event_type = "machine.attached" if attach_to else "machine.acquired"
            self.owner.note(
                event_type, name=runtime.name, kind=str(self.spec), account=self.access.account.name
            )
        self._take(runtime)
        self.keep_alive()

    async def _allocate(self) -> Runtime:
        """Every attempt has the same key, so together they make one machine at most."""
        claim, waits = self.claim, list(_ALLOCATION_PAUSES)
        claim.key = claim.key or str(uuid.uuid4())

        def record_intent() -> None:
            claim.asked_at = time.time()
            self.owner.save()
            self.owner.note("machine.requested", kind=str(self.spec))

        while True:
            earlier_doubt = claim.asked_at
            try:
                return await self.access.plane.create(claim.key, self.spec, record_intent)
            except Declined:
                # An earlier request that got no answer may yet come true.
                claim.asked_at = earlier_doubt
                claim.key = claim.key if earlier_doubt else None
                self.owner.save()
                raise
            except Unanswered:
                if not waits:
                    raise
                await asyncio.sleep(min(waits.pop(0), self.network.timeout / 10))

    async def _look_up(self) -> Runtime | None:
        name, key = self.claim.name, self.claim.key
        runtime = await self.access.listed(name) if name else None
        # A list may lag behind a machine that was made a moment ago.
        return runtime or (await self.access.plane.find(key, self.spec) if key else None)

    def _take(self, runtime: Runtime) -> None:
        if door := runtime.door:
            # By the wall clock, which goes on while a laptop sleeps. A wrong clock can make a
            # fresh token look spent, and must not make us ask without a pause.
            now, left = time.time(), max(door.seconds_left, 2)
            self._door, self._expires = door, now + left
            self._renew_at = self._expires - min(_RENEW_EARLY_SECONDS, left / 2)

    async def _renew(self) -> None:
        spent = self._door
        async with self._renewing:
            name = self.claim.name
            if name and self._door is spent:
                runtime = await self._look_up()
                if self.claim.name == name and runtime:
                    self._take(runtime)
                elif self.claim.name == name:
                    self.stop_keeping_alive("the machine is gone")
                    self._forget()
                    self.owner.lost(_GONE)
                    self._on_loss()
        if self.claim.name is None:
            raise Refusal("runtime_lost", f"{_GONE}. The next run gets a new one.")

    def _forget(self) -> None:
        self.claim, self._door, self.warning = LeaseRecord(), None, None
        self.owner.save()

    async def current(self) -> tuple[str, dict[str, str]]:
        if self._door is None or time.time() >= self._expires:
            await self._renew()
        if self._door is None:
            raise Unanswered("it gave no address for the machine")
        headers = {**AGENT, "X-Colab-Runtime-Proxy-Token": self._door.token}
        return self._door.url.rstrip("/"), headers

    async def turned_away(self, status: int | None) -> None:
        with suppress(Unanswered):
            await self._renew()

    def keep_alive(self) -> None:
        if self._tending is None and self.claim.name:
            self._tending = asyncio.create_task(self._tend())

    def stop_keeping_alive(self, why: str) -> None:
        if tending := self._tending:
            self._tending = self.warning = None
            self.owner.note("machine.keep_alive_stopped", reason=why)
            if tending is not asyncio.current_task():
                tending.cancel()

    async def _tend(self) -> None:
        while True:
            problem = await self._renew_and_ping()
            if self._tending is not asyncio.current_task():
                return
            if problem and not self.warning:
                self.owner.note("machine.keep_alive_failed", cause=problem)
            self.warning = problem and f"Keep-alive fails, so Colab may take the machine. {problem}"
            until_renewal = self._renew_at - time.time()
            retry = min(self.network.timeout / 10, _PING_SECONDS)
            await asyncio.sleep(min(_PING_SECONDS, until_renewal) if until_renewal > 0 else retry)

    async def _renew_and_ping(self) -> str | None:
        try:
            if time.time() >= self._renew_at:
                await self._renew()
            status = await self.access.tunnel.keep_alive(str(self.claim.endpoint))
            if status == 404:
                await self._renew()
        except Refusal as refusal:
            return refusal.message
        return None if status < 400 else f"It gets HTTP {status}; copy out what matters."

    async def give_back(self, is_ours: bool) -> None:
        self.stop_keeping_alive("the machine is being released" if is_ours else "we are detaching")
        try:
            await self._have_it_released(is_ours)
        except Refusal:
            # An account that is refused for good would otherwise be owed a release for ever.
            if time.time() < (self.claim.since or self.claim.asked_at or 0) + _LONGEST_LIFE_SECONDS:
                raise
        self._forget()

    async def _have_it_released(self, is_ours: bool) -> None:
        claim = self.claim
        if claim.name is None and claim.asked_at is not None:
            if runtime := await self._look_up():
                claim.name, claim.endpoint = runtime.name, runtime.endpoint
            # Colab may work on a request for longer than we wait for its answer.
            elif time.time() < claim.asked_at + 2 * self.network.timeout:
                raise Unanswered("it may still act on our request for a machine")
        if claim.name and is_ours:
            await self.access.release(claim.name)
