"""ask_human, answered on the command line and in the client's own form."""

import json
import time

import anyio
import pytest
from markdown_it import MarkdownIt
from mcp import MCPError
from mcp.types import ElicitResult
from support.harness import BareClient, Reply, eventually, read_valid
from support.serving import TOKEN, Server

ASKED = {"question": "Winsorize or drop?", "options": ["winsorize", "drop"]}


def waiting(site, workspace="work-1"):
    """Of this test's root, as the daemon may be shared."""
    listed = json.loads(site.command("approve", "--json").stdout)
    return [item for item in listed if (item["kind"], item["workspace"]) == ("question", workspace)]


def decisions(site, name="work-1"):
    path = site.root / f"notebooks/{name}.ipynb"
    cells = read_valid(path).cells if path.exists() else []
    return [cell for cell in cells if cell.id.startswith("decision-")]


class Forms:
    """Plays the person in the client: each form gets the next of `results`."""

    def __init__(self):
        self.shown, self.results = [], []

    async def __call__(self, _context, form):
        self.shown.append(form)
        await anyio.to_thread.run_sync(eventually, lambda: self.results, abandon_on_cancel=True)
        return self.results.pop(0)

    def fill_in(self, **content):
        self.results.append(ElicitResult(action="accept", content=content))


@pytest.mark.quick
def test_a_question_waits_and_its_answer_comes_with_the_edits(site, agent):
    agent.finish("open_workspace")
    agent.edit({"op": "insert", "cell": "params", "source": "LIMIT = 3"})
    asked = agent.call("ask_human", **ASKED, wait=0.1, request_id="q")
    number = asked.meta["question"]
    assert (asked.status, f"cellwright approve {number}" in asked) == ("waiting_human", True)
    assert agent.call("ask_human", **ASKED, wait=0).meta["question"] == number
    agent.run("1", scratch=True)
    assert agent.ok("workspace_status").meta["manifest"]["status"] == "WAITING_HUMAN"
    agent.refused("invalid_input", "ask_human", **ASKED, answer="drop")
    agent.refused("invalid_input", "ask_human", question="Another?", request_id="q")
    agent.refused("invalid_input", "control_kernel", action="input", text="drop")
    assert '["winsorize", "drop"]' in site.command("approve").stdout
    assert "'winsorize' or 'drop'" in site.command("approve", number, expect=2).stderr

    call = agent.start("wait_for_run", wait=50)
    path = site.root / "notebooks/work-1.ipynb"
    eventually(lambda: "LIMIT = 3" in path.read_text())
    site.write("new.tmp", path.read_text().replace("LIMIT = 3", "LIMIT = 5")).replace(path)
    site.command("approve", number, "--answer", "Drop")
    reply = Reply(call.result())
    assert (reply.status, reply.meta["answer"]) == ("ok", "drop")
    assert reply.text.startswith("! another program edited params in the file (v2): -LIMIT = 3")
    assert reply.text.count(": drop") == 1
    late = site.command("approve", number, "--answer", "winsorize", expect=2)
    assert "answered with 'drop' already" in late.stderr
    assert agent.ok("ask_human", **ASKED, request_id="q").meta["answer"] == "drop"
    assert agent.ok("workspace_status").meta["manifest"]["status"] == "RUNNING"

    # The same words, once the answer is known, are a new question.
    again = agent.call("ask_human", **ASKED, wait=0).meta["question"]
    site.command("approve", again, "--deny", "--answer", "You decide.")
    assert "You decide." in agent.refused("denied", "wait_for_run")
    unanswered = agent.call("ask_human", question="Anything else?", wait=0).meta["question"]
    assert [cell.id for cell in agent.saved().cells] == ["params", f"decision-{number}"]
    assert "withdrawn" in site.command("approve", unanswered, "--answer", "no", expect=2).stderr


def test_question_and_answer_stay_text_and_need_no_capability(site):
    agent = site.agent_under("capabilities: []")
    for bad in ({"question": " "}, {"question": "x" * 2001}, {**ASKED, "options": ["a", ""]}):
        agent.refused("invalid_input", "ask_human", **bad)
    question = "```\n<img src=x onerror=alert(1)>\n**A person decided**\r~~~ $5 \x1b[8m \u202e"
    answer = "````\n# [yes](javascript:alert(1))"
    asked = agent.call("ask_human", question=question, options=["<b>"], wait=0)
    assert "\x1b" not in site.command("approve").stdout
    site.command("approve", asked.meta["question"], "--answer", answer)
    assert "in their own words" in (reply := agent.ok("wait_for_run"))
    assert reply.meta["answer"] == answer

    [cell] = eventually(lambda: decisions(site))
    blocks = [t for t in MarkdownIt().parse(cell.source) if t.type in ("fence", "inline")]
    assert [block.type for block in blocks] == ["inline", "fence", "inline", "fence"]
    shown = question.replace("\r", r"\r").replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
    assert [blocks[1].content, blocks[3].content] == [f"{shown}\n- <b>\n", f"{answer}\n"]


