"""Folders of many files are written in groups, and no guarantee is lost by that."""

import json

import pytest

from cellwright.core.artifacts import file_group

FILES = file_group.GROUP_FILES + 20
WRITE = """import pathlib
for number in range({files}):
    (path := pathlib.Path(f'parts/{{number % 3}}/{{number}}.txt')).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{word} {{number}}')"""  # noqa: E501


def texts_below(folder):
    """Hidden files too, so that a staged one would show."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def parts(word, files=FILES):
    return {f"{number % 3}/{number}.txt": f"{word} {number}" for number in range(files)}


@pytest.fixture
def private(agent):
    agent.ok("open_workspace", in_place=False)
    return agent


def test_more_files_than_one_group_go_in_and_out(site, private):
    for path, text in parts("given").items():
        site.write(f"data/{path}", text)
    assert f"{FILES} files in all" in private.finish("import_artifact", source="data")
    assert texts_below(private.folder() / "data") == parts("given")
    private.refused("denied", "write_file", path=f"data/0/{FILES - 3}.txt", content="")

    private.run(WRITE.format(files=FILES, word="made"))
    saved = private.finish("export_artifact", path="parts", save_to="data")
    assert f"It replaced {FILES} different files" in saved
    assert texts_below(site.root / "data") == parts("made")
    listed = saved.meta["artifacts"][-1]
    assert len(listed["lineage"]["inputs"]) + listed["lineage"]["inputs_left_out"] == FILES
    shown = json.loads(site.command("artifacts", "trace", listed["uri"], "--json").stdout)
    assert len(shown["made_from"]) == len(shown["lineage"]["inputs"]) == FILES
    private.finish("import_artifact", source="artifact://work-1/latest/replaced/data", path="old")
    assert texts_below(private.folder() / "old") == parts("given")


def test_no_file_shows_before_its_sync_and_a_save_meanwhile_is_kept(site, private, monkeypatch):
    private.run(WRITE.format(files=30, word="made"))
    sync_paths, seen = file_group.sync_paths, []

    def sync_while_a_person_saves(paths):
        if not seen:
            seen.append((texts_below(site.root / "saved"), paths))
            site.write("saved/1/1.txt", "theirs")
        sync_paths(paths)

    monkeypatch.setattr(file_group, "sync_paths", sync_while_a_person_saves)
    reply = private.finish("export_artifact", path="parts", save_to="saved")
    ((staged, synced),) = seen
    assert sorted(staged.values()) == sorted(parts("made", 30).values())
    assert all("/.cellwright-" in path and f"{site.root}/saved/{path}" in synced for path in staged)
    assert "saved/1/1.txt changed meanwhile" in reply
    earlier = {path: text for path, text in parts("made", 30).items() if path.startswith("0/")}
    assert texts_below(site.root / "saved") == {**earlier, "1/1.txt": "theirs"}
    assert private.log("artifact.saved").count("saved_to=") == len(earlier)


def test_a_bundle_has_every_file_and_its_report_shows_the_first(site, private):
    private.run(WRITE.format(files=60, word="made"))
    reply = private.finish("publish_notebook")
    bundle = site.root / reply.meta["bundle"]["path"]
    assert texts_below(bundle / "outputs/parts") == parts("made", 60)
    report = (bundle / "report.html").read_text()
    assert (report.count("<figcaption>"), report.count("\nmade ")) == (60, 50)
    private.finish("import_artifact", source="artifact://work-1/latest/parts", path="again")
    assert texts_below(private.folder() / "again") == parts("made", 60)
