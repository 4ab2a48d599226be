"""`cellwright serve` with tokens: the endpoint, its guards, and what an operator sees."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.emulator.tunnel import ngrok
from support.harness import CELLWRIGHT, Site, eventually, is_alive, read_valid, until_file
from support.serving import TOKEN, Server, result_of

METRICS_TOKEN = "only-for-the-metrics-scraper"
PUBLIC = "https://cellwright.example.com"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    top = tmp_path_factory.mktemp("served")
    (top / "project").mkdir()
    site = Site(top / "home", top / "project")
    flags = ["--base-url", f"{PUBLIC}/mcp/", "--allowed-origin", "http://localhost:6274"]
    secrets = {"MCP_AUTH_TOKEN": TOKEN, "CELLWRIGHT_METRICS_TOKEN": METRICS_TOKEN}
    with Server(site, *flags, env=secrets, is_cold=True) as server:
        yield server
        site.command("shutdown")
    assert not [secret for secret in secrets.values() if secret in server.log_text]


def test_chats_name_their_workspaces_and_need_no_session(server):
    server.site.write("data.csv", "a\n1\n")
    modern, legacy = server.agent(TOKEN), server.agent(TOKEN, mode="legacy")
    assert "pass its name as `workspace`" in legacy.client.instructions
    first = modern.run("x = open('data.csv').read()", request_id="first")
    name = first.meta["workspace"]
    assert modern.run("x = open('data.csv').read()", request_id="first").text == first.text
    assert name in legacy.refused("invalid_input", "run_code", code="x")
    assert name in modern.refused("invalid_input", "close_workspace")
    assert legacy.value("len(x)", workspace=name) == "4"
    assert TOKEN not in modern.run(f"print({TOKEN[:5]!r} + {TOKEN[5:]!r})", workspace=name)

    for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"):
        client = {"name": "bare", "version": "1"}
        hello = server.post(
            "initialize", TOKEN, protocolVersion=version, capabilities={}, clientInfo=client
        )
        assert result_of(hello)["protocolVersion"] == version
        assert "mcp-session-id" not in hello.headers
        call = {"name": "run_code", "arguments": {"code": "len(x) * 11", "workspace": name}}
        answer = server.post("tools/call", TOKEN, headers={"MCP-Protocol-Version": version}, **call)
        assert "44" in result_of(answer)["content"][0]["text"]

    # A later chat is likely to pick the same id, and must not be led into this one's workspace.
    opened = modern.finish("open_workspace", request_id="1").meta["workspace"]
    assert legacy.call("open_workspace", request_id="1").meta["workspace"] == opened
    modern.finish("close_workspace", workspace=opened)
    assert modern.finish("open_workspace", request_id="1").meta["workspace"] != opened

    # The server is the daemon of its home, so stdio clients and commands reach the same kernel.
    local = server.site.agent()
    assert local.value("len(x)", workspace=name) == "4"
    local.leave()
    assert server.site.daemon_pid == server.process.pid
    assert "is served already" in _refusal(server.site, "--auth", "none", "--port", "0")
    assert "Choose another --port" in _refusal(server.site, "--auth=none", "--port", server.port)


@pytest.mark.parametrize("way", ["auto", "legacy", "hanging up"])
def test_what_a_cancelled_call_would_have_said_is_not_lost(server, way):
    agent = server.agent(TOKEN, mode="legacy" if way == "legacy" else "auto")
    here = {"workspace": "cancelled"}
    agent.finish("open_workspace", **here)
    folder = Path(agent.ok("workspace_status", **here).meta["folder"])
    code = f"print('ea' + 'rly'); open('{way}', 'w').close()\n" + until_file(f"{way}.go")
    calls = len(server.logged("call"))
    with ExitStack() as stack:
        if way == "hanging up":
            arguments = {"name": "run_code", "arguments": {"code": code, **here}}
            stack.enter_context(server.stream("tools/call", TOKEN, **arguments))
        else:
            stack.callback(agent.start("run_code", code=code, **here).cancel)
        eventually((folder / way).exists)
        requests = len(server.logged("request"))
    # The call's own request, which has ended, or the one that cancels it.
    eventually(lambda: len(server.logged("request")) > requests)
    (folder / f"{way}.go").touch()
    assert eventually(lambda: server.logged("call")[calls:])[0]["tool"] == "run_code"
    assert "early" in agent.ok("wait_for_run", **here)
    assert "early" not in agent.ok("wait_for_run", **here)


def test_only_the_token_opens_the_endpoint(server):
    for token in (None, TOKEN[:-1], TOKEN + "x", METRICS_TOKEN, "cwt_never-minted"):
        response = server.post(token=token)
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert server.post(headers={"Authorization": f"bearer  {TOKEN}"}).status_code == 200
    assert server.post(headers={"Authorization": b"Bearer \xff\xe9"}).status_code == 401
    assert server.post(token=TOKEN, url="/mcp/").status_code == 200
    assert server.post(url=f"/mcp/{TOKEN}").status_code == 404
    assert server.http.get("/health", headers={"Host": "10.1.2.3"}).text == "ok"


def test_host_and_origin_have_to_be_ours(server):
    def status(**headers):
        return server.post(token=TOKEN, headers=headers).status_code

    assert server.announced["url"] == f"{PUBLIC}/mcp"
    for host in ("cellwright.example.com", "Cellwright.Example.com:443", "localhost:9", "[::1]:9"):
        assert status(Host=host) == 200
    for host in ("example.com", "cellwright.example.com.evil.example", "a@localhost", "[", "::1"):
        assert status(Host=host) == 421
    for origin in (PUBLIC, server.base, "http://localhost:6274"):
        assert status(Origin=origin) == 200
    for origin in ("https://evil.example", "null", "http://localhost:3000", f"{PUBLIC}:444"):
        assert status(Origin=origin) == 403
    asked = {"Origin": "http://localhost:6274", "Access-Control-Request-Method": "POST"}
    allowed = server.http.options("/mcp", headers=asked).headers["access-control-allow-origin"]
    assert allowed == "http://localhost:6274"


def test_a_request_past_the_limit_is_refused_and_one_below_it_is_served(server):
    agent = server.agent(TOKEN)
    agent.finish("open_workspace", workspace="large")
    agent.ok("write_file", workspace="large", path="large.txt", content="x" * 20_000_000)
    response = server.post(token=TOKEN, padding="x" * 32_000_001)
    assert (response.status_code, response.json()["error"]) == (413, "too_large")
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    chunks = (b" " * 1_000_000 for _ in range(33))
    assert server.http.post("/mcp", content=chunks, headers=headers).status_code == 413


def test_calls_are_counted_and_logged(server):
    def count(token):
        response = server.http.get("/metrics", headers={"Authorization": f"Bearer {token}"})
        samples = (s for f in text_string_to_metric_families(response.text) for s in f.samples)
        labels = {"tool": "read_notebook", "status": "refused"}
        return sum(s.value for s in samples if s.name.endswith("_total") and s.labels == labels)

    assert server.http.get("/metrics").status_code == 401
    before = count(METRICS_TOKEN)
    server.agent(TOKEN).refused("not_found", "read_notebook", workspace="absent")
    assert count(TOKEN) == count(METRICS_TOKEN) == before + 1
    entry = server.logged("call")[-1]
    assert (entry["subject"], entry["tool"], entry["error"]) == (
        "local",
        "read_notebook",
        "not_found",
    )


def test_a_public_port_that_claude_never_calls_gets_a_warning(server, own_site):
    assert server.logged("started")
    assert not server.logged("unusual_port")
    with Server(own_site, "--base-url", f"{PUBLIC}:8443", "--auth-token", TOKEN) as other:
        (warning,) = eventually(lambda: other.logged("unusual_port"))
    assert f"{PUBLIC}:8443 has port 8443" in warning["message"]


def test_path_mode_gives_strangers_one_404_and_limits_hold(own_site, tmp_path):
    env = {
        "PYTHONPATH": str(Path(ngrok.__file__).parent),
        "NGROK_AUTHTOKEN": ngrok.AUTHTOKEN,
        "NGROK_STAND_IN_RECORD": str(tmp_path / "tunnel.json"),
        "COLAB_CLI_MCP_AUTH_TOKEN": TOKEN,
    }
    flags = ["--auth", "path", "--tunnel", "ngrok", "--base-url", "mine.ngrok-free.example"]
    with Server(own_site, *flags, "--rate-limit=40", "--max-workspaces=1", env=env) as server:
        assert server.announced["url"] == "https://mine.ngrok-free.example/mcp"
        assert json.loads((tmp_path / "tunnel.json").read_text()) == {
            "address": f"127.0.0.1:{server.port}",
            "domain": "mine.ngrok-free.example",
        }
        paths = ["/", "/mcp", "/mcp/", f"/mcp/{TOKEN}x", f"/mcp/{TOKEN}/x", f"/{TOKEN}", "/metrics"]
        paths += ["/register", "/authorize", "/.well-known/oauth-authorization-server", "/mcp/%ff"]
        paths += [f"/.well-known/oauth-protected-resource/mcp/{TOKEN}", "/files/x"]
        answers = set()
        for path in paths:
            for method in ("GET", "POST", "DELETE", "OPTIONS"):
                response = server.http.request(
                    method, path, headers={"Origin": "https://a.example"}
                )
                del response.headers["date"]
                answers.add((response.status_code, response.text, *response.headers.items()))
        assert [answer[0] for answer in answers] == [404]
        assert server.post(token=TOKEN).status_code == 404

        url = f"{server.url}/{TOKEN}"
        agent = server.agent(url=url, headers={"Host": "mine.ngrok-free.example"})
        agent.finish("open_workspace", workspace="one")
        assert "close_workspace" in agent.refused("budget_exceeded", "open_workspace")
        agent.ok("close_workspace", workspace="one")
        agent.finish("open_workspace", workspace="two")
        agent.refused("budget_exceeded", "open_workspace", workspace="one")

        refusals = [r for _ in range(81) if (r := server.post(url=url)).status_code != 200]
        assert {response.status_code for response in refusals} == {429}
        assert 0 < int(refusals[0].headers["retry-after"]) <= 61
        assert server.http.get("/health").text == "ok"
    assert TOKEN not in server.log_text
    refused = _refusal(own_site, *flags, "--port=0", env={**env, "NGROK_AUTHTOKEN": "a-wrong-one"})
    assert "ERR_NGROK_105" in refused
    assert "a-wrong-one" not in refused


def test_serving_takes_over_from_a_daemon_and_sigterm_loses_nothing(own_site):
    local = own_site.agent()
    name = local.run("kept = 42").meta["workspace"]
    folder, displaced = local.folder(), own_site.daemon_pid
    with Server(own_site, "--auth", "none") as server:
        assert not is_alive(displaced)
        agent = server.agent()
        agent.tools()
        code = "open('began', 'w').close()\n" + until_file("go") + "kept += 1"
        waiting = agent.start("run_code", workspace=name, code=code, wait=50)
        eventually((folder / "began").exists)
        local.leave()
        server.stop()
        assert waiting.result().meta["cellwright"]["status"] == "running"
    assert read_valid(own_site.root / f"notebooks/{name}.ipynb").cells[-1].source == code
    with Server(own_site, "--auth", "none", "--stop-with-stdin") as server:
        (folder / "go").touch()
        assert server.agent().value("kept", workspace=name) == "43"
        server.process.communicate(timeout=60)
        assert server.process.returncode == 0


def test_one_named_identity_has_the_root_and_a_stop_ends_its_waits(own_site):
    local = own_site.agent()
    local.finish("open_workspace", notebook="earlier.ipynb")
    local.ok("close_workspace")
    local.leave()
    configuration = Path(own_site.env["XDG_CONFIG_HOME"], "cellwright/config.toml")
    configuration.parent.mkdir(parents=True)
    configuration.write_text(f'[auth-token]\nana = "{TOKEN}"\n')
    grants = (f"{{capability: {c}, approval: true}}" for c in ("shell.execute", "account.manage"))
    policy = own_site.write("policy.yaml", f"capabilities: [{', '.join(grants)}]")
    with Server(own_site, "--policy", policy) as server:
        agent, here = server.agent(TOKEN), {"workspace": "mine"}
        assert agent.finish("open_workspace", notebook="earlier.ipynb", **here).status == "ok"
        assert "ana's workspace nightly" in own_site.command("token", "nightly").stderr

        asked = agent.call("forget_account", account="absent")
        assert "wait_for_run without `workspace`" in asked
        own_site.command("approve", asked.meta["approval"])
        assert "no account absent" in agent.refused("not_found", "wait_for_run")

        async def listen():
            async with agent.client.listen(tools_list_changed=True) as changes:
                listening.set()
                return [change async for change in changes]

        listening = threading.Event()
        listened = agent.portal.start_task_soon(listen)
        assert listening.wait(60)
        asked = agent.call("run_shell", command="true", **here)
        arguments = {"name": "wait_for_run", "arguments": {"wait": 50, **here}}
        with server.stream("tools/call", TOKEN, **arguments) as waiting:
            agent.ok("list_workspaces")
            server.stop()
            waiting.read()
        assert result_of(waiting)["_meta"]["cellwright"]["approval"] == asked.meta["approval"]
        assert listened.result() == []
        assert server.logged("message") == []


def _refusal(site, *flags, env=None):
    done = site.command("serve", *flags, expect=2, env={**site.env, **(env or {})}, timeout=60)
    return done.stderr


OAUTH = "--auth google --oauth-client-id id --oauth-client-secret a-client-secret"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("", "Set CELLWRIGHT_AUTH_TOKEN"),
        (f"--auth-token {TOKEN} --auth-token hunter2", "at least 16 characters"),
        (f"--auth path --auth-token {TOKEN}#x", "does not fit in a URL"),
        (f"--auth-token a:{TOKEN},b:{TOKEN}", "two names have the same token"),
        (f"--auth-token {TOKEN} --allowed-identity a@example.com", "knows no identities"),
        (f"--auth-token a:{TOKEN} --identity-policy b=strict", "b is not let in"),
        (f"--auth-token a:{TOKEN} --identity-policy a=absent.yaml", "cannot be read"),
        ("--auth none --host 0.0.0.0", "--allow-unauthenticated"),
        ("--auth none --tunnel ngrok", "--allow-unauthenticated"),
        (f"--auth none --base-url {PUBLIC}", "--allow-unauthenticated"),
        ("--auth none --port http", "whole number"),
        (f"--auth-token {TOKEN} --base-url {PUBLIC}/sub", f"give only {PUBLIC}"),
        (OAUTH, "anyone with an account"),
        (f"{OAUTH} --allowed-identity example.com", "or @example.com"),
        (f"{OAUTH} --allowed-identity *@example.com", "or @example.com"),
        (f"{OAUTH} --allowed-identity @example.com --base-url http://example.com", "needs https"),
    ],
)
def test_unsafe_or_mistaken_settings_are_refused_at_start(tmp_path, flags, advice):
    (tmp_path / "project").mkdir()
    said = _refusal(Site(tmp_path / "home", tmp_path / "project"), *flags.split())
    assert advice in said
    assert not [secret for secret in (TOKEN, "hunter2", "a-client-secret") if secret in said]


def test_with_no_command_the_transport_chooses_serve(own_site):
    env = {**own_site.env, "MCP_TRANSPORT": "HTTP", "MCP_AUTH_TOKEN": TOKEN}
    command = [CELLWRIGHT, *own_site.flags, "--port", "0", "--path", "tools/", "--stop-with-stdin"]
    with open(os.devnull) as nothing:
        done = subprocess.run(command, env=env, stdin=nothing, capture_output=True, check=True)
    assert json.loads(done.stdout)["url"].endswith("/tools")


def test_a_large_reply_arrives_whole_and_a_slow_reader_holds_up_nobody(server):
    noise = """import io, os, PIL.Image, IPython.display
PIL.Image.frombytes('RGB', (400, 400), os.urandom(480_000)).save(file := io.BytesIO(), 'PNG')
IPython.display.Image(file.getvalue())"""
    server.agent(TOKEN).finish("open_workspace", workspace="pictures")
    with ExitStack() as unread:
        shown = server.agent(TOKEN).run(noise, workspace="pictures")
        asked = {"workspace": "pictures", "cell": "c1"}
        call = {"name": "read_notebook", "arguments": asked}
        slow = [unread.enter_context(server.stream("tools/call", TOKEN, **call)) for _ in range(5)]
        assert server.agent(TOKEN).ok("read_notebook", **asked).images == shown.images
        for response in slow:
            response.read()
            assert result_of(response)["content"][1]["data"] == shown.images[0].data
