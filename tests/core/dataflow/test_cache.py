"""Slow cells are run once, and what they made comes back whole."""

import json

import pytest
from support.dataflow import SLOW, cached, fill, refresh, rewrite
from support.harness import close, eventually

TRAINING = (
    SLOW
    + """
import random
from dataclasses import dataclass
import matplotlib.pyplot as plt
@dataclass
class Result:
    score: float
    def better(self): return self.score + BONUS
model.fit(X, X[:, 0] * random.random() * np.random.rand())
part, result, twice = X[:3], Result(2.0), lambda n: 2 * n + BONUS
history = [1]; same = history
with open('model.txt', 'w') as file: file.write(open('seed.txt').read() * 2)
del scrap
figure, axes = plt.subplots(); plt.show()
print('trained')
"""
)
USE = """
same.append(2); X[0, 0] = 99; BONUS = 10
print('=>', model.predict([[2.0]]), history, part[0], result.better(), twice(1), file.closed,
      open('model.txt').read(), random.random(), np.random.rand(), 'scrap' in dir())
"""
PREPARE = """
import random, numpy as np
from sklearn.linear_model import LinearRegression
random.seed(1); np.random.seed(1)
X, model, scrap, BONUS = np.arange(8.0).reshape(8, 1), LinearRegression(), 0, 1
"""


def entries(site):
    return sorted(path for path in (site.home / "cache").glob("*") if not path.suffix)


@pytest.mark.quick
def test_a_hit_brings_back_outputs_variables_random_state_and_files(site, agent):
    site.write("seed.txt", "a")
    agent.finish("open_workspace", workspace="first")
    first = fill(agent, prepare=PREPARE, train=TRAINING, use=USE)
    result = first.text.partition("=>")[2].splitlines()[0]
    assert "[1, 2] [99.] 12.0 12 True aa" in result
    agent.ok("remove_file", path="model.txt")
    again = refresh(agent, restart=True)
    assert (cached(again), len(again.images)) == (["train"], 1)
    assert "trained" in again
    assert "From the cache" in again
    assert result in again
    assert "REPRODUCIBLE" in agent.finish("publish_notebook", wait=50)


def test_a_cell_that_formats_its_stack_as_torch_does_comes_back_in_a_new_kernel(agent):
    agent.run(f"import traceback\n{SLOW}traceback.format_stack();", cell="seed")
    assert cached(refresh(agent, restart=True)) == ["seed"]


def test_a_cell_runs_if_its_entry_finds_no_room_to_load(agent):
    source = """
import errno
def load(): raise OSError(errno.ENOSPC, 'No space left on device')
class Spilled:
    def __reduce__(self): return load, ()
"""
    agent.finish("open_workspace")
    fill(agent, spilled=source, slow=f"{SLOW}value = Spilled()\nprint('ran')")
    reply = refresh(agent, restart=True)
    assert (cached(reply), "No space left" in reply, "ran" in reply) == ([], True, True)


def test_what_the_key_is_made_of(own_site):
    agent = own_site.agent()
    agent.finish("open_workspace", workspace="one")
    agent.ok("write_file", path="data.txt", content="1")
    slow = SLOW + "print('is', n * int(open('data.txt').read()))"
    fill(agent, n="n = 2\nother = 0", slow=slow)
    rewrite(agent, "n", "n = 3\nother = 0")
    assert (cached(reply := refresh(agent)), "is 3" in reply) == ([], True)
    rewrite(agent, "n", "n = 2\nother = 1")
    assert (cached(reply := refresh(agent)), "is 2" in reply) == (["slow"], True)
    assert cached(refresh(agent, cells=["slow"], cache=False)) == []
    agent.ok("write_file", path="data.txt", content="4")
    assert (cached(reply := refresh(agent)), "is 8" in reply) == ([], True)
    close(agent)

    def hits(*flags):
        other = own_site.agent(*flags)
        other.finish("open_workspace")
        other.ok("write_file", path="data.txt", content="4")
        reply = fill(other, n="n = 2", slow=slow)
        close(other)
        return cached(reply)

    assert hits() == ["slow"]
    assert hits("--policy", str(own_site.write("p.yaml", "network_profile: FULL_NETWORK"))) == []
    assert hits("--cache-size", "0") == []
    assert "500MB" in own_site.command("--cache-size", "lots", "list", expect=2).stderr

    freed = json.loads(own_site.command("gc", "--cache", "--json").stdout)
    assert (freed["cache_bytes"] > 0, entries(own_site)) == (True, [])


