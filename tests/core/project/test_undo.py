"""Every change to the project can be taken back."""

import os
import random
import resource
import shlex
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest
from support.harness import eventually, until_file
from support.projects import allow, changed, tree
from support.sandboxes import UNWATCHED

NAMES = ("a", "b", "c.txt", "d", "d/a", "d/e", "d/e/f", "g", "g/h", "twin", "link", "new é")
# In every cell, as undo stops a kernel that has one of its files open.
IMPORTS = """import ctypes, mmap, os, shutil
from contextlib import suppress
libc = ctypes.CDLL(None)"""
PYTHON = (
    "open({0}, 'w').write({text})",
    "open({0}, 'a').write({text})",
    "open({0}, 'r+').write({text})",
    "os.truncate({0}, 2)",
    "os.remove({0})",
    "os.replace({0}, {1})",
    "os.makedirs({0})",
    "os.symlink({1}, {0})",
    "os.link({0}, {1})",
    "os.chmod({0}, {mode})",
    "os.utime({0}, (1, 1))",
    "shutil.rmtree({0})",
    "shutil.copy2({0}, {1})",
    "f = open({0}, 'r+b'); mmap.mmap(f.fileno(), 0)[:1] = b'M'; f.close()",
    "f = open({0}, 'a'); f.truncate(1); f.close()",
    "libc.close(libc.creat({0}.encode(), 0o600))",
    "libc.rename({0}.encode(), {1}.encode())",
    "libc.renameat2(-100, {0}.encode(), -100, {1}.encode(), 2)",
    "libc.unlink({0}.encode())",
    "f = libc.open({0}.encode(), os.O_WRONLY); libc.write(f, b'C', 1); libc.close(f)",
)
SHELL = (
    *("echo {text} > {0}", "echo {text} >> {0}", "rm -rf {0}", "mv -f {0} {1}", "cp -a {0} {1}"),
    *("sed -i s/./X/ {0}", "ln -sfn {1} {0}", "chmod -R {mode:o} {0}", "mkdir -p {0}", "touch {0}"),
)


def prepare_machine(site):
    for name in ("a", "b", "c.txt", "d/a", "d/e/f", "g/h"):
        site.write(name, f"the person's {name}\n")
    (site.root / "b").chmod(0o755)
    (site.root / "d/e").chmod(0o750)
    (site.root / "link").symlink_to("d")
    os.link(site.root / "a", site.root / "twin")


def random_call(chance, has_hard_links):
    def steps(templates, quote):
        for _ in range(chance.randint(1, 8)):
            template = chance.choice([t for t in templates if has_hard_links or "os.link" not in t])
            mode = chance.choice([0o700, 0o755, 0o555, 0o500])
            text = quote("x" * chance.randint(0, 20))
            yield template.format(*map(quote, chance.sample(NAMES, 2)), text=text, mode=mode)

    if chance.random() < 0.4:
        return "run_shell", {"command": "\n".join([*steps(SHELL, shlex.quote), "true"])}
    tries = (f"with suppress(OSError, ValueError): {step}" for step in steps(PYTHON, repr))
    return "run_code", {"code": "\n".join([IMPORTS, *tries]), "scratch": True}


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock as a user", UNWATCHED])
@pytest.mark.thorough_on(UNWATCHED, "Landlock as a user")
def test_random_changes_are_undone_byte_for_byte(site_on, kind):
    site = site_on(kind)
    prepare_machine(site)
    if kind == UNWATCHED:
        (site.root / "twin").unlink()
    agent = site.agent()
    first, undone = int(os.environ.get("SEED", "0")), 0
    for seed in range(first, first + int(os.environ.get("UNDO_ROUNDS", "12"))):
        chance, history = random.Random(f"{kind} {seed}"), []
        for _ in range(3):
            (tool, arguments), before = random_call(chance, kind != UNWATCHED), tree(site.root)
            reply = agent.finish(tool, **arguments)
            assert reply.status == "ok", reply
            if changed(reply):
                history.append((reply.meta["run"], before, arguments))
            else:
                assert tree(site.root) == before, (seed, arguments)
        for run, before, arguments in reversed(history):
            after, reply = tree(site.root), agent.finish("undo_run", run=run)
            assert (reply.status, tree(site.root)) == ("ok", before), (seed, arguments, reply)
            undone += 1
            if chance.random() < 0.3:
                redone = agent.finish("undo_run", run=reply.meta["run"])
                assert (redone.status, tree(site.root)) == ("ok", after), (seed, arguments, redone)
                agent.ok("undo_run", run=redone.meta["run"])
    assert undone > 12


