"""The agent, a browser and the file change one notebook at once, and nothing is lost in silence."""

import json
import re
import time

import pytest
from playwright.sync_api import expect
from support.harness import code_cell, eventually, notebook_json
from support.jupyterlab import Lab

# Types at the very moment that a message arrives. For an agent's change, that is past any fence.
CROSS = """([awaited, id, at, text]) => {
  lag.beforeHearing = (heard) => {
    if (awaited ? !heard.includes(awaited) : !heard.startsWith("\\0\\0")) return;
    lag.beforeHearing = null;
    shared(id).updateSource(at, at, text);
  };
}"""

FENCE = None
OVERTAKE = """async (id) => {
  const module = new URL("../assets/extensions/cellwright/server.js", location);
  const { post, places } = await import(module);
  const seen = shared(id).getSource();
  shared(id).updateSource(seen.length, seen.length, "0");
  notebook().model.sharedModel.awareness.setLocalStateField("echo", "behind the typing");
  await new Promise((done) => (lag.beforeHearing = (heard) => heard.includes("behind") && done()));
  return post(`${places.lab}api/run`, { cells: [[id, seen]] });
}"""


def _update(cell, source):
    return {"op": "update", "cell": cell, "source": source}


def _insist(agent, *edits):
    eventually(lambda: agent.call("edit_cells", edits=list(edits)).status == "ok")


def _load_slowly(route):
    """For longer than the server keeps a notebook that no browser has open."""
    time.sleep(12)
    route.fallback()


def _history(site, cell=None):
    events = json.loads(site.command("log", "live", "--type", "cell", "--json").stdout)
    return [e["data"].get("source") for e in events if cell in (None, e["data"]["cell"])]


def test_typing_that_is_on_its_way_is_never_overwritten(site, agent, browsers):
    agent.finish("open_workspace", workspace="live")
    for name, code in (("rate", "lr = 0.1"), ("two", "a = 1\nb = 2"), ("doomed", "c = 3")):
        agent.run(code, cell=name)
    lab = Lab(browsers, site, "live", lag=300)

    lab.type("rate", "5")
    refused = agent.refused("stale_revision", "edit_cells", edits=[_update("rate", "lr = 0.3")])
    assert "lr = 0.15" in refused
    lab.page.evaluate(CROSS, [FENCE, "rate", 9, "1"])
    assert "is typing in rate" in agent.refused("stale_revision", "run_cells", cells=["rate"])
    _insist(agent, _update("rate", "lr = 0.1"))
    lab.wait_for_source("rate", "lr = 0.1")

    lab.page.evaluate(CROSS, ["333", "rate", 8, "5"])
    _insist(agent, _update("rate", "lr = 0.333"))
    expect(lab.bar.get_by_role("alert")).to_contain_text("Yours stands")
    lab.wait_for_source("rate", "lr = 0.15")
    told = agent.ok("read_notebook")
    assert "+lr = 0.15" in told
    assert "was typing in rate when the same lines were changed. Their version stands" in told
    assert "lr = 0.333" in _history(site, "rate")

    lab.page.evaluate(CROSS, ["444", "two", 5, "0"])
    _insist(agent, _update("two", "a = 1\nb = 444"))
    lab.wait_for_source("two", "a = 10\nb = 444")
    lab.page.evaluate(CROSS, ["555", "doomed", 5, "0"])
    _insist(agent, {"op": "delete", "cell": "doomed"}, {"op": "insert", "source": "555"})
    expect(lab.bar).to_contain_text("It is back, with your text")
    assert "c = 30" in agent.ok("read_notebook", cell="doomed")
    assert "a = 10\nb = 444" in agent.ok("read_notebook", cell="two")

    # The person runs what they see, which is no longer what the cell holds.
    run = "() => jupyterapp.commands.execute('notebook:run-cell')"
    lab.select("two")
    lab.page.evaluate(f"lag.beforeHearing = heard => heard.includes('666') && ({run})(); null")
    _insist(agent, _update("two", "a = 666"))
    expect(lab.bar).to_contain_text("it did not run")
    assert agent.value("a") == "1"

    # Nor does typing that came after the run, and has overtaken it.
    lab.wait_for_source("two", "a = 666")
    overtaken = lab.page.evaluate(OVERTAKE, "two")
    assert "it did not run" in overtaken
    assert agent.value("a") == "1"

    # A browser that falls silent costs one refusal, and brings its typing when it is back.
    lab.page.evaluate("lag.beforeHearing = null; lag.isMute = true")
    lab.type("rate", " # offline")
    assert "did not say in time" in agent.refused("stale_revision", "run_cells")
    lab.page.evaluate("lag.socket.close()")
    expect(lab.bar).to_contain_text("You can type on here")
    lab.page.keyboard.type(" still")
    lab.page.evaluate("lag.isMute = false; lag.socket.close()")
    eventually(lambda: "# offline still" in agent.ok("read_notebook", cell="rate"))
    assert lab.errors == []


