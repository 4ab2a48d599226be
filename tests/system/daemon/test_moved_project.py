"""A project that is renamed, copied, or taken to another disk or machine."""

import shutil

import pytest
from support.harness import Site, eventually, read_valid, until_file
from support.projects import allow

_SECRET = "__import__('os').environ.get('TOKEN') == 'correct-horse-battery'"


def _command_in(site, root, *arguments, **options):
    return site.command(*arguments, "--root", root, cwd=root, **options)


def _work(site):
    """Leaves a history, a change to undo, an artifact, a secret and an approval."""
    site.write(".env", "A=1\n")
    site.write("data.txt", "first")
    site.command("secret", "set", "TOKEN", input="correct-horse-battery")
    agent = site.agent()
    agent.ok("open_workspace", workspace="sales")
    agent.call("read_file", path=".env")
    allow(site, ".env", "--always")
    agent.ok("wait_for_run")
    agent.run("print('earlier' + 'result')", cell="a")
    agent.run("open('data.txt', 'w').write('second')", cell="a")
    agent.ok("export_artifact", path="data.txt")
    eventually(lambda: "second" in (site.root / "notebooks/sales.ipynb").read_text())
    return agent


def _assert_all_is_there(site, root, name="sales"):
    agent = site.agent("--root", str(root))
    assert f"moved here from {site.root}" in agent.ok("open_workspace", workspace=name)
    assert "earlierresult" in agent.ok("read_notebook", cell="a", history=True)
    assert agent.value(_SECRET) == "True"
    agent.ok("undo_run")
    assert (root / "data.txt").read_text() == "first"
    assert "A=1" in agent.run("print(open('.env').read())", cell="b")
    agent.ok("close_workspace")
    assert [cell.id for cell in read_valid(root / "notebooks/sales.ipynb").cells] == ["a", "b"]
    assert f'"root": "{root}"' in _command_in(site, root, "artifacts", "--json").stdout


def _assert_nothing_is_there(site, root):
    agent = site.agent("--root", str(root))
    agent.refused("not_found", "read_notebook", workspace="sales")
    assert "TOKEN" not in _command_in(site, root, "secret", "list").stdout
    return agent


def test_a_renamed_project_has_its_work_and_a_copy_has_none(own_site):
    site, left_behind = own_site, _work(own_site)
    copy = shutil.copytree(site.root, site.root.with_name("copy"))
    refusal = _command_in(site, copy, "relocate", str(site.root), expect=2)
    assert "is still there" in refusal.stderr
    moved = site.root.rename(site.root.with_name("moved"))
    _assert_nothing_is_there(site, copy)
    _assert_all_is_there(site, moved)
    assert "has been moved or deleted" in left_behind.refused("not_found", "run_code", code="1")
    assert not site.root.exists()
    site.root.mkdir()
    _assert_nothing_is_there(site, site.root)


@pytest.mark.thorough
def test_a_move_between_disks_is_named_and_waits_for_a_person(own_site):
    site = own_site
    _work(site)
    moved = shutil.copytree(site.root, site.root.with_name("other disk"))
    shutil.rmtree(site.root)
    agent = _assert_nothing_is_there(site, moved)
    advice = f"`cellwright relocate {site.root}`"
    assert advice in agent.ok("list_workspaces")
    assert advice in agent.ok("open_workspace", notebook="notebooks/sales.ipynb")
    agent.ok("close_workspace")
    assert "project moved or deleted" in _command_in(site, moved, "list").stdout
    unknown = _command_in(site, moved, "relocate", "/no/such/project", expect=2)
    assert f"These are gone: {site.root}" in unknown.stderr
    assert "sales-2" in _command_in(site, moved, "relocate", str(site.root)).stdout
    site.kill_daemon()
    site.root.mkdir()
    _assert_all_is_there(site, moved, "sales-2")


@pytest.mark.thorough
def test_a_restored_home_serves_a_project_at_another_path(own_site):
    site, backup = own_site, own_site.root.with_name("backup.zip")
    _work(site).leave()
    site.command("backup", str(backup))
    site.command("shutdown")
    moved = shutil.copytree(site.root, site.root.with_name("elsewhere"))
    shutil.rmtree(site.root)
    other = Site(site.home.with_name("other home"), moved)
    try:
        other.command("restore", str(backup))
        other.command("relocate", str(site.root))
        site.root.mkdir()
        other.root = site.root
        _assert_all_is_there(other, moved)
    finally:
        other.leave()
        other.command("shutdown")


@pytest.mark.thorough
def test_classes_bundles_and_approved_hosts_follow(own_site):
    site, agent = own_site, own_site.agent()
    agent.run("1")
    bundle = agent.finish("publish_notebook").meta["bundle"]
    site.command("artifacts", "add", site.write("pay.csv", "1\n"), "--class", "restricted")
    site.command("secret", "set", "DB", "--allow-host", input="postgresql://u:pw@localhost:9/db")
    moved = site.root.rename(site.root.with_name("moved"))
    site.root.mkdir()
    assert str(moved) in _command_in(site, moved, "approve", "--granted", "--json").stdout
    (moved / "pay.csv").write_text("2\n")
    added = _command_in(site, moved, "artifacts", "add", "pay.csv", "--json")
    assert '"restricted"' in added.stdout
    refusal = _command_in(site, moved, "run", f"{bundle['path']}/notebook.ipynb", expect=2)
    assert "is in a published bundle" in refusal.stderr


@pytest.mark.thorough
def test_a_run_is_not_ended_by_the_move_and_its_output_is_saved(own_site):
    site = own_site
    agent = site.agent()
    agent.call("run_code", code=f"print('begun')\n{until_file('go')}\nprint('ended')", wait=0)
    agent.wait_to_see("begun")
    moved = site.root.rename(site.root.with_name("moved"))
    later = site.agent("--root", str(moved))
    assert "follows once the workspace work-1" in later.ok("list_workspaces")
    (moved / "go").touch()
    eventually(lambda: "follows once" not in later.ok("list_workspaces"))
    (cell,) = read_valid(moved / "notebooks/work-1.ipynb").cells
    site.root.mkdir()
    assert cell.outputs[0].text == "begun\nended\n"


@pytest.mark.thorough
def test_two_projects_that_swap_places_each_keep_their_own(own_site):
    site = own_site
    first, second = site.root, site.root.with_name("second")
    second.mkdir()
    for root, name in ((first, "ONE"), (second, "TWO")):
        _command_in(site, root, "secret", "set", name, input="correct-horse-battery")
        site.agent("--root", str(root)).run(f"{name} = 1")
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)
    for root, name, other in ((first, "TWO", "ONE"), (second, "ONE", "TWO")):
        names = _command_in(site, root, "secret", "list").stdout
        assert (name in names, other in names) == (True, False)
        said = site.agent("--root", str(root)).ok("open_workspace", workspace="work-1")
        assert (f"{name} = 1" in said, f"{other} = 1" in said) == (True, False)
