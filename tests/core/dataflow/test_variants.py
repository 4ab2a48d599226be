"""run_variants gives each variant the numbers of a clean run, and disturbs nothing."""

import json
import os
import subprocess
import sys

import pytest
from support.dataflow import SLOW, cached, fill, refresh, rewrite
from support.harness import eventually, until_file
from support.publishing import published
from support.sandboxes import UNWATCHED

# These tell a variant's kernel from the workspace's own.
IN_A_VARIANT = "'clean-room' in __import__('os').getcwd()"
NOT_NEEDED = f"assert not {IN_A_VARIANT}, 'it ran'\nimport time; time.sleep(0.1)\n"


def vary(agent, variants, metrics=("score",), **arguments):
    return agent.finish("run_variants", variants=variants, metrics=list(metrics), **arguments)


def column(reply, name="score"):
    return [row["metrics"].get(name) for row in reply.meta["variants"]]


def statuses(reply):
    return [row["status"] for row in reply.meta["variants"]]


def in_plain_python(cells, values, folder):
    """The score of a run from top to bottom. The first cell sets the parameters."""
    first, *rest = cells.values()
    given = [f"{name} = {value!r}" for name, value in values.items()]
    program = "\n".join([first, *given, *rest, "import json; print(json.dumps(score))"])
    folder.mkdir()
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.quick
def test_a_table_of_variants_and_then_the_best_from_the_cache(site, agent):
    site.write("rows.txt", "1 2 3")
    site.write("notes/first.txt", "looked at, and then read")
    agent.finish("open_workspace")
    fill(
        agent,
        settings="divisor = 1\nname = 'rows.txt'",
        prepare="import glob, os, uuid\ntoken = uuid.uuid4().hex\n"
        "os.environ['DIGITS'] = '4'\n"
        "unstorable = (character for character in token)\n"
        "texts = [open(path).read() for path in glob.glob('notes/*') if os.path.getsize(path)]",
        load="rows = [int(word) for word in open(name).read().split()]",
        unneeded=f"{NOT_NEEDED}other = divisor * 2",
        fit=f"{SLOW}rows.append(6)\nscore = sum(rows) / divisor\nprint('fitted', divisor)",
        save="open('score.txt', 'w').write(str(score)); "
        "size = len(rows) if os.environ['DIGITS'] else 0",
        plot=f"{NOT_NEEDED}print(score)",
    )
    revision = agent.ok("read_notebook").meta["revision"]
    reply = vary(
        agent, [{"divisor": 2}, {"divisor": 0}, {"divisor": 4}], ["score", "size", "token"]
    )
    assert (reply.status, statuses(reply)) == ("ok", ["ok", "error", "ok"]), reply
    assert (column(reply), column(reply, "size")) == ([6, None, 3], [4, None, 4])
    first, _, last = column(reply, "token")
    assert first == last
    assert reply.meta["variants"][0].keys() == {"parameters", "metrics", "status", "seconds"}
    assert "# | divisor | score | size | token | time\n1 | 2 | 6 | 4 | " in reply
    assert "2 | 0 | fit line 3: ZeroDivisionError: division by zero" in reply
    assert "variant 3: divisor=4, score=3.0" in (
        shown := agent.ok("read_notebook", run=reply.meta["run"])
    )
    assert "fitted 4" in shown

    assert (reply.meta["stale"], reply.meta["revision"]) == ([], revision)
    assert (site.root / "score.txt").read_text() == "12.0"
    assert agent.value("score, divisor") == "12.0 1"
    assert not list(site.home.glob(f"workspaces/{reply.meta['workspace']}-*/variants"))

    rewrite(agent, "settings", "divisor = 4\nname = 'rows.txt'")
    assert cached(refresh(agent)) == ["fit"]
    assert agent.value("score") == "3.0"


