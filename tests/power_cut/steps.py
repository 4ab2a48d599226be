"""A day's work. Each step does something, and yields what its reply has promised.

A promise has the project's files that must be there, and a check through a new daemon. No later
step takes back what `files` promises.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from support.harness import read_valid
from support.policies import set_secret

LARGE = "from IPython.display import HTML\nprint('said', 6 * 7)\nHTML('a' * 20_000 + ' the end')"
# The user's only copies. Whatever destroys one must leave a way to undo that.
ORIGINALS = {f"user/{name}/file.txt": f"the user's {name}\n" for name in ("a", "b", "c", "d", "e")}
EXPORTED_OVER = "user/e/file.txt"
INPUTS = {"large.txt": "1234567\n" * 10_000} | {f"many/{n}.txt": f"{n}\n" for n in range(20)}


@dataclass
class Promise:
    """What has to hold after a cut."""

    name: str
    check: Callable = lambda site, agent: None
    files: dict = field(default_factory=dict)


def _ok(agent, tool, workspace="main", **arguments):
    reply = agent.finish(tool, workspace=workspace, **arguments)
    assert reply.status == "ok", reply
    return reply


def _shows(text, tool, workspace="main", **arguments):
    def check(site, agent):
        assert text in _ok(agent, tool, workspace, **arguments)

    return check


def _registered(text, uri):
    def check(site, agent):
        site.command("artifacts", "get", uri, "got.txt", "--force")
        assert (site.root / "got.txt").read_text() == text

    return check


def _all(*checks):
    return lambda site, agent: [check(site, agent) for check in checks]


def everyday(site, agent):
    _ok(agent, "open_workspace")
    agent.run(LARGE, workspace="main", cell="large")
    shown = (_shows(text, "read_notebook", cell="large") for text in ("said 42", "the end"))
    yield Promise("a cell's outputs", _all(*shown))
    _ok(agent, "write_file", path="new/deep/note.txt", content="a note")
    yield Promise("write_file", files={"new/deep/note.txt": "a note"})
    agent.run("open('user/a/file.txt', 'w').write('overwritten')", workspace="main", scratch=True)
    yield Promise("a cell that overwrites")


def the_rest(site, agent):
    agent.edit({"op": "insert", "source": "'only typed'"}, workspace="main")
    yield Promise("an edit", _shows("only typed", "read_notebook"))
    _ok(agent, "edit_file", path="user/b/file.txt", old="user's", new="agent's")
    yield Promise("edit_file", files={"user/b/file.txt": "the agent's b\n"})
    _ok(agent, "run_shell", command="rm user/c/file.txt; echo new > user/c/new.txt; echo done")
    yield Promise("a command that removes")
    _ok(agent, "run_shell", command="rm -r user/d")
    _ok(agent, "undo_run")
    yield Promise("undo", files={"user/d/file.txt": ORIGINALS["user/d/file.txt"]})
    yield from _secrets(site)
    yield from _private_work(site, agent)
    uri = site.command("artifacts", "add", "many/7.txt").stdout.strip()
    yield Promise("an added artifact", _registered("7\n", uri))
    _ok(agent, "close_workspace")

    def is_saved(site, agent):
        cells = read_valid(site.root / "notebooks/main.ipynb").cells
        assert "the end" in str(cells[0].outputs)
        assert cells[-1].source == "'only typed'"

    yield Promise("the closed notebook", is_saved)


def _secrets(site):
    def listed(wanted):
        def check(site, agent):
            assert ("DB_PASSWORD" in site.command("secret", "list").stdout) == wanted

        return check

    set_secret(site, "DB_PASSWORD", "correct-horse-battery")
    yield Promise("a secret", listed(True))
    site.command("secret", "remove", "DB_PASSWORD")
    yield Promise("a secret's removal", listed(False))


def _private_work(site, agent):
    _ok(agent, "open_workspace", "own", inputs=["large.txt", "many"])
    imported = (
        check
        for path in ("large.txt", "many/0.txt", "many/19.txt")
        for check in (
            _in_own_folder(path, INPUTS[path]),
            _registered(INPUTS[path], f"artifact://own/latest/{path}"),
        )
    )
    yield Promise("imports", _all(*imported))
    _ok(agent, "write_file", "own", path="draft/a.txt", content="a draft")
    yield Promise("a private file", _shows("a draft", "read_file", "own", path="draft/a.txt"))
    code = (
        "import os\nos.makedirs('out', exist_ok=True)\nfor n in range(20):\n"
        "    open(f'out/{n}.txt', 'w').write('made from ' + open(f'many/{n}.txt').read())"
    )
    agent.run(code, workspace="own")
    reply = _ok(agent, "export_artifact", "own", path="out/3.txt", save_to=EXPORTED_OVER)
    made = _registered("made from 3\n", reply.meta["artifacts"][0]["uri"])
    yield Promise("an export", made, {EXPORTED_OVER: "made from 3\n"})
    reply = _ok(agent, "export_artifact", "own", path="out", save_to="results/all")
    made = _registered("made from 0\n", reply.meta["artifacts"][0]["uri"])
    saved = {f"results/all/{n}.txt": f"made from {n}\n" for n in range(20)}
    yield Promise("the export of a folder", made, saved)
    bundle = _ok(agent, "publish_notebook", "own", outputs=["out"], wait=50).meta["bundle"]["path"]
    texts = {f"{bundle}/outputs/out/{n}.txt": f"made from {n}\n" for n in range(20)}
    yield Promise(
        "a bundle", _registered("made from 9\n", "artifact://own/latest/out/9.txt"), texts
    )


def _in_own_folder(path, text):
    def check(site, agent):
        folder = _ok(agent, "workspace_status", "own").meta["folder"]
        assert Path(folder, path).read_text() == text

    return check


def check_bundles(root):
    for bundle in root.glob("bundles/[!.]*"):
        command = ["sha256sum", "--quiet", "-c", "SHA256SUMS"]
        assert subprocess.run(command, cwd=bundle, check=False).returncode == 0, bundle
