"""One registry under several subjects, tokens and projects: classes cross, and nothing else."""

import json

import pytest
from mcp import MCPError
from support.harness import Site
from support.serving import Server

from system.commands.test_artifacts import artifact, export

TOKENS = {who: f"the-token-of-the-{who}-user" for who in ("first", "second")}
SETTINGS = "network_profile: NO_NETWORK\ndata: {classify: {hr: confidential}}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    top = tmp_path_factory.mktemp("registry")
    (top / "project").mkdir()
    site = Site(top / "home", top / "project")
    (top / "first.yaml").write_text(SETTINGS)
    flags = ["--auth-token", ",".join(f"{who}:{token}" for who, token in TOKENS.items())]
    flags += ["--identity-policy", f"first={top}/first.yaml", "--stores", f"lake=file://{top}/lake"]
    with Server(site, *flags) as server:
        yield server
        site.leave()
        site.command("shutdown")


def writing(server, token, workspace, text):
    """An agent whose workspace has `text` in out.txt."""
    agent = server.agent(token)
    agent.ok("open_workspace", workspace=workspace, wait=50)
    agent.run(f"open('out.txt', 'w').write({text!r})", workspace=workspace)
    return agent


def minted(server, workspace, *capabilities):
    flags = ["--subject", "first", "--capability", ",".join(capabilities)]
    return server.site.command("token", workspace, *flags).stdout.strip()


def test_subjects_share_no_version_and_shed_no_class(server):
    site, here = server.site, {"workspace": "same"}
    site.write("results/out.txt", "the team's")
    first, second = (writing(server, token, "same", who) for who, token in TOKENS.items())
    saved = export(first, "out.txt", save_to="results/", **here)
    assert "team's file, which is unchanged" in saved
    assert (site.root / "results/out.txt").read_text() == "the team's"
    uri = artifact(saved)["uri"]
    assert "latest version" not in second.refused(
        "not_found", "import_artifact", source=uri, **here
    )
    assert artifact(export(second, "out.txt", **here))["uri"] == uri, "no count of another's"
    for agent, text in ((first, "first"), (second, "second")):
        assert agent.portal.call(agent.client.read_resource, uri).contents[0].text == text

    site.write("hr/pay.csv", "pay")
    first.ok("import_artifact", source="hr", **here)
    export(first, "out.txt", save_to="store://lake/out.txt", **here)
    site.command("artifacts", "add", site.write("plan.txt", "a plan"), "--class", "restricted")
    site.write("renamed.txt", "a plan")
    site.write("plan.txt", "an edited plan")
    for source in ("plan.txt", "renamed.txt"):
        reply = second.finish("import_artifact", source=source, **here)
        assert (reply.error, "restricted data" in reply) == ("denied", True)
    taken = second.finish("import_artifact", source="store://lake/out.txt", path="in.txt", **here)
    assert "confidential" in taken


def test_a_token_learns_nothing_of_its_subjects_other_work(server):
    owner, here = writing(server, TOKENS["first"], "hers", "hers"), {"workspace": "hers"}
    own = server.site.root / "cellwright-users/first"
    (own / "report.txt").write_text("by a person")
    kept = artifact(export(owner, "out.txt", save_to="report.txt", **here))["replaced"]
    bundle = owner.finish("publish_notebook", **here).meta["bundle"]["path"]
    assert bundle.rpartition("/")[2] in owner.ok("list_files", path=f"{bundle}/..", project=True)

    work = ("notebook.read", "notebook.edit", "cell.execute", "artifact.export")
    wide = writing(server, minted(server, "replaced", *work, "artifact.import"), "replaced", "new")
    with pytest.raises(MCPError, match="no artifact"):
        wide.resource(kept)
    wide.refused("not_found", "import_artifact", source="artifact://hers/latest/replaced")
    mine = artifact(export(wide, "out.txt", save_to="report.txt"))["replaced"]
    assert mine == kept.replace("//hers/", "//replaced/")
    assert wide.portal.call(wide.client.read_resource, mine).contents[0].text == "hers"
    assert "hers" not in wide.ok("list_files", path=f"{bundle}/..", project=True)
    wide.refused("not_found", "import_artifact", source=bundle)
    for taken in ("notebooks/hers.ipynb", f"{bundle}/x.txt"):
        assert "workspace" not in wide.refused(
            "denied", "export_artifact", path="out.txt", save_to=taken
        )

    # With no right to read the root, neither a hint nor a replaced file tells what is there.
    narrow = server.agent(minted(server, "replaced", *work))
    assert "artifact.import" in narrow.resource(mine)["content_left_out"]
    assert "under the root" not in narrow.call("run_code", code="open('report.txt')", wait=50)


def test_latest_means_this_project(server, tmp_path):
    def add(site, text):
        agent = site.agent()
        site.write("a.csv", text)
        agent.ok("open_workspace", workspace="twin", inputs=["a.csv"], wait=50)
        return agent

    other = Site(server.site.home, tmp_path)
    try:
        ours = add(server.site, "ours")
        add(other, "theirs")
    finally:
        other.leave()
    latest = "artifact://twin/latest/a.csv"
    text, record = ours.portal.call(ours.client.read_resource, latest).contents
    assert text.text == "ours"
    again = artifact(ours.ok("import_artifact", source="a.csv"))
    assert again["uri"] == json.loads(record.text)["uri"]