# In each, leaving out or sharing the wrong cell gives another number.
TRAPS = {
    "random state": {
        "seed": "import random, time\nrandom.seed(1)",
        "shared": f"{SLOW}first = random.random()",
        "draws": "time.sleep(0.1)\nunused = [random.random() for _ in range(n)]",
        "score": "score = first + random.random()",
    },
    "a change only for other values": {
        "rows": f"{SLOW}rows = [1, 2]\nalias = {{'rows': rows}}",
        "define": "def grow(holder, by):\n    holder['rows'].extend(range(by))",
        "grow": "time.sleep(0.1)\ngrow(alias, n)",
        "score": "score = len(rows)",
    },
    "files": {
        "folder": "import os, time\nos.makedirs('out', exist_ok=True); time.sleep(0.1)",
        "write": f"{SLOW}for i in range(4): open(f'out/{{i}}.txt', 'w').write(str(i * i))",
        "append": "time.sleep(0.1)\nif n: open(f'out/{n}.txt', 'a').write('1')",
        "score": "score = int(open(f'out/{n}.txt').read())",
    },
    "a file that only other values read": {
        "write": "import os, time; time.sleep(0.1)\nopen('bonus', 'w').close()",
        "score": "score = n + (n > 0 and os.path.exists('bonus'))",
    },
    "a metric that is changed later": {
        "start": "import time\nscore = [n]",
        "define": "def finish():\n    global score\n    score = [*score, 9]",
        "more": "time.sleep(0.1)\nif n > 1: score.append(7)",
        "last": "time.sleep(0.1)\nif n > 2: finish()",
    },
    "settings and what cannot be stored": {
        "setting": f"{SLOW}import decimal\ndecimal.getcontext().prec = 3",
        "stream": f"{SLOW}numbers = (i for i in range(1, 9))",
        "score": "score = [str(decimal.Decimal(next(numbers)) / 7) for _ in range(n + 1)]",
    },
    "settings of which only some can be set again": {
        "setting": f"{SLOW}import os\nos.environ['ONE'] = '1'\n"
        "for k in ['TWO']: os.environ[k] = '2'",
        "score": "score = [n, os.getenv('ONE'), os.getenv('TWO')]",
    },
    "a path that a shared cell has made absolute": {
        "path": f"{SLOW}import pathlib\nnote = pathlib.Path('note').resolve()"
        "\nnote.write_text('abc')",
        "score": "score = n + (len(note.read_text()) if note.exists() else 0)",
    },
}
IN_CI = ("random state", "a change only for other values")


@pytest.mark.parametrize(
    ("trap", "has_run"),
    [
        pytest.param(trap, ran, marks=[] if ran and trap in IN_CI else [pytest.mark.thorough])
        for trap in TRAPS
        for ran in (True, False)
    ],
)
def test_each_metric_is_that_of_a_clean_run(agent, tmp_path, trap, has_run):
    cells = {"settings": "n = 0", **TRAPS[trap]}
    agent.finish("open_workspace")
    agent.edit(*({"op": "insert", "cell": name, "source": code} for name, code in cells.items()))
    if has_run:
        refresh(agent)
    variants = [{"n": 3}, {"n": 2}]
    reply = vary(agent, variants)
    unhurried = {name: code.replace("sleep(1.05)", "sleep(0)") for name, code in cells.items()}
    expected = [in_plain_python(unhurried, one, tmp_path / str(one["n"])) for one in variants]
    assert column(reply) == expected, reply


def test_mistakes_are_refused_and_a_budget_counts_each_variant(site):
    agent = site.agent_under("execution: {max_training_runs: 3}")
    agent.finish("open_workspace")
    fill(agent, settings="depth = 1", fit="score = depth * 2")

    def refusal(code, variants, metric="score", **more):
        return agent.refused(code, "run_variants", variants=variants, metrics=[metric], **more)

    assert "Did you mean depth?" in refusal("invalid_input", [{"depht": 2}])
    assert "Did you mean score?" in refusal("invalid_input", [{"depth": 2}], "scores")
    assert "not a variable" in refusal("invalid_input", [{"depth": 2}], "score + 1")
    assert "NaN" in refusal("invalid_input", '[{"depth": [1e999]}]')
    refusal("runtime_unavailable", [{"depth": 2}], runtime="nowhere")
    four = [{"depth": depth} for depth in range(4)]
    assert "4 variants would take 4, with 3 left" in refusal("budget_exceeded", four)
    assert column(vary(agent, [{"depth": "'); 1/0 #\n"}, {}])) == ["'); 1/0 #\n" * 2, 2]
    assert "with 1 left" in refusal("budget_exceeded", four[:2])


