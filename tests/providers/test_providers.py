"""A third party's provider, found by its entry point."""

PLUGIN = """
import asyncio
from dataclasses import replace
from cellwright.runtimes.local.provider import LocalProvider

class Sticky(LocalProvider):
    async def acquire(self, request):
        return await super().acquire(replace(request, runtime="local"))

    async def adopt(self, request, handle):
        machine = await super().adopt(request, handle)
        machine.release = asyncio.Event().wait
        return machine
"""


def test_a_plugin_runs_cells_and_close_returns_even_if_its_release_never_does(own_site):
    own_site.write("plugins/sticky.py", PLUGIN)
    own_site.write("plugins/sticky-1.dist-info/METADATA", "Name: sticky\nVersion: 1\n")
    entry_point = "[cellwright.providers]\nsticky = sticky:Sticky\n"
    own_site.write("plugins/sticky-1.dist-info/entry_points.txt", entry_point)
    agent = own_site.agent(env={"PYTHONPATH": str(own_site.root / "plugins")})
    assert "local, sticky" in agent.refused("runtime_unavailable", "open_workspace", runtime="x")
    agent.ok("open_workspace", runtime="sticky")
    assert agent.run("6 * 7").text.endswith("42\nwork-1, revision 1, sticky")
    agent.ok("close_workspace")
    assert "machine.release_unconfirmed" in agent.ok("workspace_status", log=1)