def test_a_hit_keeps_to_the_objects_of_modules_and_generators(agent):
    agent.finish("open_workspace")
    agent.ok("write_file", path="tools.py", content="TABLE = {}\ndef size(): return len(TABLE)")
    agent.ok("write_file", path="late.py", content="N = 1")
    sources = {
        "imports": "import random, numpy as np\nfrom tools import TABLE, size\n"
        "rng, pick, draw = np.random.default_rng(0), random.choice, np.random.rand\n"
        "def make():\n    import late\n    def typed(n: int): return late.N\n    return typed",
        "draws": "first = rng.random()",
        "edits": "TABLE[0] = 1",
        "makes": "typed = make()\nn = typed(0)",
    }
    use = "random.seed(1); np.random.seed(1)\n"
    use += "print('=>', pick(range(999)), draw(), rng.random(), size(), typed.__annotations__, n)"
    assert "it changes the state of tools" in fill(agent, tags=["cache"], **sources)
    result = agent.run(use, cell="use").text.partition("=>")[2].splitlines()[0]
    again = refresh(agent, restart=True)
    assert (cached(again), result in again) == (["imports", "draws", "makes"], True)
    agent.ok("write_file", path="late.py", content="N = 2")
    assert f"{result[:-1]}2" in refresh(agent, restart=True)


def test_an_equal_class_is_not_the_same_class(agent):
    agent.finish("open_workspace")
    box, ask = "class Box: pass", "print('is', isinstance(one, Box))"
    assert "is True" in fill(agent, tags=["cache"], box=box, one="one = Box()", ask=ask)
    agent.edit({"op": "insert", "cell": "again", "source": box, "before": "ask"})
    assert "is False" in refresh(agent)
    assert agent.edit({"op": "delete", "cell": "again"}).meta["stale"] == ["ask"]
    assert "is True" in refresh(agent)


UNFIT = {
    "start = time.time()": "the clock",
    "import random; x = random.random()": "unseeded randomness",
    "x = np.random.default_rng().normal()": "unseeded randomness",
    "x = draw()": "unseeded randomness",
    "!true": "a subprocess",
    "import socket; socket.socket().connect_ex(('127.0.0.1', 9))": "the network",
    "x = (n for n in range(3))": "cannot be stored",
    "x = nested['inner']": "x shares objects with nested",
    "x = bytes(300_000_000)": "too large",
}


def test_what_cannot_be_repeated_faithfully_is_not_cached_and_says_why(site, agent):
    agent.finish("open_workspace")
    agent.run("import numpy as np\nnested = {'inner': []}\ndef draw(): return np.random.rand()")
    for code, reason in UNFIT.items():
        reply = agent.run(SLOW + code, cell="slow")
        assert "Not cached, as" in reply, code
        assert reason in reply
    assert "Not cached" not in agent.run("import time; time.time()", cell="slow")
    assert cached(refresh(agent, cells=["slow"])) == []
    agent.edit({"op": "update", "cell": "slow", "tags": ["cache"]})
    assert [cached(refresh(agent, cells=["slow"])) for _ in range(2)] == [[], ["slow"]]