def test_large_metrics_leave_the_reply_within_its_limit(agent):
    agent.finish("open_workspace")
    fill(agent, settings="n = 0", fit="score, grid = n * 2, [['x' * 150] * 100] * 100")
    reply = agent.finish("run_variants", variants=[{"n": 4}], metrics=["score", "grid"])
    (row,) = reply.meta["variants"]
    assert (row["parameters"], row["metrics"], row["left_out"]) == ({"n": 4}, {"score": 8}, 1)


def test_an_interrupt_keeps_the_rows_that_are_done(site, agent):
    agent.finish("open_workspace")
    fill(agent, settings="pause = 0", fit="import time; time.sleep(pause)\nscore = pause + 1")
    variants = [{"pause": 0}, {"pause": 600}]
    run = agent.call("run_variants", variants=variants, metrics=["score"], wait=0).meta["run"]
    eventually(lambda: "1 of 2 variants done" in agent.call("wait_for_run", run=run, wait=0.2))
    assert agent.value("1 + 1") == "2"
    stopped = agent.finish("control_kernel", action="interrupt")
    assert (stopped.status, statuses(stopped)) == ("interrupted", ["ok", "interrupted"])
    assert column(stopped) == [1, None]


@pytest.mark.thorough
def test_absolute_paths_are_for_reading_what_the_notebook_does_not_write(site, agent):
    site.write("rate.txt", "7")
    site.write(".env", "PASSWORD=hunter2-hunter2")
    agent.finish("open_workspace")
    fill(
        agent,
        settings="source, target = 'rate.txt', 'made.txt'",
        write=f"top = {str(site.root)!r}\nopen(target, 'w').write(source)",
        read="score = open(f'{top}/{source}').read()",
    )
    absolute = {"target": str(site.root / "rate.txt")}
    reply = vary(agent, [{}, {"source": "made.txt"}, absolute, {"source": ".env"}])
    assert column(reply) == ["7", None, None, None], reply
    errors = [row.get("error") for row in reply.meta["variants"]]
    assert all("Name them by relative paths" in error for error in errors[1:3]), reply
    assert "PermissionError" in errors[3]
    assert (site.root / "rate.txt").read_text() == "7"


@pytest.mark.thorough
def test_a_private_workspace_gives_its_inputs_as_they_came(site, agent):
    site.write("count.txt", "1")
    agent.finish("open_workspace", inputs=["count.txt"])
    agent.ok("write_file", path="steps.py", content="def step(n): return 10 * n")
    fill(
        agent,
        settings="n = 1",
        grow="import os, steps\nopen('log.txt', 'a').write('x')",
        score="score = [int(open('count.txt').read()) + steps.step(n), os.path.getsize('log.txt')]",
    )
    assert column(vary(agent, [{"n": 2}, {"n": 3}])) == [[21, 1], [31, 1]]
    assert "xx" not in agent.ok("read_file", path="log.txt")


@pytest.mark.thorough
def test_the_shared_beginning_fails_once_and_a_variant_may_hang_or_die(site, agent):
    agent.finish("open_workspace")
    fit = "import os, time\nif how == 'die': os._exit(3)\nif how == 'hang': time.sleep(600)\n"
    fill(
        agent,
        settings="how, name = 'well', 'numpy'",
        load="import uuid\nassert name == 'numpy', uuid.uuid4().hex\nimport numpy as np",
        fit=f"{fit}if how != 'unset': score = [np.float32(0.5), np.arange(2), float('nan'), name]",
    )
    variants = [{"how": how} for how in ("well", "die", "hang", "unset")]
    reply = vary(agent, [*variants, *({"how": how, "name": "x"} for how in "ab")], timeout=20)
    assert statuses(reply) == ["ok", "kernel_died", "timed_out", "error", "error", "error"], reply
    assert column(reply)[0] == [0.5, [0, 1], "nan", "numpy"]
    assert "No cell set score" in reply
    assert reply.meta["variants"][4]["error"] == reply.meta["variants"][5]["error"]


