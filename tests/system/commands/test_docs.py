"""The examples in the README and the manual, taken from their pages and run."""

import ast
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.harness import CELLWRIGHT, REPOSITORY, code_cell, notebook_json

from cellwright.cli.main import _parser

PAGES = {
    path: path.read_text() for path in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
}
# These need an account, a cluster or an id from a reply, or go on serving. They are only parsed.
CANNOT_RUN = re.compile(r" (login|serve|mcp|--runtime|--revoke|approve \w+)\b")
SYNOPSIS = re.compile(r"\[--")


def examples(*languages):
    blocks = (re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", PAGES[page]) for page in sorted(PAGES))
    found = [text for page in blocks for language, text in page if language in languages]
    assert found
    return found


def shell_lines():
    for text in examples("sh", "console"):
        for line in text.replace("\\\n", "").splitlines():
            yield line.strip().removeprefix("$ ").removeprefix(".venv/bin/")


def test_every_command_is_understood():
    commands = [re.match(r"(?:\w+=\S+ )*cellwright (.*)", line) for line in shell_lines()]
    for command in filter(None, commands):
        words = shlex.split(SYNOPSIS.split(command[1])[0].partition(" > ")[0], comments=True)
        assert _parser().parse_args(words).handler


@pytest.fixture
def project(site):
    """With what the examples name."""
    site.write("data/sales.csv", "amount\n1\n")
    site.write("report.ipynb", notebook_json([code_cell("open('data/sales.csv').read()")]))
    site.write("jobs/report.ipynb", notebook_json([code_cell("1")]))
    agent = site.agent()
    for number in range(4):
        agent.run(f"x = {number}")
    agent.finish("publish_notebook")
    agent.ok("close_workspace")
    agent.finish("open_workspace", workspace="sales")
    agent.run("with open('forecast.csv', 'w') as file: file.write('1')", cell="forecast")
    return agent


def test_the_tool_calls_and_the_commands_that_need_only_this_machine_work(site, project):
    names = {tool.name for tool in project.tools()}
    lines = [line for text in examples("") for line in text.splitlines()]
    calls = [line for line in lines if line.partition("(")[0] in names and line.endswith(")")]
    uri = ""
    for line in calls:
        call = ast.parse(re.sub(r"artifact://[^\"]+", uri, line), mode="eval").body
        given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if "runtime" in given:
            continue
        wait = 0 if call.func.id == "ask_human" else 50
        reply = project.call(call.func.id, **{"workspace": "sales", "wait": wait, **given})
        assert reply.status in ("ok", "waiting_human"), reply
        uri = uri or "".join(re.findall(r"artifact://\S+", reply.text)[:1])
    assert uri

    digest = re.search(r"sha256:\w{64}", "".join(site.said))[0]
    flags = dict(zip(site.flags[::2], site.flags[1::2], strict=True))
    env = {f"CELLWRIGHT_{flag[2:].upper()}": value for flag, value in flags.items()}
    env |= {"BUNDLE_DIGEST": digest, "BROWSER": "true"}
    env["PATH"] = f"{Path(CELLWRIGHT).parent}:{site.env['PATH']}"
    ours = [line for line in shell_lines() if re.match(r"cellwright |echo '.*\.yaml$", line)]
    script = [line for line in ours if not (CANNOT_RUN.search(line) or SYNOPSIS.search(line))]
    assert len(script) > 10
    done = subprocess.run(
        ["bash", "-exc", "\n".join(script).replace("/path/to/your/project", ".")],
        cwd=site.root,
        env=site.env | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_policies_and_settings_are_accepted(site, tmp_path):
    for text in examples("yaml"):
        policy = site.write("policy.yaml", re.sub(r'HASH|"\.\.\."', "a" * 64, text))
        site.command("list", "--policy", policy)
    site.env["XDG_CONFIG_HOME"] = str(tmp_path)
    (tmp_path / "cellwright").mkdir()
    for text in examples("toml"):
        (tmp_path / "cellwright/config.toml").write_text(text)
        site.command("list")


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_listed():
    broken = []
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    readme = PAGES[REPOSITORY / "README.md"]
    listed = {REPOSITORY / path for path in ["README.md", *re.findall(r"docs/[\w/-]+\.md", readme)]}
    assert listed == set(PAGES)
