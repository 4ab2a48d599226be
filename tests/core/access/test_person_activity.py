"""What a person did in the agent's kernel, as its next reply tells it."""

import asyncio
import re
import sys

from support.harness import until_file

from cellwright.core.actions import cells as actions
from cellwright.core.actions import takeover
from cellwright.core.workspaces.manager import OpenRequest, WorkspaceManager
from cellwright.notebook.edits import Edit
from cellwright.replies.news import news_lines
from cellwright.settings import resolve


async def _step_in(agent, person, workspace):
    async def start(caller, source, cell):
        op = "update" if cell in workspace.document.by_id else "insert"
        await edit(caller, op=op, cell=cell, source=source)
        return await actions.run_cells(caller.for_one_call(), workspace, [cell])

    async def end(run):
        if job := workspace.jobs.active.get(run.number):
            await asyncio.wait_for(job.task, 120)
        return run.status

    async def edit(caller=person, **fields):
        await actions.edit_cells(caller.for_one_call(), workspace, [Edit(**fields)], None)

    def news():
        return news_lines(workspace.journal.take_news(agent))

    await end(await start(agent, "n = 0", "params"))
    workspace.journal.take_news(person)
    slow = await start(agent, until_file("never"), "slow")
    queued = await start(agent, "n = 99", "queued")
    await workspace.jobs.wait_until(lambda: slow.executions, 60, lambda: asyncio.sleep(0))
    takeover.take_over(person, workspace)
    mine = await start(person, "assert n == 0", "mine")
    await end(queued)
    actions.interrupt(person, workspace)
    assert [await end(run) for run in (slow, queued, mine)] == ["interrupted"] * 2 + ["ok"]

    for number in range(1, 201):
        await edit(op="update", cell="params", source=f"n = {number}")
    await edit(op="insert", cell="draft", source="x")
    await edit(op="delete", cell="draft")
    await end(await start(person, "1 / 0", "mine"))
    await end(await actions.restart_kernel(person, workspace))
    takeover.hand_back(person, workspace, "See mine.")
    assert news() == [
        "! a person handed the workspace back, with a note: See mine.",
        "! The take-over called off r3, in whole or in part. run_cells() runs what is left.",
        "! The kernel was stopped by a person, so variables are lost. The kernel was restarted.",
        "! a person interrupted r2.",
        "! a person edited params (v201): -n = 0  +n = 200",
        "! a person added mine: 1 / 0",
        '! a person ran mine 2 times, last as r5: error; wait_for_run(run="r5") shows why.',
    ]

    late = await start(person, until_file("never"), "late")
    assert news()[-1] == "! a person ran late (r7): still going."
    actions.interrupt(person, workspace)
    await end(late)
    assert news()[-1].startswith("! a person's run r7 ended: interrupted")
    assert workspace.jobs.find(None).id == queued.id

    for rate in ("0.1", "0.2"):
        lines = [f"fit({'x, ' * 40}lr={rate})", *(f"{name} = {rate}" for name in "abcd")]
        await edit(op="update", cell="params", source="\n".join(lines))
        (told,) = news()
    assert re.search(r"-….*lr=0.1\)  \+….*lr=0.2\)  -a = 0.1  \+a = 0.2  and 6 more lines", told)

    for number in range(300):
        await edit(op="insert", cell=f"c{number}", source=f"x = {number}")
    lines = news()
    assert len("\n".join(lines)) < 1500
    assert f"{300 - len(lines) + 1} more changes" in lines[-1]


def test_a_persons_runs_go_first_and_all_they_did_is_told_in_short(tmp_path):
    """In this process, where a person's actions can be called as the pages call them."""
    (tmp_path / "root").mkdir()
    values = {"home": str(tmp_path / "home"), "root": str(tmp_path / "root")}
    settings = resolve({**values, "python": sys.executable})
    settings.home.mkdir(exist_ok=True)

    async def scenario():
        core = WorkspaceManager(settings.home)
        agent, person = core.connect("agent", settings), core.connect("page", settings, True)
        workspace, _ = await core.open(agent, OpenRequest())
        await core.enter(person, workspace.manifest)
        try:
            await _step_in(agent, person, workspace)
        finally:
            await core.close(person, workspace)
            core.store.close()

    asyncio.run(scenario())
