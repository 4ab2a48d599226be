"""Random notebooks, random things done to them, and a clean run to compare with."""

import functools
import re
from contextlib import contextmanager
from string import Template

import nbformat
from hypothesis import strategies as st
from nbclient import NotebookClient

# It stays first, and gives every name a value, so that most notebooks run to their end.
FIRST = """
import random
import numpy as np
import pandas as pd
def show(*values): print("=>", repr(values))
random.seed(0); np.random.seed(0); rng = np.random.default_rng(0)
n1, n2, l1, l2, d1, d2 = 1, 2, [1], [2], {"k": [0]}, {"k": [5]}
a1, a2 = np.arange(4), np.ones(4, int)
t1, t2 = pd.DataFrame({"c": [1, 2]}), pd.DataFrame({"c": [3]})
def f(): return n1
class Box:
    count = 0
    def __init__(self, held): self.held = held
    def grow(self): self.held.append(n2)
o1, o2, it = Box([7]), Box([8]), iter(range(1000))
for path in ("1.txt", "2.txt"):
    with open(path, "w") as file: file.write("0")
"""
EVERYTHING = """
show(n1, n2, l1, l2, d1, d2, a1.tolist(), a2.tolist())
show(t1.to_dict())
show(t2.to_dict())
show(f(), o1.held, o2.held, o1.count, next(it), open("1.txt").read(), open("2.txt").read())
show(random.random(), np.random.rand(), rng.random())
"""
CLEAR = "for name in ('i', 'last'): globals().pop(name, None)"
# $x and $y are 1 or 2, and $v is a small number.
_KINDS = {
    "numbers": [
        "n$x = $v",
        "n$x += n$y",
        "if n$x > 2:\n    n$y = $v",
        "for n$x in range(n$y % 3):\n    pass",
        "for i in range(n$x % 4):\n    last = i\n    n$y = last",
        "del n$x\nn$x = $v",
        "%time n$x = n$y + $v",
        "show(n$x)",
    ],
    "lists": [
        "l$x = [$v]",
        "l$x = l$y",
        "l$x = l$y + [n$y]",
        "l$x.append($v)",
        "l$x += [$v]",
        "l$x.sort()",
        "l$x.append($v)\nl$x = [0]",
        "show(l$x)",
    ],
    "dicts": [
        "d$x = {'k': l$y}",
        "d$x = dict(d$y)",
        "d$x['k'] = l$y",
        "d$x['k'].append($v)",
        "l$x = d$y['k']",
        "show(d$x)",
    ],
    "functions": [
        "def f(): return n$x + $v",
        "f = lambda: len(l$x)",
        "def f():\n    l$x.append($v)\n    return 0",
        "def f():\n    global n$x\n    n$x = $v\n    return 1",
        "def f(seen=[]):\n    seen.append(1)\n    return len(seen)",
        "n$x = $v",
        "l$x = [$v]",
        "n$x = f()",
        "show(f())",
        "show(f())",
    ],
    "classes": [
        "class Box:\n    count = $v\n    def __init__(self, held): self.held = held\n"
        "    def grow(self): self.held.append(n$x)",
        "o$x = Box(l$y)",
        "o$x = o$y",
        "o$x.grow()",
        "n$x = $v",
        "Box.count += 1",
        "show(o$x.held, o$x.count, isinstance(o$x, Box))",
    ],
    "numpy": [
        "a$x = np.arange(4) * n$y",
        "a$x = a$y[::-1]",
        "a$x[$v % 4] += 1",
        "np.add(a$x, $v, out=a$x)",
        "show(a$x.tolist())",
    ],
    "pandas": [
        "t$x = pd.DataFrame({'c': a$y})",
        "t$x = t$y",
        "t$x = t$y[['c']]",
        "t$x['v$v'] = n$y",
        "t$x.iloc[0, 0] += 1",
        "t$x.sort_values('c', ascending=False, inplace=True)",
        "t$x.describe()\nshow(t$x.head().to_dict())",
    ],
    "files": [
        "with open('$x.txt', 'w') as file: file.write(str(n$y))",
        "with open('$x.txt', 'a') as file: file.write('$v')",
        "with open('$x.txt') as file: n$y = len(file.read())",
        "show(open('$x.txt').read())",
    ],
    "chance": [
        "random.seed($v)",
        "np.random.seed(n$x % 100)",
        "n$x = random.randrange(9)",
        "np.random.shuffle(a$x)",
        "rng = np.random.default_rng($v)",
        "n$x = int(rng.integers(9))",
        "n$x = next(it)",
        "show(random.random(), np.random.rand())",
    ],
}
_WORDS = ["edit", "edit", "insert", "move", "delete", "run", "run", "scratch", "refresh"] * 7


def _history(chance):
    """The cells that a notebook begins with, and what is then done. Few kinds mean more clashes."""
    kinds = chance.sample(list(_KINDS), chance.randint(1, 2))
    templates = [template for kind in kinds for template in _KINDS[kind]]

    def code():
        holes = {"x": chance.choice("112"), "y": chance.choice("12"), "v": chance.randrange(6)}
        return Template(chance.choice(templates)).substitute(holes)

    def step():
        return (
            chance.choice([*_WORDS, "restart"]),
            chance.randrange(99),
            chance.randrange(99),
            code(),
        )

    cells = [code() for _ in range(chance.randint(5, 8))]
    return cells, [step() for _ in range(chance.randint(3, 6))]


def histories():
    """Evenly drawn: Hypothesis's own choices repeat themselves, and then few cells meet."""
    return st.randoms(use_true_random=True).map(_history)


def shown(text):
    return re.findall(r"=> .*", text)


@contextmanager
def clean_runs(folder):
    """nbclient, on one stock kernel. The first cell sets all that the others use."""
    client = NotebookClient(nbformat.v4.new_notebook(), allow_errors=True)

    @functools.cache
    def run(sources):
        """Each cell's lines, up to the first cell that fails."""
        cells = [nbformat.v4.new_code_cell(source) for source in (CLEAR, *sources)]
        client.nb.cells, lines = cells, []
        for index, cell in enumerate(cells):
            outputs = client.execute_cell(cell, index).outputs
            if any(output.output_type == "error" for output in outputs):
                break
            lines.append(shown("".join(output.get("text", "") for output in outputs)))
        return lines[1:]

    client.reset_execution_trackers()
    with client.setup_kernel(cwd=folder):
        yield run
