"""Enforces a workspace's budget: charges what it uses, warns, and pauses or ends it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.access.permissions import Permissions
from cellwright.core.budgets.limits import (
    LEVELS,
    BudgetLimits,
    Budgets,
    BudgetUsage,
    spent,
    too_little,
)
from cellwright.core.budgets.temporary_folder import TemporaryFolderLimit
from cellwright.core.budgets.usage import CodeClock, DiskGauge, ProcessGauge, hourly_rate
from cellwright.core.execution.kernel_manager import KernelManager
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.errors import Refusal
from cellwright.runtimes.api.kernel import Process
from cellwright.runtimes.api.machine import RemoteMachine
from cellwright.runtimes.api.sandbox import Guarantee
from cellwright.runtimes.api.waits import Wait
from cellwright.store.records import Approval
from cellwright.tasks import in_background
from cellwright.text import duration, size

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25
# Each measurement of a remote machine crosses the network, and most of a server's machines are
# idle.
_RESTING_SECONDS = 3
_BUSY_SHARE = 0.1


@dataclass
class _Pause:
    over: BudgetUsage
    approval: Approval
    since: float = field(default_factory=time.time)
    waits: dict[Job, Wait] = field(default_factory=dict)
    frozen: set[Process] = field(default_factory=set)
    is_out_of_grace: bool = False


@dataclass(eq=False)
class BudgetEnforcer:
    """Measures a workspace several times a second while it has a budget, and acts on it."""

    journal: Journal
    jobs: Jobs
    machine: MachineLifecycle
    kernel: KernelManager
    permissions: Permissions
    approvals: Approvals
    budgets: Budgets
    state_folder: Path
    close_workspace: Callable[[str], Awaitable[object]]

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        stored = self.manifest.metering
        self._limits = BudgetLimits.from_json(stored) if stored else None
        self._clock, self._gauge = CodeClock(), ProcessGauge()
        self.disk = DiskGauge(self.machine, self.manifest, self.state_folder)
        self._temporary = TemporaryFolderLimit(self.jobs, self.state_folder)
        self._ticking: asyncio.Task[None] | None = None
        self._is_resting = False
        self._pause: _Pause | None = None
        # The executions that have been charged as expensive runs.
        self._charged: set[str] = set()
        self.shells: list[Process] = []
        self.jobs.on_finish.add(self._note_finish)

    def require_room(self, caller: Caller) -> None:
        """Refuses if the budget is used up. Call it before anything that would spend."""
        limits = self._limits_of(caller)
        if self._limits is None or self._limits.payer == limits.payer:
            self._apply(limits)
        if limits.meters:
            meters = ["max_runtime", "max_cpu_seconds", *self._charged_for_holding(limits)]
            if over := self.budgets.first_over(limits, self.manifest.id, meters):
                raise self._refusal(caller, limits, over)

    def begin_code(self, job: Job) -> None:
        """Applies the budget of the job's caller, unless another's code is still running."""
        assert job.caller
        self.require_running(job.caller)
        self._temporary.watch()
        if not any(other.run.executions for other in self.jobs.active.values()):
            self._apply(self._limits_of(job.caller))

    async def require_disk(self, caller: Caller, more: int) -> None:
        if more and caller.policy.budget.max_disk_bytes:
            limits = BudgetLimits.of(caller)
            await self.disk.measure()
            if (disk := self._usage(limits, "max_disk_bytes", more)).is_over:
                raise self._refusal(caller, limits, disk, f"That needs {size(more)}. ")

    def lacks_disk(self, caller: Caller) -> bool:
        limits = BudgetLimits.of(caller)
        return "max_disk_bytes" in limits.meters and self._usage(limits, "max_disk_bytes").is_over

    def require_fit(self, caller: Caller, what: str, amounts: dict[str, float]) -> None:
        """Refuses work that would take more of these meters than is left."""
        limits = BudgetLimits.of(caller)
        for meter in amounts.keys() & limits.meters:
            if (usage := self._usage(limits, meter)).left < amounts[meter]:
                approval = self.budgets.ask_for_more(limits, self.manifest.id, usage)
                text = too_little(what, amounts[meter], usage, approval)
                raise self.permissions.denial(
                    caller, self.manifest, what, usage.rule, text, "budget_exceeded"
                )

    def charge_training_run(self, caller: Caller) -> None:
        self._charge(BudgetLimits.of(caller), {"max_training_runs": 1})

    def require_running(self, caller: Caller) -> None:
        if self._limits and (pause := self._pause) and self._is_still_over(self._limits, pause):
            raise self._refusal(caller, self._limits, pause.over)

    def _refusal(
        self, caller: Caller, limits: BudgetLimits, over: BudgetUsage, first: str = ""
    ) -> Refusal:
        approval = self.budgets.ask_for_more(limits, self.manifest.id, over)
        text = first + spent(over, approval, self.disk.advice)
        return self.permissions.denial(
            caller, self.manifest, "more work", over.rule, text, "budget_exceeded"
        )

    def _limits_of(self, caller: Caller) -> BudgetLimits:
        """The caller's limits. Equal limits reuse one object, to keep its cached values."""
        limits = BudgetLimits.of(caller)
        return self._limits if self._limits == limits and self._limits else limits

    def _apply(self, limits: BudgetLimits) -> None:
        if limits is not self._limits:
            if self._limits is None:
                self._gauge.cpu_seen = dict.fromkeys(self._processes())
            self._limits = limits if limits.meters else None
            self.manifest.metering = limits.to_json() if limits.meters else None
        self._start()

    def recover(self) -> None:
        """Resumes metering, and charges what a kernel and a paid machine used with no daemon."""
        stored = self._stored
        if stored and (processes := self._processes()):
            self._gauge.cpu_seen = {processes[0]: stored.get("kernel_cpu")}
        since = None if stored.get("is_paused") else stored.get("until")
        for job in self.jobs.active.values():
            self._clock.start_at(job, since or time.time())
        # An earlier daemon may have died while it was paused. A budget still spent pauses it anew.
        for process in self._processes():
            process.thaw()
        self._temporary.watch()
        self._start(since=stored.get("until"))

    def _start(self, since: float | None = None) -> None:
        if self._limits and (self._ticking is None or self._ticking.done()):
            self._ticking = asyncio.create_task(self._keep_ticking(since or time.time()))

    def usages(self, caller: Caller) -> list[BudgetUsage]:
        limits = BudgetLimits.of(caller)
        return [self._usage(limits, meter) for meter in limits.meters]

    def longest_hold(self, caller: Caller, machine: RemoteMachine, runtime: str) -> float | None:
        """For how many seconds the GPU and cost budgets could pay for holding that machine."""
        budget = caller.policy.budget
        per_second = {
            "max_gpu_seconds": float(machine.has_accelerator),
            "max_cost": (hourly_rate(budget, runtime, machine) or 0) / 3600,
        }
        # A person may extend a budget that pauses, and a deadline cannot be moved.
        extensions = 1 if budget.on_exceeded == "PAUSE" else 0
        spans = [
            (usage.left + extensions * usage.granted) / rate + budget.grace
            for usage in self.usages(caller)
            if (rate := per_second.get(usage.meter))
        ]
        return min(spans, default=None)

    def _usage(self, limits: BudgetLimits, meter: str, more: float = 0) -> BudgetUsage:
        levels = dict(zip(LEVELS, (self._gauge.memory_bytes, self.disk.bytes), strict=True))
        return self.budgets.usage(limits, self.manifest.id, meter, levels.get(meter, 0) + more)

    def _processes(self) -> list[Process]:
        client = self.kernel.client
        kernel = client.kernel.process if client else None
        return ([kernel] if kernel and kernel.is_metered else []) + self.shells

    def _charged_for_holding(self, limits: BudgetLimits) -> list[str]:
        machine = self.machine
        rate = hourly_rate(limits.budget, self.manifest.runtime, machine.remote)
        has_gpu = bool(machine.remote and machine.remote.has_accelerator)
        return [
            m for m, is_due in (("max_cost", rate != 0), ("max_gpu_seconds", has_gpu)) if is_due
        ]

    def _note_finish(self, job: Job) -> None:
        self._is_resting = False
        if self._limits:
            self._clock.finish(job)

    async def _keep_ticking(self, since: float) -> None:
        is_needed = True
        try:
            while is_needed:
                await asyncio.sleep(_TICK_SECONDS)
                if (limits := self._limits) is None:
                    return
                is_needed = bool(self._processes() or self.jobs.active or self.machine.held)
                now = time.time()
                may_rest = is_needed and self._is_resting and not self.jobs.active
                if may_rest and now - since < _RESTING_SECONDS:
                    continue
                try:
                    await self._tick(limits, now - since)
                except Refusal as refusal:
                    _log.warning("%s is not charged just now. %s", self.manifest.name, refusal)
                since = now
        finally:
            self._resume()

    async def _tick(self, limits: BudgetLimits, elapsed: float) -> None:
        amounts = await self._measure(limits, elapsed)
        too_expensive = self._count_expensive_runs(limits, amounts)
        self._charge(limits, amounts)
        if self._pause and not self._is_still_over(limits, self._pause):
            self._resume()
        watched = [meter for meter in limits.meters if amounts.get(meter) or meter in LEVELS]
        if self.machine.current.guarantees.get(Guarantee.MEMORY_LIMIT) == "enforced":
            watched = [meter for meter in watched if meter != "max_memory_bytes"]
        usages = [self._usage(limits, meter) for meter in watched]
        self._warn(usages)
        over = too_expensive or next((s for s in usages if s.is_over), None)
        if over and not self._pause and self.manifest.status.is_open:
            self._on_exceeded(limits, over)
        if self._pause:
            self._keep_paused(limits, self._pause)
        is_spending = amounts["max_cpu_seconds"] > _BUSY_SHARE * elapsed or any(
            amounts[meter] for meter in ("max_runtime", "max_gpu_seconds", "max_cost")
        )
        self._is_resting = bool(self.machine.remote) and not (is_spending or self._pause)

    async def _measure(self, limits: BudgetLimits, elapsed: float) -> dict[str, float]:
        manifest = self.manifest
        if "max_disk_bytes" in limits.meters:
            self.disk.refresh()
        cpu = await self._gauge.read(processes := self._processes())
        for job in self.jobs.active.values():
            self._clock.advance(job)
        running, machine = self._clock.claim(), self.machine
        held = elapsed if machine.is_held or processes else 0
        rents_gpu = machine.remote and machine.remote.has_accelerator
        # A thread or a subprocess can go on training between cells.
        busy = elapsed if cpu > _BUSY_SHARE * elapsed else running
        rate = hourly_rate(limits.budget, manifest.runtime, machine.remote) or 0
        return {
            "max_runtime": running,
            "max_cpu_seconds": cpu,
            "max_gpu_seconds": held if rents_gpu else busy if self._gauge.uses_gpu else 0,
            "max_cost": held * rate / 3600,
        }

    def _count_expensive_runs(
        self, limits: BudgetLimits, amounts: dict[str, float]
    ) -> BudgetUsage | None:
        """Charges each run once it has lasted long enough to be expensive. Returns any excess."""
        meter, under_way = "max_training_runs", dict(self._clock.seconds.values())
        self._charged &= under_way.keys()
        for key, seconds in under_way.items() if meter in limits.meters else ():
            if seconds >= limits.execution.expensive_after and key not in self._charged:
                usage = self._usage(limits, meter, amounts.get(meter, 0) + 1)
                if usage.is_over:
                    return usage
                amounts[meter] = amounts.get(meter, 0) + 1
                self._charged.add(key)
        return None

    def _charge(self, limits: BudgetLimits, amounts: dict[str, float]) -> None:
        journal = self.journal
        if charges := {m: amount for m, amount in amounts.items() if amount and m in limits.meters}:
            kernel_cpu = next((self._gauge.cpu_seen.get(p) for p in self._processes()), None)
            self._stored.update(until=time.time(), kernel_cpu=kernel_cpu)
            with journal.transaction(durable=False):
                for meter, amount in charges.items():
                    journal.store.ledger.add(limits.payer, journal.id, meter, amount)

    @property
    def _stored(self) -> dict[str, Any]:
        return self.manifest.metering or {}

    def _warn(self, usages: list[BudgetUsage]) -> None:
        warned = self._stored.setdefault("warned", [])
        for usage in usages:
            if usage.is_nearly_over and usage.meter not in warned:
                warned.append(usage.meter)
                if not usage.is_over or usage.meter == "max_training_runs":
                    self._record("budget.warning", usage)
            elif not usage.is_nearly_over and usage.meter in warned:
                warned.remove(usage.meter)

    def _record(self, event_type: str, usage: BudgetUsage, **data: object) -> None:
        self.machine.note(event_type, what=str(usage), rule=usage.rule, **data)

    def _is_still_over(self, limits: BudgetLimits, pause: _Pause) -> bool:
        meter = pause.over.meter
        if meter not in limits.meters:
            return False
        if meter != "max_training_runs":
            return self._usage(limits, meter).is_over
        is_waiting = any(not job.stop.done() for job in self._expensive_jobs(limits))
        return is_waiting and self._usage(limits, meter, 1).is_over

    def _expensive_jobs(self, limits: BudgetLimits) -> list[Job]:
        return [
            job
            for job, (key, seconds) in self._clock.seconds.items()
            if seconds >= limits.execution.expensive_after and key not in self._charged
        ]

    def _on_exceeded(self, limits: BudgetLimits, over: BudgetUsage) -> None:
        if over.meter == "max_training_runs" and all(
            job.stop.done() for job in self._expensive_jobs(limits)
        ):
            return
        approval = self.budgets.ask_for_more(limits, self.manifest.id, over)
        action, text = limits.budget.on_exceeded, spent(over, approval, self.disk.advice)
        self._record("budget.exceeded", over, action=action, message=text)
        if action == "PAUSE":
            self._pause = _Pause(over, approval)
            self._stored["is_paused"] = True
            self.machine.save()
        else:
            self._stop_jobs(text.rstrip("."))
            in_background(self._close())

    async def _close(self) -> None:
        with suppress(Refusal):
            await self.close_workspace(SYSTEM)

    def _stop_jobs(self, reason: str) -> None:
        for job in self.jobs.active.values():
            if job.run.kind != "close":
                job.run.error = "budget_exceeded"
                job.ask_to_stop(reason)

    def _keep_paused(self, limits: BudgetLimits, pause: _Pause) -> None:
        pause.approval = self.journal.store.approvals.get(pause.approval.id) or pause.approval
        if pause.approval.state == "used":
            pause.approval = self.budgets.ask_for_more(limits, self.manifest.id, pause.over)
        text = spent(pause.over, pause.approval, self.disk.advice)
        is_costly = self.machine.is_paid_for and self.manifest.status.is_open
        if pause.approval.state == "denied":
            self._stop_jobs(text.rstrip("."))
        grace = limits.budget.grace
        if is_costly and time.time() > pause.since + grace and not pause.is_out_of_grace:
            pause.is_out_of_grace = True
            reason = f"The budget was not extended in {duration(grace)}"
            self._stop_jobs(reason)
            self.machine.leave(reason)
        if is_costly:
            text += f" After {duration(grace)} the machine is released."
        running = [job for job in self.jobs.active.values() if job.run.executions]
        for job in running:
            if job not in pause.waits and job.run.status == "running" and not job.stop.done():
                pause.waits[job] = Wait(f"{job.run.id} is paused, with its variables. {text}")
                job.waits.begin(pause.waits[job])
        for job in [job for job in pause.waits if job.stop.done() or job not in running]:
            job.waits.end(pause.waits.pop(job))
        # A frozen process cannot receive an interrupt, or flush its files and end.
        must_move = any(job.stop.done() for job in running) or not self.manifest.status.is_open
        self._freeze(pause, set() if must_move else set(self._processes()))

    def _freeze(self, pause: _Pause, processes: set[Process]) -> None:
        for process in processes - pause.frozen:
            process.freeze()
        for process in pause.frozen - processes:
            process.thaw()
        pause.frozen = processes

    def _resume(self) -> None:
        if (pause := self._pause) is None:
            return
        self._pause = self._stored["is_paused"] = None
        self._freeze(pause, set())
        for job, wait in pause.waits.items():
            job.waits.end(wait)
        if pause.over.meter in LEVELS:
            self.approvals.withdraw(pause.approval)