def test_a_tab_outlives_the_daemon(own_site, browsers):
    agent = own_site.agent()
    agent.finish("open_workspace", workspace="live")
    for name in ("kept", "contested"):
        agent.run(f"{name} = 1", cell=name)
    tall = "\n" * 120
    agent.ok("edit_cells", edits=[{"op": "insert", "cell": "tall", "kind": "raw", "source": tall}])
    agent.call("ask_human", question="Which year?", wait=0)
    lab = Lab(browsers, own_site, "live")
    lab.page.evaluate("lag.isMute = true")
    lab.type("kept", "0")
    lab.type("contested", "0")
    lab.scroll_to(500)
    depth = lab.depth("tall")
    assert depth < 0, "The cells above it, which grow by a stale mark, must be out of view."
    lab.bar.get_by_label("Your answer").press_sequentially("the last")
    own_site.kill_daemon()
    expect(lab.bar).to_contain_text("Disconnected")
    _insist(agent, _update("contested", "contested = 2"))
    lab.page.route("**/cellwright/extension.js*", _load_slowly, times=1)
    with lab.page.expect_event("load"):
        lab.page.evaluate("lag.isMute = false; lag.socket.close()")
    lab.wait_until_ready()
    assert lab.cells() == [("kept", "kept = 10"), ("contested", "contested = 2"), ("tall", tall)]
    assert lab.depth("tall") == pytest.approx(depth, abs=2)
    lab.page.keyboard.type(" one")
    expect(lab.bar.get_by_label("Your answer")).to_have_value("the last one")
    expect(lab.bar).to_contain_text("Your text is in its History")
    assert "contested = 10" in _history(own_site, "contested")
    lab.select("kept")
    lab.press("Control+Enter")
    expect(lab.cell("kept").locator(".jp-InputPrompt")).to_have_text("[3]:")

    assert "had typed in contested while disconnected" in agent.ok("read_notebook")
    told = agent.ok("read_notebook", cell="contested", history=True).text
    assert re.search("by a person and set aside.*\ncontested = 10", told), told
    lab.select("contested")
    with lab.page.expect_popup() as opened:
        lab.bar.get_by_role("link", name="History").click()
    set_aside = opened.value.locator(".version", has_text="Set aside")
    set_aside.get_by_role("button", name="Restore").click()
    lab.wait_for_source("contested", "contested = 10")


@pytest.mark.thorough
def test_a_restart_keeps_a_note_and_the_cursor_far_down_a_long_notebook(own_site, browsers):
    cells = [code_cell(f"n = {number}\nn", f"c{number}") for number in range(150)]
    own_site.write("notebooks/live.ipynb", notebook_json(cells))
    agent = own_site.agent()
    agent.finish("open_workspace", workspace="live")
    lab = Lab(browsers, own_site, "live")
    lab.button("Take over").click()
    lab.bar.get_by_label("A note for the agent").fill("Leave the plot.")
    lab.page.evaluate("notebook().scrollToItem(100, 'center')")
    lab.type("c100", "()")
    lab.press("ArrowLeft")
    depth = lab.depth("c100")
    with lab.page.expect_event("load"):
        lab.page.evaluate("lag.isMute = true")
        own_site.kill_daemon()
        expect(lab.bar).to_contain_text("You can type on here")
        lab.page.keyboard.type("x")
        lab.page.evaluate("lag.isMute = false; lag.socket.close()")
        eventually(lambda: agent.call("read_notebook").status == "ok")
    lab.wait_until_ready()
    assert lab.depth("c100") == pytest.approx(depth, abs=2)
    expect(lab.bar.get_by_label("A note for the agent")).to_have_value("Leave the plot.")
    lab.page.keyboard.type("dd")
    lab.wait_for_source("c100", "n = 100\nn(xdd)")
    assert lab.errors == []
