"""Timeouts and interrupts: waits for one execution, and stops it by ever harder means."""

import asyncio
import time

from cellwright.core.execution.kernel_manager import KernelManager
from cellwright.core.jobs.jobs import Job
from cellwright.runtimes.api.kernel import Channel, Message, Process
from cellwright.runtimes.kernel.client import KernelClient, KernelDied
from cellwright.store.records import RunStatus
from cellwright.text import duration, size

BEHIND_THE_PERSON = "waiting for the person's cell to end"
_ESCALATION_SECONDS = 2
_WAKE_SECONDS = 0.2
_STOPPED = "It is no longer running, and variables are kept."
_VARIABLES_LOST = "Variables are lost; run_cells rebuilds them."


async def supervise(
    job: Job, kernel: KernelManager, client: KernelClient, request: asyncio.Task[Message]
) -> tuple[RunStatus, Message]:
    """How the job's latest execution ended, and the kernel's reply if there was one."""
    execution = job.run.executions[-1]
    channel, strategy = client.kernel.channel, client.kernel.stop_strategy
    strategy.set_time_limit(execution.key, execution.time_limit)
    if channel.is_shared:
        if not await _gets_its_turn(job, channel, request):
            return await _give_up_waiting(job, request), {}
        execution.started, job.waits.paused_seconds = time.time(), 0
    await job.within_time_limit(request)
    status: RunStatus | None = None
    if not request.done():
        await _outlast_any_gap(client, request)
    if not request.done():
        status = "interrupted" if job.stop.done() else "timed_out"
        job.ask_to_stop(_late(job))
        how = await strategy.stop(request, is_late=status == "timed_out")
        how = how or await _escalate(job, kernel, client, request)
        execution.remark = f"{job.stop.result()}. {how}"
    try:
        await asyncio.wait([request])
        reply = {} if request.cancelled() else request.result()
    except KernelDied as death:
        if status is None and job.stop.done() and job.run.error == "runtime_lost":
            # The kernel went with its machine, before it could be asked to stop.
            status, execution.remark = "interrupted", f"{job.stop.result()}. {_VARIABLES_LOST}"
        elif status is None:
            cause = out_of_memory(job, client.kernel.process) or f"The kernel died ({death})."
            execution.remark = f"{cause} {_VARIABLES_LOST}"
        return status or "kernel_died", {}
    if status is None and strategy.has_timed_out(reply):
        status, execution.remark = "timed_out", f"{_late(job)}. {_STOPPED}"
    return status or ("ok" if reply.get("status") == "ok" else "error"), reply


def _late(job: Job) -> str:
    return f"It passed its time limit of {duration(job.run.executions[-1].time_limit)}"


async def _gets_its_turn(job: Job, channel: Channel, request: asyncio.Task[Message]) -> bool:
    """Waits behind the person's cells for up to the time limit, which then starts anew."""
    key = job.run.executions[-1].key
    job.set_phase(BEHIND_THE_PERSON)
    turn = asyncio.create_task(channel.wait_for_turn(key))
    waiting = asyncio.create_task(asyncio.wait([turn, request], return_when="FIRST_COMPLETED"))
    await job.within_time_limit(waiting)
    has_come = waiting.done()
    waiting.cancel()
    turn.cancel()
    job.set_phase("")
    return has_come or not channel.cancel_request(key)


async def _give_up_waiting(job: Job, request: asyncio.Task[Message]) -> RunStatus:
    execution = job.run.executions[-1]
    request.cancel()
    await asyncio.gather(request, return_exceptions=True)
    status: RunStatus = "interrupted" if job.stop.done() else "timed_out"
    job.ask_to_stop(f"It waited for {duration(execution.time_limit)}, its time limit")
    execution.remark = (
        f"{job.stop.result()}. The kernel is busy with another cell, which goes on. This one did "
        "not run, and will not; run it again later."
    )
    return status


def out_of_memory(job: Job, process: Process) -> str | None:
    if not process.ran_out_of_memory:
        return None
    job.run.error = "budget_exceeded"
    limit = job.caller and job.caller.policy.budget.max_memory_bytes
    budget = f"its budget of {size(limit)}" if limit else "its budget"
    cap = process.memory_cap or budget
    return f"It ran out of memory, and was killed at {cap}. Work in smaller pieces."


async def _outlast_any_gap(client: KernelClient, request: asyncio.Task[Message]) -> None:
    """Waits for a broken connection to return, before the cell counts as late. It may be over."""
    if await client.kernel.channel.wait_for_connection():
        await asyncio.wait([request], timeout=_ESCALATION_SECONDS)


async def _escalate(
    job: Job, kernel: KernelManager, client: KernelClient, request: asyncio.Task[Message]
) -> str:
    async def ends_within(seconds: float) -> bool:
        await asyncio.wait([request], timeout=seconds)
        return request.done()

    job.set_phase("stopping")
    await client.send("control", "interrupt_request", {})
    if not await ends_within(_WAKE_SECONDS):
        # A cell in `await` notices an interrupt only once something wakes its event loop.
        await client.send("shell", "kernel_info_request", {})
    how = "An interrupt stopped it"
    if not await ends_within(_ESCALATION_SECONDS):
        # The request needs the kernel's control thread, which C code can starve.
        client.kernel.process.interrupt()
        how = "It ignored the interrupt request, and SIGINT stopped it"
        if not await ends_within(_ESCALATION_SECONDS):
            await _outlast_any_gap(client, request)
        if not request.done() and kernel.is_shared:
            request.cancel()
            return (
                "It ignored interrupts and is still running, as the kernel is a person's and is "
                "never killed. Other cells wait until it ends, or they restart the kernel."
            )
        if not request.done():
            await kernel.stop(job.run.actor, "It ignored interrupts", politely=False)
            return (
                "It ignored the interrupt request and SIGINT, so the kernel was killed and "
                f"restarts with the next run. {_VARIABLES_LOST}"
            )
    if kernel.client is not client and kernel.is_shared:
        return "It was interrupted. The person's kernel goes on, with its variables."
    if kernel.client is not client:
        return f"It ended with its kernel. {_VARIABLES_LOST}"
    if not (request.cancelled() or request.exception()) and request.result().get("status") == "ok":
        how = "It ran to its end first, or caught the interrupt"
    return f"{how}; it is no longer running, and variables are kept."
