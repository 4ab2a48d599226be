"""The job of a shell command: starts it on the workspace's machine, and records its output."""

import asyncio
from dataclasses import replace
from typing import Any

from cellwright.core.execution.timeouts import out_of_memory
from cellwright.core.jobs.jobs import Job
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.workspace import Workspace
from cellwright.redaction import OutputRedactor
from cellwright.runtimes.kernel.client import describe_exit
from cellwright.store.records import RunStatus
from cellwright.text import duration


async def perform_command(
    workspace: Workspace, job: Job, command: str, time_limit: float
) -> RunStatus:
    caller = job.caller
    assert caller
    early: list[str] = []

    def record(_: str, content: dict[str, Any]) -> None:
        (job.recorder.write if job.recorder else early.append)(content["text"])

    output = OutputRedactor(workspace.redactor, record)
    await job.unless_stopped(preparation.prepare_machine(workspace, job))
    await workspace.secrets.ask_for_named(job, [command])
    # The command may commit or convert the notebook.
    await workspace.save()
    journal_name = await workspace.changes.begin_code(job)
    secrets = {name: one.value for name, one in workspace.secrets.for_code(caller).items()}
    launch = workspace.launcher.launch_for(caller, ".")
    launch = replace(launch, journal=journal_name, secrets=secrets)
    process = await job.unless_stopped(
        workspace.machine.current.start_shell(command, launch, job.set_phase, output.write)
    )
    metered = [process] if process.is_metered else []
    workspace.budget.shells += metered
    try:
        execution = job.begin("shell", time_limit)
        journal = workspace.journal
        job.recorder = Recorder(journal, workspace.notebook, execution.key, in_notebook=False)
        job.recorder.write("".join(early))
        with journal.store.transaction(durable=False):
            journal.store.save_execution(journal.id, job.run, execution)
        ended = asyncio.create_task(process.ended())
        await job.within_time_limit(ended)
        in_time = ended.done()
        execution.hosts = process.end_execution()
    finally:
        process.kill()
        workspace.budget.shells = [p for p in workspace.budget.shells if p not in metered]
    code = await ended
    output.finish()
    job.recorder.flush()
    # On a remote machine, it may have ended in time while the connection was down.
    if code == 0:
        return "ok"
    if in_time:
        execution.remark = out_of_memory(job, process) or describe_exit(code)
        return "error"
    late = f"It passed its time limit of {duration(time_limit)}"
    reason = job.stop.result() if job.stop.done() else late
    execution.remark = f"{reason}. It was ended, with every process that it started."
    return "interrupted" if job.stop.done() else "timed_out"