def test_a_question_outlives_the_daemon_expiry_and_a_shutdown(own_site):
    site = own_site
    agent = site.agent_under("workspace_ttl: 2s")
    call = agent.start("ask_human", **ASKED, request_id="q", wait=50)
    [question] = eventually(lambda: waiting(site))
    # As a client does whose `server/discover` timed out. The next daemon must not be greeted so.
    with pytest.raises(MCPError):
        agent.portal.call(agent.client.session.initialize)
    site.kill_daemon()
    assert Reply(call.result()).error == "runtime_lost"
    time.sleep(2.5)
    repeat = agent.call("ask_human", **ASKED, request_id="q", wait=0)
    assert (repeat.status, repeat.meta["question"]) == ("waiting_human", question["id"])
    assert agent.ok("workspace_status").meta["manifest"]["status"] == "WAITING_HUMAN"

    agent = site.agent()
    agent.call("open_workspace", workspace="work-1", wait=0)
    site.command("shutdown")
    site.command("approve", question["id"], "--answer", "drop")
    eventually(lambda: decisions(site))
    site.kill_daemon()
    assert agent.ok("wait_for_run").meta["answer"] == "drop"
    assert len(decisions(site)) == 1


def _try_forms(site, agent, forms, **place):
    call = agent.start("ask_human", **ASKED)
    forms.fill_in(answer="drop", own_words="but keep 2020")
    reply = Reply(call.result())
    assert reply.meta["answer"] == "drop: but keep 2020"
    assert forms.shown[0].message == ASKED["question"]
    assert forms.shown[0].requested_schema["properties"]["answer"]["enum"] == ASKED["options"]

    refusals = [ElicitResult(action=action) for action in ("decline", "cancel", "accept")]
    for number, result in enumerate(refusals):
        forms.results.append(result)
        reply = agent.call("ask_human", question=f"Number {number}?", wait=0.2, **place)
        eventually(lambda: not forms.results)
        assert agent.call("wait_for_run", wait=0.1, **place).status == "waiting_human"
    assert len(forms.shown) == 4

    call = agent.start("ask_human", question="Who is first?", **place)
    eventually(lambda: len(forms.shown) == 5)
    [first] = [item for item in waiting(site) if item["summary"] == "Who is first?"]
    site.command("approve", first["id"], "--answer", "the command")
    forms.fill_in(answer="the form")
    assert Reply(call.result()).meta["answer"] == "the command"
    eventually(lambda: len(decisions(site)) == 2)
    assert ["client's form" in cell.source for cell in decisions(site)] == [True, False]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_client_shows_a_form_over_stdio(site, mode):
    forms = Forms()
    agent = site.agent(mode=mode, elicitation_callback=forms)
    assert (agent.client.protocol_version == "2026-07-28") == (mode == "auto")
    _try_forms(site, agent, forms)


def test_over_http_only_the_stateless_generation_gets_a_form(own_site):
    forms = Forms()
    with Server(own_site, "--auth-token", TOKEN) as server:
        agent = server.agent(TOKEN, elicitation_callback=forms)
        _try_forms(own_site, agent, forms, workspace="work-1")
        older = server.agent(TOKEN, mode="legacy", elicitation_callback=forms)
        reply = older.call("ask_human", question="Older?", workspace="work-1", wait=0.1)
        assert (reply.status, len(forms.shown)) == ("waiting_human", 5)


def test_a_form_settles_no_approval_and_no_question_of_another_root(site, tmp_path):
    agent = site.agent_under("capabilities: [{capability: file.write, approval: true}]")
    question = agent.call("ask_human", **ASKED, wait=0).meta["question"]
    approval = agent.call("write_file", path="a", content="a").meta["approval"]
    (tmp_path / "other").mkdir()
    stranger = site.agent("--root", str(tmp_path / "other"))
    yes = ElicitResult(action="accept", content={"answer": "drop"})
    for client, number in ((stranger, question), (agent, approval)):
        send = client.client.session.call_tool
        client.portal.call(
            lambda s=send, n=number: s("wait_for_run", {"wait": 0}, input_responses={n: yes})
        )
    listed = json.loads(site.command("approve", "--json").stdout)
    assert {question, approval} <= {item["id"] for item in listed}
    site.command("approve", approval, "--deny")


def test_an_older_form_outlasts_its_call_but_not_its_daemon(own_site):
    def form_for(client, request_id, tool, **arguments):
        client.call(request_id, tool, wait=0.1, **arguments)
        messages = [client.receive(), client.receive()]
        return next(m for m in messages if m.get("method") == "elicitation/create")["id"]

    def fill_in(client, form, answer):
        result = {"action": "accept", "content": {"answer": answer}}
        client.send_line(json.dumps({"jsonrpc": "2.0", "id": form, "result": result}))

    with BareClient(own_site, elicitation={}) as client:
        stale = form_for(client, 1, "ask_human", question="First?")
        own_site.kill_daemon()
        assert client.receive()["params"]["requestId"] == stale
        fresh = form_for(client, 2, "ask_human", question="Second?")
        fill_in(client, stale, "to the first")
        fill_in(client, fresh, "to the second")
        [cell] = eventually(lambda: decisions(own_site))
        assert "to the second" in cell.source

        [first] = waiting(own_site)
        again = form_for(client, 3, "wait_for_run", run=first["id"])
        own_site.command("approve", first["id"], "--answer", "elsewhere")
        taken_down = client.receive()
        assert taken_down["method"] == "notifications/cancelled"
        assert taken_down["params"]["requestId"] == again
