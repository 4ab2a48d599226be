"""Where each class of data may go, and what may leave a workspace."""

import json

import pytest
from support.harness import close
from support.policies import waiting

from cellwright.errors import Refusal
from cellwright.policy.parsing import parse_policy

CLASSIFY = """
data:
  classify: {HR/: restricted, "**/*.pay.csv": Confidential, open: public}
"""


def class_of(reply):
    return reply.meta["artifacts"][0]["data_class"]


def test_a_class_is_inherited_and_cannot_be_shed(site):
    site.write("hr/staff.csv", f"staff of {site.root}")
    site.write("open/rates.csv", f"rates of {site.root}")
    loose = site.agent_under(CLASSIFY)
    refused = loose.refused("denied", "run_code", code="1", inputs=["hr"])
    assert "data.restricted.network" in refused
    assert loose.call("run_code", code="open('hr/staff.csv')", wait=50).status == "error"
    assert not (loose.folder() / "hr/staff.csv").exists()
    loose.run("open('a.txt', 'w').write(open('open/rates.csv').read() * 2)", inputs=["open"])
    assert class_of(loose.ok("export_artifact", path="a.txt")) == "public"
    assert "In place" in loose.refused("denied", "open_workspace", in_place=True)

    closed = site.agent_under("network_profile: NO_NETWORK" + CLASSIFY)
    closed.run("staff = open('hr/staff.csv').read()", inputs=["open", "hr"])
    (site.root / "hr/staff.csv").rename(site.root.parent / "staff.csv")
    name = closed.run("import os; assert not os.path.exists('hr/staff.csv')").meta["workspace"]
    (site.root.parent / "staff.csv").rename(site.root / "hr/staff.csv")
    closed.run("open('b.txt', 'w').write(staff * 2)")
    assert "holds restricted" in loose.refused("denied", "run_code", code="staff", workspace=name)
    held = closed.call("export_artifact", path="b.txt", save_to="open/b.txt")
    assert held.status == "waiting_human"
    assert not (site.root / "open/b.txt").exists()
    (closed.folder() / "b.txt").write_text("swapped after the request")
    site.command("approve", held.meta["approval"])
    done = closed.ok("wait_for_run")
    assert class_of(done) == "restricted"
    assert (site.root / "open/b.txt").read_text() == f"staff of {site.root}" * 2

    # By its URI, as an edited copy and under another name, for a client that classifies nothing.
    plain = site.agent()
    uri = done.meta["artifacts"][0]["uri"]
    site.write("copy.txt", (site.root / "open/b.txt").read_text())
    site.write("open/b.txt", "edited")
    for source in (uri, "open/b.txt", "copy.txt"):
        assert plain.call("run_code", code="1", inputs=[source], wait=50).error == "denied"
    assert not list(plain.folder().rglob("*.txt"))
    assert "approve" in plain.resource(uri)["content_left_out"]
    site.command("artifacts", "add", "copy.txt", "--class", "internal")
    assert class_of(plain.ok("import_artifact", source="copy.txt")) == "internal"


def test_a_class_keeps_work_off_a_runtime_and_lineage_survives_one(site, jupyter):
    site.write("a.pay.csv", f"pay of {site.root}")
    site.write("plain.bin", bytes(range(256)) * 5000)
    server = ["--jupyter", f"lab={jupyter.url}?token={jupyter.token}"]
    agent = site.agent_under(CLASSIFY + "  confidential: {export: denied}", *server)
    agent.run("open('a.txt', 'w').write('a')", inputs=["a.pay.csv"])
    name = agent.refused("denied", "export_artifact", path="a.txt").meta["workspace"]
    moved = agent.refused("denied", "open_workspace", workspace=name, runtime="jupyter:lab")
    assert "may not go to jupyter:lab" in moved
    assert agent.value("1 + 1") == "2"
    close(agent)

    opened = agent.finish("open_workspace", runtime="jupyter:lab", inputs=["plain.bin"])
    assert opened.status == "ok"
    agent.refused("denied", "import_artifact", source="a.pay.csv")
    agent.run("open('far.bin', 'wb').write(open('plain.bin', 'rb').read()[::-1])", cell="turn")
    far = agent.finish("export_artifact", path="far.bin", save_to="far.bin").meta["artifacts"][0]
    assert (site.root / "far.bin").read_bytes() == (site.root / "plain.bin").read_bytes()[::-1]
    assert far["lineage"]["cell"] == "turn"
    close(agent)
    assert agent.ok("export_artifact", path="far.bin").meta["artifacts"][0]["uri"] == far["uri"]

    allowed = site.agent_under(CLASSIFY + "  confidential: {runtimes: ['jupyter:*']}", *server)
    assert "cannot isolate" in allowed.refused(
        "denied", "open_workspace", runtime="jupyter:lab", inputs=["a.pay.csv"]
    )


def test_strict_exports_with_approval_and_never_a_pickle(site):
    agent = site.agent("--policy", "strict")
    agent.run("import pickle; open('m.bin', 'wb').write(pickle.dumps({1: 2})); open('a', 'w')")
    assert "safetensors" in agent.refused("denied", "export_artifact", path="m.bin", save_to="m")
    for verdict, status in ((["--deny"], "refused"), ([], "ok")):
        held, again = (
            agent.call("export_artifact", path="a", save_to=status, request_id=status)
            for _ in range(2)
        )
        assert again.meta["run"] == held.meta["run"]
        assert "not proved by publish_notebook" in held
        assert held.meta["approval"] in json.dumps(waiting(site, "capability"))
        site.command("approve", held.meta["approval"], *verdict)
        assert agent.call("wait_for_run").status == status
    assert [name for name in ("m", "refused", "ok") if (site.root / name).exists()] == ["ok"]

    lenient = site.agent()
    reply = lenient.ok("export_artifact", path="m.bin", workspace=held.meta["workspace"])
    assert "safetensors or ONNX" in reply
    assert reply.meta["artifacts"][0]["unsafe"]
    site.write("given.csv", (lenient.folder() / "m.bin").read_bytes())
    given = lenient.ok("import_artifact", source="given.csv")
    assert "unsafe to load" in given
    assert "strict" in agent.resource(given.meta["artifacts"][0]["uri"])["content_left_out"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("data: {classify: {a: secret}}", "'restricted'"),
        ("data: {classify: {/srv/hr: restricted}}", "from the root"),
        ("data: {classify: {'s3://bucket/hr': restricted}}", "store://NAME"),
        ("data: {restricted: {exports: denied}}", "`export`"),
    ],
)
def test_a_rule_that_would_do_nothing_is_refused(text, said):
    with pytest.raises(Refusal, match=said):
        parse_policy(text.encode(), "p")