@pytest.mark.parametrize(
    "commands",
    [["cp -p a b; mv b a"], ["rm a", "echo new > twin; rm twin"], [": <> a; mv a b"]],
    ids=["replaced by its copy", "its twin changed and removed", "opened and moved"],
)
def test_a_hard_link_comes_back(site, agent, commands):
    os.link(site.write("a", "old"), site.root / "twin")
    before = tree(site.root)
    for command in commands:
        assert changed(agent.finish("run_shell", command=command))
    for _ in commands:
        agent.finish("undo_run")
    assert tree(site.root) == before


@pytest.mark.parametrize("kind", ["bubblewrap", UNWATCHED])
@pytest.mark.thorough_on(UNWATCHED)
def test_a_folder_that_becomes_a_link_to_itself_is_told_and_undone(site_on, kind):
    site = site_on(kind)
    site.write("data/a.csv", "1")
    agent, before = site.agent(), tree(site.root)
    reply = agent.run("import os, shutil; shutil.rmtree('data'); os.symlink('data', 'data')")
    assert changed(reply) == {"data": "modified", "data/a.csv": "deleted"}
    agent.finish("undo_run")
    assert tree(site.root) == before


@pytest.mark.quick
def test_undo_is_for_tools_commands_and_closed_workspaces_and_spares_newer_work(site, agent):
    site.write("clean.py", "old")
    written = agent.ok("write_file", path="out/report.md", content="new")
    agent.ok("edit_file", path="clean.py", old="old", new="new")
    agent.ok("run_shell", command="true")
    assert "changed no file" in agent.refused("not_found", "undo_run", run="r3")
    assert changed(agent.ok("undo_run")) == {"clean.py": "modified"}
    agent.ok("remove_file", path="clean.py")
    site.write("out/report.md", "the person's edit")
    refusal = agent.refused("stale_revision", "undo_run", run=written.meta["run"])
    assert "out/report.md changed after r1" in refusal
    assert (site.root / "out/report.md").read_text() == "the person's edit"
    agent.ok("close_workspace")
    assert "created clean.py" in site.command("undo").stdout
    assert (site.root / "clean.py").read_text() == "old"
    assert "a person undid" in agent.ok("workspace_status")
    assert (
        "changed after r1" in site.command("undo", "r1", "--workspace", "work-1", expect=2).stderr
    )
    reader = site.agent_under("{in_place: true, capabilities: [file.read]}")
    reader.refused("denied", "undo_run", workspace="work-1")


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_is_undone_with_its_journal(site, agent, journal):
    def rows():
        with closing(sqlite3.connect(site.root / "shop.db")) as shop:
            return [x for (x,) in shop.execute("select x from t")]

    with closing(sqlite3.connect(site.root / "shop.db")) as shop:
        shop.executescript(
            f"pragma journal_mode={journal}; create table t(x); insert into t values(1)"
        )
    agent.run("import sqlite3\nshop = sqlite3.connect('shop.db')")
    connected = agent.run("shop.execute('select * from t').fetchall()")
    assert changed(connected) == {}
    runs = [agent.run(f"shop.execute('insert into t values ({x})'); shop.commit()") for x in (2, 3)]
    assert [changed(run) for run in runs] == [{"shop.db": "modified"}] * 2
    agent.run("shop.execute('select * from t').fetchall()")
    assert "had shop.db open, so it was stopped" in agent.ok("undo_run")
    with closing(sqlite3.connect(site.root / "shop.db")):
        assert "Another program has shop.db open" in agent.call("undo_run", run=runs[0].meta["run"])
    agent.ok("undo_run", run=runs[0].meta["run"])
    assert rows() == [1]


def test_the_limit_takes_our_own_versions_first_and_guards_large_files(own_site):
    site = own_site
    site.write("model.bin", b"o" * 40_000)
    site.write("log.txt", b"l" * 200_000)
    with closing(sqlite3.connect(site.root / "big.db")) as big:
        big.executescript("create table t(x); insert into t values (zeroblob(200000))")
    agent = site.agent("--undo-size", "100KB")
    runs = [agent.run(f"open('model.bin', 'w').write('{n}' * 40_000)") for n in range(6)]
    kept = [path.read_bytes()[:1] for path in (site.home / "versions").iterdir()]
    assert sorted(kept) == [b"4", b"o"]
    agent.ok("undo_run")
    assert "past undo-size" in agent.refused("not_found", "undo_run", run=runs[4].meta["run"])

    agent.ok("run_shell", command="echo more >> log.txt && mv log.txt moved.txt")
    agent.ok("undo_run")
    assert (site.root / "log.txt").read_bytes() == b"l" * 200_000
    agent.run("import sqlite3\nbig = sqlite3.connect('big.db')")
    query = "big.execute('select length(x) from t').fetchall()"
    assert "[(200000,)]" in agent.run(query)
    assert "readonly" in agent.call("run_code", code="big.execute('delete from t')")
    assert "log.txt is too large for undo" in agent.call("run_shell", command="rm log.txt")
    assert agent.call("remove_file", path="log.txt").status == "waiting_human"
    allow(site, "log.txt")
    assert changed(agent.ok("run_shell", command="rm log.txt")) == {"log.txt": "deleted"}

    for number in range(4):
        site.write(f"raw/{number}", b"r" * 40_000)
    assert "all that undo can keep" in agent.call("run_shell", command="rm -r raw")
    agent.ok("undo_run")
    assert len(list((site.root / "raw").iterdir())) == 4


