"""What a reply has acknowledged is there after a power cut. power_cut/disk.py has the model."""

import pytest
from power_cut import steps
from power_cut.disk import NAMES_AHEAD, PROJECT_AHEAD, SYNCED, WAYS
from power_cut.trial import trial_in
from support.harness import CELLWRIGHT, eventually, until_file


def test_outputs_files_and_old_versions_outlast_a_cut(tmp_path):
    with trial_in(tmp_path) as trial:
        trial.work(steps.everyday)
        trial.cut(trial.replies[-1], SYNCED)
        assert trial.destroyed()
        trial.check_with_a_daemon(trial.promises)


@pytest.mark.thorough
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("way", "has_syncfs"),
    [(SYNCED, False), *((way, True) for way in WAYS)],
    ids=["no-syncfs", "synced", "names-ahead", "project-ahead"],
)
def test_a_cut_after_any_reply_or_at_any_sync_loses_nothing(tmp_path, way, has_syncfs):
    with trial_in(tmp_path) as trial:
        trial.site.env |= {} if has_syncfs else {"NO_SYNCFS": "1"}
        trial.work(steps.everyday, steps.the_rest)
        for number in range(len(trial.replies)):
            trial.cut_after_reply(number, way)
        cuts = trial.cut_at_each_sync(way)
        print(f"{len(trial.replies)} replies, {len(trial.disk.moments)} moments, {cuts} cuts")
        assert cuts > 50


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("ignored", "way", "loss"),
    [
        ("*", SYNCED, "write_file: new/deep/note.txt"),
        ("*/store.db-wal", SYNCED, "no workspace 'main'"),
        ("*/blobs", SYNCED, "missing or changed"),
        ("*/new/deep", SYNCED, "write_file: new/deep/note.txt"),
        ("*/notebooks/.cellwright-*", NAMES_AHEAD, "Expecting value"),
        ("*/user/a/file.txt", NAMES_AHEAD, "changed after"),
        ("*/entries", PROJECT_AHEAD, "left to undo"),
    ],
)
def test_the_trial_notices_when_syncs_are_turned_off(tmp_path, ignored, way, loss):
    with trial_in(tmp_path, ignored=ignored) as trial:
        trial.work(steps.everyday)

        def cut_everywhere():
            trial.cut_at_each_sync(way)
            for number in 0, -1:
                trial.cut_after_reply(number, way)

        with pytest.raises((AssertionError, ValueError), match=loss):
            cut_everywhere()


@pytest.mark.thorough
def test_a_tree_that_is_removed_just_before_a_cut_comes_back(tmp_path):
    def removing(site, agent):
        code = "import shutil\nshutil.rmtree('many')\n" + until_file("never")
        agent.call("run_code", code=code, wait=0)
        eventually(lambda: not (site.root / "many").exists())
        yield steps.Promise("nothing, as the cell still runs")

    with trial_in(tmp_path) as trial:
        trial.work(removing)
        trial.cut(trial.replies[-1], NAMES_AHEAD)
        assert not (trial.site.root / "many").exists()
        trial.check_with_a_daemon([steps.Promise("undo", lambda site, _: site.command("undo"))])
        for path, text in steps.INPUTS.items():
            assert (trial.site.root / path).read_text() == text


@pytest.mark.thorough
def test_a_backup_and_its_restoring_outlast_a_cut(tmp_path):
    with trial_in(tmp_path) as trial:
        trial.work(steps.everyday)
        site, backup = trial.site, trial.site.home.with_name("backup.zip")
        site.command("shutdown")
        trial.disk.note_sync(None)
        trial.traced(CELLWRIGHT, *site.flags, "backup", backup).wait()
        written, after_backup = backup.read_bytes(), trial.disk.acknowledge()
        (site.home / "store.db").unlink()
        trial.traced(CELLWRIGHT, *site.flags, "restore", backup).wait()
        after_restore = trial.disk.acknowledge()

        assert trial.disk.tree_after(after_backup, SYNCED)[backup][1].content == written
        trial.cut(after_restore, SYNCED)
        trial.check_with_a_daemon(trial.promises)
