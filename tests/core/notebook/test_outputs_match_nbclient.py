"""nbclient is the oracle for what a notebook's outputs should be."""

import nbclient
import nbformat
import pytest
from support.harness import code_cell, notebook_json

from cellwright.notebook.outputs import joined

pytestmark = pytest.mark.quick

SOURCES = [
    "import sys\nfrom IPython.display import *\nprint('one'); print('two'); 3",
    "print('gone'); clear_output(); print('stays')",
    "print('kept, as nothing follows'); clear_output(wait=True)",
    "for n in range(3): clear_output(wait=True); display(n)",
    "handle = display('first', display_id=True); display('second', display_id='named');",
    "handle.update('updated from a later cell')",
    "display('both change', display_id='named');",
    "h = display('old', display_id=True); clear_output(); print('after'); h.update('nowhere')",
    "print('out', flush=True); print('err', file=sys.stderr, flush=True); HTML('<b>x</b>')",
    "display({'application/json': {'a': [1, 2]}}, raw=True, metadata={'mine': 1})",
    "print('before'); raise ValueError('expected')",
    "",
    "print('naïve 日本語 🙂', end='')",
]


def comparable(notebook):
    return [
        (cell.execution_count, [{**o, "traceback": None} for o in joined(map(dict, cell.outputs))])
        for cell in notebook.cells
    ]


def test_outputs_equal_those_of_nbclient(site, agent):
    tags = {"tags": ["raises-exception"]}
    cells = [code_cell(source, f"s{n}", metadata=tags) for n, source in enumerate(SOURCES)]
    path = site.write("rules.ipynb", notebook_json(cells))
    expected = nbclient.execute(nbformat.read(path, as_version=4), kernel_name="python3")
    agent.ok("open_workspace", notebook="rules.ipynb")
    agent.ok("run_cells")
    assert comparable(agent.saved()) == comparable(expected)
