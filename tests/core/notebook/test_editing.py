import pytest

pytestmark = pytest.mark.quick


def insert(source, **fields):
    return {"op": "insert", "source": source, **fields}


@pytest.fixture
def abc(agent):
    agent.ok("open_workspace")
    agent.edit(*(insert(f"{name} = 1", cell=name) for name in "abc"))
    return agent


@pytest.fixture(scope="module")
def shared_abc(shared_agent):
    """For the tests that change nothing."""
    shared_agent.edit(*(insert(f"{name} = 1", cell=name) for name in "abc"))
    return shared_agent


def test_cells_go_where_they_are_told(abc):
    assert abc.cell_ids() == ["a", "b", "c"]
    abc.edit(
        insert("# Title", kind="markdown", before="a"),
        {"op": "move", "cell": "a", "after": "b"},
        {"op": "update", "cell": "c", "old": "1", "new": "2"},
        {"op": "delete", "cell": "b"},
    )
    cells = [(cell.id, cell.cell_type, cell.source) for cell in abc.saved().cells]
    assert cells == [("c1", "markdown", "# Title"), ("a", "code", "a = 1"), ("c", "code", "c = 2")]


@pytest.mark.parametrize(
    ("code", "edit"),
    [
        ("not_found", insert("x", after="nowhere")),
        ("not_found", {"op": "delete", "cell": "nowhere"}),
        ("invalid_input", insert("x", cell="a")),
        ("invalid_input", insert("x", cell="no spaces")),
        ("invalid_input", insert("x", before="a", after="b")),
        ("invalid_input", {"op": "update", "cell": "a", "old": "absent", "new": ""}),
        ("invalid_input", {"op": "update", "cell": "a", "old": " ", "new": ""}),
        ("invalid_input", {"op": "move", "cell": "a"}),
        ("invalid_input", {"op": "delete", "cell": "a", "source": "x"}),
    ],
)
def test_edits_are_all_or_nothing(shared_abc, code, edit):
    reply = shared_abc.refused(code, "edit_cells", edits=[{"op": "delete", "cell": "c"}, edit])
    assert "Edit 2" in reply
    assert reply.meta["revision"] == 1
    assert shared_abc.cell_ids() == ["a", "b", "c"]


def test_run_code_does_not_turn_prose_into_code(abc):
    abc.edit(insert("Some words", kind="markdown", cell="words"))
    assert "not code" in abc.refused("invalid_input", "run_code", code="1", cell="words")


def test_the_revision_moves_for_source_and_order_only(abc):
    assert abc.ok("run_cells").meta["revision"] == 1
    assert abc.run("a = 1", cell="a").meta["revision"] == 1
    assert abc.edit({"op": "update", "cell": "a", "type": "INPUT"}).meta["revision"] == 1
    assert abc.edit({"op": "move", "cell": "c", "before": "a"}).meta["revision"] == 2
    assert abc.run("a = 2", cell="a").meta["revision"] == 3
    assert "a v2 INPUT" in abc.ok("read_notebook")
    assert "a = 2" in abc.refused("stale_revision", "run_cells", cells=["a"], expected_revision=2)
    abc.ok("run_cells", cells=["a"], expected_revision=3)


def test_a_cell_edited_while_it_runs_ends_up_stale(abc):
    abc.call("run_code", code="input()", cell="slow")
    abc.edit({"op": "update", "cell": "slow", "source": "2"})
    assert abc.ok("control_kernel", action="input", text="").meta["stale"] == ["slow"]


def test_a_cell_that_another_client_changed_is_not_overwritten_unseen(site, abc):
    other = site.agent()
    other.edit({"op": "update", "cell": "b", "source": "b = 'theirs'"}, workspace="work-1")
    reply = abc.refused("stale_revision", "run_code", code="b = 'mine'", cell="b")
    assert reply.text.startswith("! another client edited b (v2): -b = 1  +b = 'theirs'")
    assert "!" not in abc.run("b = 'mine'", cell="b")


@pytest.mark.thorough
def test_a_notebook_holds_twenty_thousand_cells_and_its_outline_is_paged(agent):
    agent.ok("open_workspace")
    agent.edit(*(insert(f"x = {n}") for n in range(20_000)))
    agent.refused("too_large", "run_code", code="1")
    assert "more; read_notebook(offset=" in agent.ok("read_notebook")
    assert "c20000 v1 TRANSFORM not run: x = 19999" in agent.ok("read_notebook", offset=19_999)
    assert "c778:1: x = 777" in agent.ok("read_notebook", grep="= 777$")


@pytest.mark.parametrize(
    ("source", "inferred"),
    [
        ("df = pd.read_csv('a.csv')", "INPUT"),
        ("df['b'] = df.a * 2", "TRANSFORM"),
        ("df.describe()", "ANALYSIS"),
        ("df.plot()", "VISUALIZATION"),
        ("%pip install seaborn", "INSTALL"),
        ("df.to_csv('b.csv')", "EXPORT"),
    ],
)
def test_a_type_is_inferred(abc, source, inferred):
    abc.edit(insert(source, cell="new"))
    assert f"new v1 {inferred}" in abc.ok("read_notebook", cell="new")


@pytest.mark.thorough
def test_a_long_list_of_edits_loses_nothing_to_those_made_meanwhile(site, agent):
    name = agent.finish("open_workspace").meta["workspace"]
    other, mine = site.agent(), 0
    many = agent.start("edit_cells", edits=[{"op": "insert", "source": "1"}] * 5000)
    while not many.done():
        other.edit({"op": "insert", "source": "2"}, workspace=name)
        mine += 1
    assert not many.result().is_error
    cells = agent.saved().cells
    assert len({cell.id for cell in cells}) == len(cells) == 5000 + mine
