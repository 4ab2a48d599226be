"""`cellwright serve` as other implementations see it: the official suite, TypeScript and curl."""

import base64
import io
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support.emulator.programs import mcp_javascript
from support.harness import Site, read_valid
from support.serving import TOKEN, Server

NODE = ["node", "--import", Path(__file__).with_name("older_node.mjs").as_uri()]

# The checks that each scenario has to pass, so that one which skips its work does not count.
BOTH = {
    "resources-list": 2,
    "prompts-list": 2,
    "dns-rebinding-protection": 2,
}
SCENARIOS = {
    "2025-11-25": {
        **BOTH,
        "tools-list": 3,
        "server-initialize": 2,
        "ping": 2,
        "logging-set-level": 2,
        # These two stop at once on a server without sessions, which the protocol allows.
        # The TypeScript client's job has two streams open at a time.
        "server-session-lifecycle": 0,
        "server-sse-multiple-streams": 0,
    },
    "2026-07-28": {
        **BOTH,
        "tools-list": 4,
        "server-stateless": 23,
        "server-sse-multiple-streams": 1,
        "caching": 8,
        "http-header-validation": 14,
        "sep-2164-resource-not-found": 4,
    },
}
# These ask for a tool, prompt or resource that only the suite's own server has. Some take
# "Unknown tool" for a pass, so no outcome of theirs is counted.
SCENARIOS_WITH_FIXTURES = re.compile(
    "tools-call-|prompts-get-|resources-(read|templates-read|subscribe|unsubscribe)|completion-"
    "|elicitation-|input-required-|tasks-|json-schema-|server-sse-polling|http-custom-header-"
)
CHECKS_WITH_FIXTURES = {
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-server-no-log-without-loglevel",
    "sep-2575-server-honors-notification-filter",
    "sep-2575-server-sends-prompts-list-changed-on-subscription",
    "sep-2575-server-sends-tools-list-changed-on-subscription",
}
NO_SESSION_WARNING = "server-sse-multiple-streams-session"


def serving(auth, top):
    (top / "project").mkdir()
    site = Site(top / "home", top / "project")
    with Server(site, "--auth", auth, "--auth-token", TOKEN) as server:
        yield server
        site.command("shutdown")
        server.process.communicate(timeout=60)


@pytest.fixture(scope="module")
def by_path(tmp_path_factory):
    """The suite can be given an address, but no header."""
    yield from serving("path", tmp_path_factory.mktemp("path"))


@pytest.fixture(scope="module")
def by_bearer(tmp_path_factory):
    yield from serving("token", tmp_path_factory.mktemp("token"))


def run_suite(url, revision, results):
    """The checks of each scenario. The exit status is no use, as those with fixtures fail."""
    suite = mcp_javascript() / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    arguments = ["server", "--url", url, "--requirements", revision, "--output-dir", results]
    done = subprocess.run([*NODE, suite, *arguments], capture_output=True, text=True)
    assert "=== SUMMARY ===" in done.stdout, done.stdout + done.stderr
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", file.parent.name)[1]: json.loads(
            file.read_text()
        )
        for file in results.glob("*/checks.json")
    }


@pytest.mark.parametrize("revision", SCENARIOS)
def test_the_official_scenarios_that_need_no_fixtures_pass(by_path, revision, tmp_path):
    passed, objections = {}, []
    for scenario, checks in run_suite(f"{by_path.url}/{TOKEN}", revision, tmp_path).items():
        if not SCENARIOS_WITH_FIXTURES.match(scenario):
            counted = [check for check in checks if check["id"] not in CHECKS_WITH_FIXTURES]
            passed[scenario] = sum(check["status"] == "SUCCESS" for check in counted)
            objections += [check for check in counted if check["status"] in ("FAILURE", "WARNING")]
    assert [check for check in objections if check["id"] != NO_SESSION_WARNING] == []
    assert passed == SCENARIOS[revision]


@pytest.mark.parametrize(("major", "revision"), [("1", "2025-11-25"), ("2", "2026-07-28")])
def test_the_typescript_client_does_a_job_across_connections(by_bearer, major, revision):
    by_bearer.site.write("sales.csv", "region,amount\nnorth,30\nsouth,12\n")
    done = subprocess.run(
        [*NODE, "--input-type=module", "-", by_bearer.url, major],
        input=Path(__file__).with_name("typescript_client.mjs").read_text(),
        env={"TOKEN": TOKEN, "PATH": os.environ["PATH"]},
        cwd=mcp_javascript(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert (seen["refusal"], seen["revision"]) == (401, revision)
    assert "run_code" in seen["tools"]
    assert "Σ 42" in seen["total"]["content"][0]["text"]
    assert seen["failure"]["isError"]
    assert "IndexError" in seen["failure"]["content"][0]["text"]
    picture = base64.b64decode(seen["picture"]["content"][1]["data"])
    assert Image.open(io.BytesIO(picture)).size == (30, 12)
    assert seen["streamed"]["_meta"]["cellwright"]["status"] == "ok"
    saved = read_valid(by_bearer.site.root / f"notebooks/typescript-{major}.ipynb")
    assert [cell["id"] for cell in seen["snapshot"]["cells"]] == [cell.id for cell in saved.cells]
    assert saved.cells[1].outputs[0].text == "Σ 42\n"


def curl(server, message, *headers):
    """The status, and the last message of the answer."""
    headers = (
        f"Authorization: Bearer {TOKEN}",
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        *headers,
    )
    command = ["curl", "--disable", "--silent", "--show-error", "--noproxy", "*", server.url]
    command += [word for header in headers for word in ("--header", header)]
    command += ["--data", json.dumps({"jsonrpc": "2.0", **message})]
    command += ["--write-out", "\n%{http_code}"]
    body, _, status = subprocess.check_output(command, text=True).rpartition("\n")
    answers = re.findall(r"^(?:data: )?(\{.*)", body, re.MULTILINE)
    return int(status), json.loads(answers[-1]) if answers else None


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_curl_initializes_and_runs_a_cell_in_an_older_revision(by_bearer, revision):
    client = {"name": "curl", "version": "1"}
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": client}
    status, answer = curl(by_bearer, {"id": 1, "method": "initialize", "params": hello})
    assert (status, answer["result"]["protocolVersion"]) == (200, revision)
    # Clients send this header from that revision on.
    headers = [f"MCP-Protocol-Version: {revision}"] if revision >= "2025-06-18" else []
    assert curl(by_bearer, {"method": "notifications/initialized"}, *headers)[0] == 202

    def call(tool, **arguments):
        params = {"name": tool, "arguments": {"workspace": "curl", "wait": 50, **arguments}}
        _, answer = curl(by_bearer, {"id": 2, "method": "tools/call", "params": params}, *headers)
        assert not answer["result"]["isError"], answer
        return answer["result"]["content"][0]["text"]

    call("open_workspace")
    assert revision[::-1] in call("run_code", code=f"print({revision!r}[::-1])")
