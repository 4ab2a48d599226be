"""Breaks each promise on purpose, to show that its check would notice."""

import os
import subprocess
from contextlib import contextmanager

from .checks import Checks, for_site
from .ledger import Content
from .runner import BrokenPromise


@contextmanager
def _losing_a_cell(campaign, workspace):
    edit = {"cell": "victim", "op": "insert", "source": "1"}
    campaign.inspector.call("edit_cells", workspace=workspace.name, edits=[edit])
    workspace.cells["victim"] = [Content("1")]
    campaign.check([workspace])
    campaign.inspector.call(
        "edit_cells", workspace=workspace.name, edits=[{"cell": "victim", "op": "delete"}]
    )
    yield
    del workspace.cells["victim"]


@contextmanager
def _losing_an_output(campaign, workspace):
    campaign.inspector.call("run_code", workspace=workspace.name, cell="mute", code="print('said')")
    workspace.cells["mute"] = [Content("print('said')", "said")]
    campaign.check([workspace])
    with _replaced(campaign.site.notebooks / workspace.file_name, b'"said\\n"', b'"gone\\n"'):
        yield
    workspace.cells["mute"] = [Content("print('said')")]


@contextmanager
def _swapping_a_result(campaign, workspace):
    code = "print('result', 'of', 'mine')"
    campaign.inspector.call("run_code", workspace=workspace.name, cell="mine", code=code)
    workspace.cells["mine"] = [Content(code, "result of mine")]
    campaign.check([workspace])
    with _replaced(campaign.site.notebooks / workspace.file_name, b"of mine", b"of ours"):
        yield


@contextmanager
def _writing_over_git(campaign, workspace):
    path = campaign.site.notebooks / workspace.file_name
    campaign.ledger.left_by_git[path] = path.read_bytes()
    edit = {"cell": "dirt", "op": "insert", "source": "1"}
    campaign.inspector.call("edit_cells", workspace=workspace.name, edits=[edit])
    workspace.cells["dirt"] = [Content("1")]
    campaign.require(Checks.notebook_files_have_them_too)
    yield
    del campaign.ledger.left_by_git[path]


@contextmanager
def _asking_a_source_again(campaign, workspace):
    campaign.study.call("run_cells", cells=["get"])
    campaign.study.replay()
    yield
    campaign.ledger.replays.pop()


@contextmanager
def _running_a_variant_again(campaign, workspace):
    """The working kernel asks the server in the variant's name."""
    study = campaign.study
    study.replay()
    study.call("run_code", code=f"web.urlopen('{study.server.url}/fit/1').read()", scratch=True)
    study.finish_variants(study.start_variants([1]), [1])
    yield
    campaign.ledger.sweeps.pop()


@contextmanager
def _leaving_a_temporary_file(campaign, workspace):
    path = campaign.site.write(".cellwright-planted.tmp", "")
    yield
    path.unlink()


@contextmanager
def _running_a_cell_again(campaign, workspace):
    code = "import tempfile; tempfile.mkstemp(prefix='ran-twice-', dir='.')"
    campaign.inspector.call("run_code", workspace=workspace.name, cell="twice", code=code)
    workspace.cells["twice"], campaign.ledger.runs["twice"] = [Content(code)], (1, 1)
    campaign.check([workspace])
    campaign.inspector.call("run_cells", workspace=workspace.name, cells=["twice"], cache=False)
    yield
    del campaign.ledger.runs["twice"]


@contextmanager
def _changing_a_file_unseen(campaign, workspace):
    workspace.originals["unseen"] = b"old"
    campaign.site.write("unseen", "new")
    yield
    campaign.site.write("unseen", "old")


@contextmanager
def _spoiling_a_notebook(campaign, workspace):
    with _replaced(campaign.site.notebooks / workspace.file_name, b'"outputs"', b'"outcome"'):
        yield


@contextmanager
def _spoiling_an_index(campaign, workspace):
    """The index is redefined, and so no longer agrees with its table."""

    def redefine(old, new):
        with campaign.site.store() as store:
            store.execute("PRAGMA writable_schema = ON")
            query = "UPDATE sqlite_master SET sql = replace(sql, ?, ?) WHERE name = ?"
            store.execute(query, (old, new, "events_by_workspace"))
            store.commit()

    redefine("(workspace, id)", "(actor, id)")
    yield
    redefine("(actor, id)", "(workspace, id)")


@contextmanager
def _leaving_a_process(campaign, workspace):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        yield


def _leaving_a_machine(campaign, workspace):
    return campaign.site.fleet.one_too_many()


@contextmanager
def _ignoring_a_close(campaign, workspace):
    workspace.is_retired = True
    yield
    workspace.is_retired = False


@contextmanager
def _noting_a_shortfall(campaign, workspace):
    def note(shortfalls):
        with campaign.site.store() as store:
            change = "json_set(body, '$.shortfalls', json(?))"
            store.execute(
                f"UPDATE workspaces SET body = {change} WHERE name = 'task-2'", [shortfalls]
            )
            store.commit()

    note('["The sandbox is none"]')
    yield
    note("[]")


@contextmanager
def _showing_a_traceback(campaign, workspace):
    campaign.inspector.call("run_code", workspace=workspace.name, code="'Traceback'", scratch=True)
    yield
    campaign.ledger.crashes.clear()


@contextmanager
def _logging_a_traceback(campaign, workspace):
    log = campaign.site.home / "daemon.log"
    length = log.stat().st_size
    with log.open("a") as file:
        file.write("Traceback (most recent call last):\nValueError: planted\n")
    yield
    os.truncate(log, length)


@contextmanager
def _replaced(path, old, new):
    before = path.read_bytes()
    path.write_bytes(before.replace(old, new))
    yield
    path.write_bytes(before)


_SABOTAGE = {
    Checks.acknowledged_changes_are_there: _losing_a_cell,
    Checks.notebook_files_have_them_too: _losing_an_output,
    Checks.no_cell_shows_anothers_result: _swapping_a_result,
    Checks.what_git_left_stays: _writing_over_git,
    Checks.sources_give_what_was_kept: _asking_a_source_again,
    Checks.each_variant_has_one_right_result: _running_a_variant_again,
    Checks.no_temporary_file_is_left: _leaving_a_temporary_file,
    Checks.no_cell_ran_twice: _running_a_cell_again,
    Checks.old_bytes_are_safe: _changing_a_file_unseen,
    Checks.every_notebook_validates: _spoiling_a_notebook,
    Checks.the_store_is_sound: _spoiling_an_index,
    Checks.no_process_has_leaked: _leaving_a_process,
    Checks.no_vm_or_pod_has_leaked: _leaving_a_machine,
    Checks.only_current_workspaces_are_open: _ignoring_a_close,
    Checks.no_sandbox_was_given_up: _noting_a_shortfall,
    Checks.no_client_saw_a_crash: _showing_a_traceback,
    Checks.no_crash_was_logged: _logging_a_traceback,
}


def sabotage_each_check(campaign):
    """Yields each check's name, and what it said."""
    workspace = campaign.ledger.current[0]
    for check in for_site(campaign.site):
        with _SABOTAGE[check](campaign, workspace):
            problems = list(check(campaign.checks))
        if not problems:
            raise BrokenPromise(f"The check {check.__name__} noticed nothing")
        campaign.require(check)
        yield check.__name__, problems[0]