@pytest.mark.thorough
def test_the_report_says_how_many_were_tried(site, agent):
    agent.finish("open_workspace")
    fill(agent, settings="n, unused = 1, 0", fit="score = 1 / n\nprint(score)")
    assert "No metric depends on unused." in vary(agent, [{"n": 0}, {"n": 2, "unused": 1}])
    report = site.root / published(agent).meta["bundle"]["report"]
    assert "2 variants of this notebook were tried" in report.read_text()


@pytest.mark.thorough
def test_the_beginning_comes_from_the_cache_or_else_the_reply_says_what_it_means(agent):
    agent.finish("open_workspace")
    fill(
        agent,
        settings="n = 1",
        draw="import random\nluck = random.random()",
        fit="score = luck * n",
    )
    assert "draw gave other values than in the notebook" in vary(agent, [{"n": 1}, {"n": 2}])

    agent.edit({"op": "update", "cell": "draw", "tags": ["cache"]})
    refresh(agent, cells=["draw", "fit"])
    reply, luck = vary(agent, [{"n": 1}, {"n": 2}]), float(agent.value("luck"))
    assert (column(reply), "other values" in reply) == ([luck, 2 * luck], False), reply

    fill(
        agent, settings="n = 1", lazy=f"{SLOW}some = (i for i in [2])", fit="score = next(some) * n"
    )
    assert "lazy ran again for each variant, as its values cannot" in vary(agent, [{}, {"n": 2}])


@pytest.mark.thorough
@pytest.mark.skipif(os.cpu_count() < 2, reason="variants run one after another")
def test_a_variant_that_lacks_memory_beside_another_runs_again_alone(site, agent):
    agent.finish("open_workspace")
    freed = site.root / "freed"
    wait = until_file(freed).replace("while ", "while n == 2 and ")
    wait += until_file(site.root / "both").replace("while ", "while n == 1 and ")
    fit = f"if n == 1 and not os.path.exists({str(freed)!r}): raise MemoryError\nscore = n"
    fill(agent, settings="n = 0", fit=wait + fit)
    run = agent.call("run_variants", variants=[{"n": 1}, {"n": 2}], metrics=["score"], wait=0)

    def shows(text):
        return lambda: text in agent.call("wait_for_run", run=run.meta["run"], wait=0.1)

    eventually(shows("2 running"))
    site.write("both", "")
    eventually(shows("0 of 2 variants done, 1 running"))
    freed.touch()
    assert column(agent.finish("wait_for_run", run=run.meta["run"])) == [1, 2]


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["Landlock as a user", UNWATCHED])
def test_other_sandboxes_give_the_files_and_keep_the_project(site_on, kind):
    site = site_on(kind)
    for name in ("a", "b"):
        site.write(f"data/{name}.txt", name)
    agent = site.agent()
    agent.finish("open_workspace", in_place=True)
    fill(
        agent,
        settings="name = 'a'",
        shared="import os, uuid\ntoken, size = uuid.uuid4().hex, os.path.getsize('data/a.txt')",
        fit="open('log', 'a').write(open(f'data/{name}.txt').read())\nscore = open('log').read()",
    )
    reply = vary(agent, [{"name": "b"}, {"name": "a"}], ["score", "token"])
    assert (column(reply), len(set(column(reply, "token")))) == (["b", "a"], 1), reply
    assert (site.root / "log").read_text() == "a"


@pytest.mark.thorough
def test_publishing_goes_on_beside_variants_and_closing_ends_them(site, agent):
    agent.finish("open_workspace")
    fill(agent, settings="pause = 0", fit="import time; time.sleep(pause)\nscore = pause")
    asked = {"variants": [{"pause": 600}] * 3, "metrics": ["score"]}
    started = agent.call("run_variants", wait=0, **asked)
    assert "Variants are running" in agent.refused("invalid_input", "run_variants", **asked)
    published(agent)
    assert agent.finish("close_workspace").status == "ok"
    ended = agent.finish("wait_for_run", run=started.meta["run"])
    assert (ended.status, set(statuses(ended))) == ("interrupted", {"interrupted"}), ended
    assert not list(site.home.glob(f"workspaces/{started.meta['workspace']}-*/variants"))