def test_an_entry_that_is_damaged_or_unfaithful_means_running_the_cell(own_site):
    agent = own_site.agent("--cache-size", "3MB")
    agent.finish("open_workspace")
    fill(agent, tags=["cache"], cell="x = [7] * 1000\nprint('ran')")
    for suffix in ("", ".outputs"):
        (entry,) = eventually(
            lambda: [e for e in entries(own_site) if e.with_suffix(".outputs").exists()]
        )
        assert cached(refresh(agent, cells=["cell"])) == ["cell"]
        path = entry.with_suffix(suffix)
        path.write_bytes(path.read_bytes()[:-9] + b"0" * 9)
        reply = refresh(agent, cells=["cell"])
        assert (reply.ran, cached(reply), "damaged" in reply) == (["cell"], [], True)
        assert agent.value("sum(x)") == "7000"

    lossy = "class Lossy:\n    def __getstate__(self): return {}\nx = Lossy(); x.kept = 1"
    fill(agent, tags=["cache"], cell=lossy)
    assert "x did not come back as it was" in refresh(agent, cells=["cell"])
    assert agent.value("x.kept") == "1"

    for number in range(5):
        fill(agent, tags=["cache"], cell=f"x = bytes([{number}]) * 1_000_000")
    assert cached(refresh(agent, cells=["cell"])) == ["cell"]
    assert sum(entry.stat().st_size for entry in entries(own_site)) < 3_000_000


def test_a_hit_is_no_expensive_run(own_site):
    agent = own_site.agent_under("execution: {max_training_runs: 1, expensive_after: 0.5s}")
    agent.finish("open_workspace")
    slow_to_load = "class Model:\n    def __setstate__(self, state): time.sleep(1); self.n = 1\n"
    fill(agent, train=f"{SLOW}{slow_to_load}model = Model(); model.n = 1")
    assert cached(refresh(agent, cells=["train"])) == ["train"]
    assert agent.finish("run_cells", cells=["train"], cache=False).status == "waiting_human"


@pytest.mark.parametrize("loss", ["death", "expiry"])
@pytest.mark.thorough_on("expiry")
def test_work_comes_back_without_running_again(site, loss):
    site.write("in.txt", loss)
    agent = site.agent_under("workspace_ttl: 4s" if loss == "expiry" else "extends: personal")
    agent.finish("open_workspace", workspace="work", inputs=["in.txt"])
    slow = SLOW + "open('out.txt', 'w').write(model := open('in.txt').read())"
    fill(agent, slow=slow, use="print(model, open('out.txt').read())")
    if loss == "death":
        assert agent.finish("run_code", code="import os; os._exit(1)", scratch=True).status != "ok"
    else:
        eventually(lambda: agent.ok("list_workspaces").meta["workspaces"][0]["status"] == "EXPIRED")
        agent.finish("open_workspace", workspace="work")
    reply = refresh(agent)
    assert (cached(reply), f"{loss} {loss}" in reply) == (["slow"], True)


@pytest.mark.thorough
def test_work_outlives_a_colab_machine_and_says_what_a_move_costs(own_colab_site, colab):
    site, agent = own_colab_site, own_colab_site.agent()
    agent.finish("open_workspace", workspace="work")
    slow = SLOW + "import numpy\nweights = numpy.arange(200_000.0)\nnumpy.save('w.npy', weights)"
    fill(agent, train=slow, use="print('sum', (weights + numpy.load('w.npy')).sum())")
    moved = agent.finish("open_workspace", workspace="work", runtime="colab:T4")
    # Whether it can depends on the emulator's versions of Python and numpy.
    is_hit = cached(refresh(agent)) == ["train"]
    assert ("takes train from the cache" in moved) == is_hit
    rewrite(agent, "train", slow + "\n# Trained on Colab.")
    refresh(agent)
    eventually(lambda: len(list((site.home / "cache").glob("*.outputs"))) == (2 if is_hit else 3))

    colab.reclaim(colab.machines[0])
    eventually(lambda: "no machine now" in agent.ok("workspace_status"))
    assert colab.created == 1
    reply = refresh(agent)
    assert (cached(reply), "sum 39999800000.0" in reply) == (["train"], True), reply
    close(agent)
