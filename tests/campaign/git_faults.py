"""A person uses git on the notebooks: first while clients work, and again when they rest."""

import json
import time

from support.harness import git

from .checks import Checks, printed
from .faults import kill_the_daemon, prepared_by
from .ledger import Content

# Longer than the daemon waits to write a notebook.
_WRITE_SECONDS = 0.5


def _path(workspace):
    return f"notebooks/{workspace.file_name}"


def _commit(trial):
    if not (trial.site.root / ".git").exists():
        git(trial.site, "init", "--initial-branch=main", "--template=")
        # Or a commit could leave a process behind.
        git(trial.site, "config", "maintenance.auto", "false")
    git(trial.site, "add", "--all", "notebooks/task-*.ipynb")
    git(trial.site, "commit", "--allow-empty", "--message=Work")


def _cells_at(trial, revision, workspace):
    cells = json.loads(git(trial.site, "show", f"{revision}:{_path(workspace)}"))["cells"]
    return {cell["id"]: Content("".join(cell["source"]), printed(cell)) for cell in cells}


def _replace_notebooks(trial, revision, *command):
    """With a command that puts that revision's version in the file of each open workspace."""
    versions = [_cells_at(trial, revision, workspace) for workspace in trial.workspaces]
    begun = time.monotonic()
    git(trial.site, *command)
    ended = time.monotonic()
    _sometimes_kill_the_daemon(trial)
    trial.await_clients()
    for workspace, cells in zip(trial.workspaces, versions, strict=True):
        workspace.replace_cells(cells, begun, ended)


def _sometimes_kill_the_daemon(trial):
    if trial.random.random() < 0.2:
        time.sleep(trial.random.random() / 20)
        kill_the_daemon(trial)


def _only_read(trial):
    """The files have to stay as git has left them."""
    for workspace in trial.workspaces:
        path = trial.site.root / _path(workspace)
        trial.ledger.left_by_git[path] = path.read_bytes() if path.exists() else None
    for workspace in trial.workspaces:
        trial.inspector.call("read_notebook", workspace=workspace.name)
    time.sleep(_WRITE_SECONDS)
    trial.require(Checks.what_git_left_stays)
    trial.ledger.left_by_git.clear()


def _commit_and_go_on(trial):
    _commit(trial)
    git(trial.site, "branch", "--force", "earlier")
    trial.add_a_cell(trial.workspaces)


@prepared_by(_commit_and_go_on)
def git_reset(trial, _):
    _replace_notebooks(trial, "HEAD", "reset", "--hard")


@prepared_by(_commit_and_go_on)
def git_stash_and_pop(trial, _):
    _replace_notebooks(trial, "HEAD", "stash")
    trial.check()
    # The notebooks that nobody has changed since are left as they are.
    _replace_notebooks(trial, "HEAD", "reset", "--hard")
    _only_read(trial)
    _replace_notebooks(trial, "stash", "stash", "pop")


def _commit_twice(trial):
    _commit_and_go_on(trial)
    _commit(trial)


@prepared_by(_commit_twice)
def git_checkout_and_back(trial, _):
    _replace_notebooks(trial, "earlier", "checkout", "--force", "earlier")
    trial.check()
    _replace_notebooks(trial, "main", "checkout", "--force", "main")
    _only_read(trial)


def _branch_without_a_notebook(trial):
    site, workspace = trial.site, trial.random.choice(trial.workspaces)
    _commit(trial)
    git(site, "checkout", "-B", "without")
    git(site, "rm", "--cached", "--force", _path(workspace))
    git(site, "commit", "--message=Without it")
    git(site, "symbolic-ref", "HEAD", "refs/heads/main")
    git(site, "reset")
    trial.add_a_cell(trial.workspaces)
    return workspace


@prepared_by(_branch_without_a_notebook)
def git_checkout_a_branch_without_it(trial, removed):
    """Its workspace keeps its cells, and only new work brings the file back."""
    everyone, trial.workspaces = trial.workspaces, [w for w in trial.workspaces if w is not removed]
    _replace_notebooks(trial, "without", "checkout", "--force", "without")
    trial.workspaces = everyone
    trial.add_a_cell([removed])
    trial.check()
    git(trial.site, "symbolic-ref", "HEAD", "refs/heads/main")
    _commit(trial)
    git(trial.site, "checkout", "--force", "without")
    _only_read(trial)
    _replace_notebooks(trial, "main", "checkout", "main")


@prepared_by(_commit)
def git_mv(trial, _):
    workspace = trial.random.choice(trial.workspaces)
    old, workspace.file_name = _path(workspace), f"{workspace.name}-moved-{trial.number}.ipynb"
    git(trial.site, "mv", old, _path(workspace))
    trial.ledger.left_by_git[trial.site.root / old] = None
    _sometimes_kill_the_daemon(trial)


ALL = [
    git_reset,
    git_stash_and_pop,
    git_checkout_and_back,
    git_checkout_a_branch_without_it,
    git_mv,
]
