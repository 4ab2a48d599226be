"""What Cellwright takes of a machine's memory, and of a model's context."""

import asyncio
import json

import psutil
from job import play
from measuring import quiet, verdict
from subjects import Cellwright


async def resident(work, further_workspaces=20):
    """MB of the daemon and the relay with one workspace, and for each further one."""
    await asyncio.to_thread(Cellwright(work).shut_down)
    async with Cellwright(work, spare=True) as ours:
        (relay,) = psutil.Process().children()

        async def megabytes():
            await quiet()
            return sum(p.memory_info().rss for p in (relay, psutil.Process(ours.daemon_pid))) / 1e6

        for _ in range(10):
            await ours.run()
        one = await megabytes()
        for number in range(further_workspaces):
            await ours.call("open_workspace", workspace=f"idle-{number}")
            await ours.call("run_code", workspace=f"idle-{number}", code="1")
        further = further_workspaces and (await megabytes() - one) / further_workspaces
    await asyncio.to_thread(ours.shut_down)
    return one, further


async def tool_list(work, toolsets):
    async with Cellwright(work, {"CELLWRIGHT_TOOLSETS": toolsets}) as ours:
        tools = (await ours.client.list_tools()).tools
    listed = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
    return len(json.dumps(listed, separators=(",", ":"), ensure_ascii=False).encode()) / 1000


async def measure_footprint(work):
    one, further = await resident(work)
    every, notebook = [await tool_list(work, sets) for sets in ("notebook,files,colab", "notebook")]
    calls, text = await play(work)
    rows = [
        ("Daemon and relay with one workspace, resident MB", one, 130),
        ("  and for each further idle workspace", further, 2),
        ("The tool list, KB", every, 14),
        ("  and with the toolset `notebook` alone", notebook, None),
        ("The scripted job, calls", calls, 17),
        ("  and KB of text in its replies", text / 1000, 12),
    ]
    measured = [[name, f"{round(value, 1):g}", verdict(value, most)] for name, value, most in rows]
    return [["Footprint", "Measured", "Target"], *measured]
