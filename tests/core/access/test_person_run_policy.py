"""A person's runs are on the terms of the agent that works in the workspace."""

import asyncio
from dataclasses import replace

from cellwright.core.access import tokens
from cellwright.core.workspaces.last_agent import LastAgents
from cellwright.core.workspaces.manager import OpenRequest, WorkspaceManager
from cellwright.settings import resolve


def test_a_persons_cell_gets_its_files_on_the_terms_of_a_token_or_a_member(tmp_path):
    """In this process, since only JupyterLab runs a person's cells."""
    (root := tmp_path / "root").mkdir()
    (root / "data.csv").touch()
    settings = resolve({"home": str(tmp_path / "home"), "root": str(root)})
    settings.home.mkdir(exist_ok=True)

    async def scenario():
        core = WorkspaceManager(settings.home)
        agent = core.connect("agent", settings)
        other, _ = await core.open(agent, OpenRequest("other"))
        await core.close(agent, other)
        token, _ = tokens.mint(core.store, "own", agent.subject, None, (), 60)
        minted = replace(agent, token=token.id, only_workspace="own")
        member = replace(agent, subject="member", settings=replace(settings, team_root=str(root)))
        for caller in (minted, member):
            workspace, _ = await core.open(caller, OpenRequest("own" if caller.token else "theirs"))
            after_a_restart = LastAgents(core.index, core.store).of(workspace.manifest).root
            assert after_a_restart.find("data.csv")
            assert not after_a_restart.find(other.manifest.notebook)
        core.store.close()

    asyncio.run(scenario())