def watcher_of(agent):
    return psutil.Process(agent.host_pid()).parent().parent().parent()


def test_no_file_changes_without_its_old_bytes_being_safe(own_site):
    site = own_site
    for name in "abc":
        site.write(name, name * 200_000)
    before, agent = tree(site.root), site.agent()

    full = watcher_of(agent)
    full.rlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    refused = agent.call("run_code", code="open('a', 'w')")
    assert "a is unchanged, as its old version could not be kept" in refused

    signal_file = site.home / "workspaces" / os.listdir(site.home / "workspaces")[0] / "tmp/go"
    agent.call("run_code", code=f"{until_file(signal_file)}open('a', 'w')", wait=0)
    full.send_signal(signal.SIGKILL)
    signal_file.touch()
    assert "its file watcher ended" in agent.finish("wait_for_run")
    assert tree(site.root) == before

    signal_file.unlink()
    code = (
        f"open('a', 'w'); print('begun')\n{until_file(signal_file)}os.remove('b'); open('c', 'w')"
    )
    run = agent.call("run_code", code=code, wait=0).meta["run"]
    agent.wait_to_see("begun")
    site.kill_daemon()
    signal_file.touch()
    eventually(lambda: not (site.root / "c").read_bytes())
    agent.finish("wait_for_run", run=run)
    site.command("undo")
    assert tree(site.root) == before


def test_what_a_thread_changes_after_its_cell_is_told_and_undone(site, agent):
    site.write("late.txt", "old")
    go = agent.value("__import__('os').environ['TMPDIR']") + "/go"
    wait = f"while not os.path.exists({go!r}): time.sleep(0.02)"
    code = f"import os, threading, time\ndef late():\n    {wait}\n    open('late.txt', 'w').close()"
    run = agent.run(f"{code}\nthreading.Thread(target=late).start()").meta["run"]
    open(go, "w").close()
    eventually(lambda: not (site.root / "late.txt").read_text())
    assert f"After {run}, what it had started modified late.txt." in agent.run("1")
    agent.ok("undo_run")
    assert (site.root / "late.txt").read_text() == "old"


def test_undo_outlasts_a_workspace_that_has_expired(own_site):
    notes = own_site.write("notes.txt", "the person's")
    agent = own_site.agent_under("workspace_ttl: 2s")
    agent.run("open('notes.txt', 'w').close()")
    eventually(lambda: "EXPIRED" in agent.ok("list_workspaces"))
    assert "modified notes.txt" in own_site.command("undo").stdout
    assert notes.read_text() == "the person's"


@pytest.mark.quick
def test_each_undo_goes_one_step_further_back(site, agent):
    files = [site.write(name, "old") for name in ("a.txt", "b.txt")]
    for file in files:
        agent.ok("write_file", path=file.name, content="new")
    agent.ok("undo_run")
    agent.ok("undo_run")
    assert [file.read_text() for file in files] == ["old", "old"]
    assert "left to undo" in agent.refused("not_found", "undo_run")


def test_a_run_that_a_new_daemon_follows_to_its_end_can_be_undone(own_site):
    own_site.write("data.txt", "original")
    agent = own_site.agent()
    agent.run("1")
    code = f"open('data.txt', 'w').write('spoiled')\n{until_file('go')}"
    run = agent.call("run_code", code=code, scratch=True, wait=0).meta["run"]
    eventually(lambda: (own_site.root / "data.txt").read_text() == "spoiled")
    own_site.kill_daemon()
    # As if it had died between closing the run's journal and storing it.
    for link in own_site.home.glob("workspaces/*/changes/current*"):
        journal, rules = os.readlink(link).split()
        link.unlink()
        link.symlink_to(f"{journal}0 {rules}")
    eventually(lambda: agent.call("workspace_status").status == "ok")
    own_site.write("go", "")
    assert agent.finish("wait_for_run", run=run).status == "interrupted"
    agent.ok("undo_run", run=run)
    assert (own_site.root / "data.txt").read_text() == "original"
