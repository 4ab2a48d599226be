"""The examples in the README and the manual, taken from their pages and run."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.harness import CELLWRIGHT, REPOSITORY, code_cell, notebook_json
from support.manual import blocks, prose, tool_calls

from cellwright.cli.main import _parser

README = REPOSITORY / "README.md"
PAGES = {path: path.read_text() for path in [README, *sorted(REPOSITORY.glob("docs/**/*.md"))]}
# The tutorial has its own project, and its own test.
EXAMPLES = [block for path in PAGES if path.stem != "tutorial" for block in blocks(PAGES[path])]
# These need an account, a cluster, a person or an id from a reply, or go on serving, and the demo,
# backups and moves have their own tests. They are only parsed.
CANNOT_RUN = re.compile(
    r" (login|serve|mcp|demo|backup|restore|relocate|--colab|--runtime|--revoke|--refetch"
    r"|approve \w+|secret \w+ \w+)\b"
)
SYNOPSIS = re.compile(r"\[--")
# These need another machine or a package index. Only their arguments' names are checked.
CANNOT_CALL = re.compile(r"hf://|runtime=|https://|python=|install_packages")


def examples(*languages):
    found = [text for language, text in EXAMPLES if language in languages]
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
    site.write("jobs/monthly.ipynb", notebook_json([code_cell("month = '2026-02'")]))
    agent = site.agent()
    for number in range(4):
        agent.run(f"x = {number}")
    agent.finish("publish_notebook")
    agent.ok("close_workspace")
    agent.finish("open_workspace", workspace="sales")
    agent.run("with open('forecast.csv', 'w') as file: file.write('1')", cell="forecast")
    return agent


def test_the_tool_calls_and_the_commands_that_need_only_this_machine_work(site, project):
    arguments = {tool.name: set(tool.input_schema["properties"]) for tool in project.tools()}
    lines = [line for text in examples("") for line in text.splitlines()]
    uri = ""
    for line in filter(re.compile(r"\w+\(.*\)").fullmatch, lines):
        ((tool, given),) = tool_calls(re.sub(r"artifact://[^\"]+", uri, line))
        assert set(given) <= arguments[tool], line
        if CANNOT_CALL.search(line):
            continue
        if "wait" in arguments[tool]:
            given["wait"] = 0 if tool == "ask_human" else 50
        reply = project.call(tool, **{"workspace": "sales", **given})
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


def leads_somewhere(folder, link):
    name, _, anchor = link.partition("#")
    target = folder / name
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(target.read_text()))
    return anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_every_link_and_path_in_a_page_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
            if not leads_somewhere(page.parent, page.name + link if link[0] == "#" else link):
                broken.append(f"{page.name}: {link}")
        paths = re.findall(
            r"`((?:bench|deploy|tests|src/cellwright|\.ci|\.github)/[\w/.-]*)`", text
        )
        broken += [f"{page.name}: {path}" for path in paths if not (REPOSITORY / path).exists()]
    assert broken == []


def test_every_page_that_another_file_names_exists():
    files = list(REPOSITORY.iterdir())
    for folder in ("src", "tests", "bench", "deploy", "examples", ".ci", ".github"):
        files += [path for path in (REPOSITORY / folder).rglob("*") if path.suffix != ".pyc"]
    named = {
        (str(file.relative_to(REPOSITORY)), link)
        for file in filter(Path.is_file, files)
        for link in re.findall(
            r"(?<![\w/])docs/[\w/-]+\.\w+(?:#[\w-]+)?", file.read_text(errors="replace")
        )
    }
    assert {"CHANGELOG.md", "Dockerfile"} <= {file for file, _ in named}
    assert [(file, link) for file, link in named if not leads_somewhere(REPOSITORY, link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"docs/[\w/-]+\.md", PAGES[README])
    assert {README, *(REPOSITORY / path for path in listed)} == set(PAGES)
