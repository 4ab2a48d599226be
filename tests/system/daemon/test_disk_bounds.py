"""What is superseded leaves the home, within the bounds of docs/reference/disk-use.md."""

import sqlite3
from contextlib import closing, suppress

import pytest
from support.harness import code_cell, eventually, notebook_json, read_valid

from cellwright.store.blobs import holding_blobs

MB = 10**6
# A new image each time, of that many pixels, each of which takes a byte.
IMAGE = """import os, IPython, PIL.Image
IPython.display.Image(PIL.Image.frombytes('L', ({0}, {0}), os.urandom({0} ** 2))._repr_png_())"""
GONE = "no longer kept"


def size_of(top):
    total = 0
    for path in top, *top.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def blobs_after_gc(site):
    """None go while the .ipynb is being written, so wait for the right number."""
    site.command("gc")
    return len(list((site.home / "blobs").iterdir()))


def stored(site, query):
    with closing(sqlite3.connect(site.home / "store.db", isolation_level=None)) as sql:
        return sql.execute(query).fetchall()


def test_superseded_outputs_go_unless_a_backup_is_reading_them(own_site):
    site = own_site
    site.write("odd.ipynb", notebook_json([code_cell("", "kept", metadata={"loss": float("nan")})]))
    agent = site.agent()
    agent.finish("open_workspace", notebook="odd.ipynb")
    agent.run("from IPython.display import HTML\nHTML('a' * 20_000 + ' current')", cell="kept")
    flood = agent.run("for _ in range(15): print('x' * 10**6)", scratch=True).meta["run"]
    again = {"code": IMAGE.format(800), "cell": "plot"}
    with holding_blobs(site.home):
        runs = [agent.run(**again, request_id=f"try-{n}").meta["run"] for n in range(25)]
        assert blobs_after_gc(site) == 26

    # The cell's own, ten in its history, and 10 MB of others at 0.85 MB each.
    eventually(lambda: blobs_after_gc(site) == 1 + 1 + 10 + 11)
    assert size_of(site.home / "store.db") < 12 * MB
    assert size_of(site.home / "store.db-wal") < 9 * MB
    assert "current" in agent.ok("read_notebook", cell="kept")
    assert agent.ok("read_notebook", run=runs[-20]).images
    assert GONE in agent.ok("read_notebook", run=runs[0])
    assert GONE in agent.ok("read_notebook", run=flood)
    assert agent.run(**again, request_id="try-24").meta["run"] == runs[-1]
    assert GONE in agent.refused("invalid_input", "run_code", **again, request_id="try-0")


@pytest.mark.thorough
@pytest.mark.timeout(1200)
def test_2500_reruns_of_a_plot_stay_bounded_with_no_command(own_site):
    site = own_site
    agent = site.agent()
    agent.finish("open_workspace", in_place=False)
    agent.run("open('early.txt', 'w').write('1')", cell="early")
    agent.run("1", cell="early")
    agent.run("x = 5", cell="once")
    for _ in range(2500):
        agent.run(IMAGE.format(224), cell="plot")

    (plots,) = site.home.glob("workspaces/*/plots")
    eventually(lambda: len(list(plots.iterdir())) == 100, 400)
    eventually(lambda: size_of(site.home) < 30 * MB, 400)
    # The latest, and the three that made a file and two present results.
    eventually(lambda: stored(site, "SELECT count(*) FROM runs") == [(1003,)], 400)
    assert GONE in agent.refused("not_found", "wait_for_run", run="r20")
    uri = agent.finish("export_artifact", path="early.txt").meta["artifacts"][0]["uri"]
    assert "written by early" in site.command("artifacts", "trace", uri).stdout
    assert agent.saved().cells[-1].outputs[0].data["image/png"]


@pytest.mark.thorough
def test_logs_are_cut_while_their_writers_have_them_open(own_site):
    agent = own_site.agent()
    noisy = "import os\nfor _ in range(12): os.write(2, b'x' * 10**6)"
    agent.run(noisy)
    (kernel_log,) = own_site.home.glob("workspaces/*/kernel-start.log")
    for log in kernel_log, own_site.home / "daemon.log":
        with log.open("ab") as file:
            file.write(b"." * 12 * MB + b"the end")
        own_site.command("gc")
        assert size_of(log) < MB
        assert size_of(log.with_suffix(".log.1")) == 5 * MB
        assert b"the end" in log.with_suffix(".log.1").read_bytes()
    agent.run("os.write(2, b'more')")
    assert size_of(kernel_log) < MB


@pytest.mark.thorough
def test_after_90_days_the_log_keeps_its_latest_and_each_cells_first_version(own_site):
    site = own_site
    site.write("old.ipynb", notebook_json([code_cell("'as loaded'", "a")]))
    agent = site.agent()
    agent.finish("open_workspace", notebook="old.ipynb")
    for number in range(600):
        agent.run(f"{number}", cell="a")
    stored(site, "INSERT INTO spending VALUES ('p', 'w', 'm', 5, 1), ('p', 'w', 'm', 6, 2)")
    counts = "SELECT type = 'cell.updated', count(*) FROM events GROUP BY 1"
    before = stored(site, counts)
    site.command("gc")
    assert stored(site, counts) == before

    stored(site, "UPDATE events SET time = time - 91 * 24 * 3600")
    site.command("gc")
    assert stored(site, counts) == [(0, 1000), (1, 101)]
    assert stored(site, "SELECT minute, amount FROM spending WHERE payer = 'p'") == [(1439, 3)]
    assert stored(site, "SELECT 1 FROM events WHERE instr(data, 'as loaded')")
    assert "599" in agent.ok("read_notebook", cell="a", history=True)


@pytest.mark.thorough
def test_a_notebooks_history_has_a_size_and_keeps_each_cells_latest_result(own_site):
    agent = own_site.agent()
    large = "import os, IPython\nIPython.display.HTML(os.urandom(12 * 10**6).hex())"
    agent.run("'the first result'", cell="small")
    agent.run("2", cell="small")
    for _ in range(8):
        agent.run(large, cell="large")
    for _ in range(10):
        agent.run("1", scratch=True)
    # The present one, the latest replaced one, and four of 24 MB in 100 MB.
    eventually(lambda: blobs_after_gc(own_site) == 6)
    assert "the first result" in agent.ok("read_notebook", cell="small", history=True)


@pytest.mark.thorough
def test_an_expired_run_of_the_command_leaves_its_outputs_to_the_file(own_site):
    site = own_site
    path = site.write("nightly.ipynb", notebook_json([code_cell(IMAGE.format(300), "a")]))
    site.command("--policy", site.write("policy.yaml", "workspace_ttl: 2s\n"), "run", path)
    states = "SELECT name FROM workspaces WHERE json_extract(body, '$.status') = 'EXPIRED'"
    ((name,),) = eventually(lambda: stored(site, states))
    site.command("shutdown")
    assert blobs_after_gc(site) == 0

    agent = site.agent()
    agent.finish("open_workspace", workspace=name)
    assert agent.ok("read_notebook", cell="a").images
    agent.run("1")
    agent.ok("close_workspace")
    assert read_valid(path).cells[0].outputs[0].data["image/png"]
