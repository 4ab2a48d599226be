"""A person's editor saves a notebook, at any moment and without having reloaded it."""

import json
import time

from support.harness import code_cell, eventually

from .faults import kill_the_daemon, prepared_by
from .ledger import ABSENT, Content


class _Editor:
    """Has one of the notebooks open."""

    def __init__(self, trial):
        self._trial, self._edits = trial, 0
        self.workspace = trial.random.choice(trial.workspaces)
        self.path = trial.site.notebooks / self.workspace.file_name
        self._notebook = json.loads(self.path.read_text())

    def edit(self):
        """Gives the text, with a cell added and the editor's last one changed or deleted."""
        self._edits += 1
        pick, expected, cells = self._trial.random, self.workspace.cells, self._notebook["cells"]
        token, is_deletion = f"outside{self._trial.number}_{self._edits}", pick.random() < 0.5
        for cell in [cell for cell in cells if cell["id"].startswith("outside")][-1:]:
            cell["source"] = f"{token} = 'changed'"
            expected[cell["id"]] = [ABSENT if is_deletion else Content(cell["source"])]
            if is_deletion:
                cells.remove(cell)
        cells.insert(int(pick.random() * len(cells)), code_cell(f"{token} = 'new'", token))
        expected[token] = [Content(f"{token} = 'new'")]
        return json.dumps(self._notebook)

    def save(self):
        self.path.with_suffix(".new").write_text(self.edit())
        self.path.with_suffix(".new").replace(self.path)


def edit_the_notebook(trial):
    _Editor(trial).save()


def edit_it_and_kill_the_daemon(trial):
    edit_the_notebook(trial)
    time.sleep(trial.random.random() / 20)
    kill_the_daemon(trial)


def _load_and_fall_behind(trial):
    editor = _Editor(trial)
    trial.add_a_cell([editor.workspace])
    return editor


@prepared_by(_load_and_fall_behind)
def save_an_older_copy(trial, editor):
    """Half of the time it saves again, after the daemon has written over its first save."""
    editor.save()
    if trial.random.random() < 0.5:
        trial.inspector.call("read_notebook", workspace=editor.workspace.name)
        trial.was_injected.set()
        eventually(lambda: f"extra{trial.number}_" in editor.path.read_text())
        editor.save()


def leave_the_notebook_half_saved(trial):
    text = (editor := _Editor(trial)).edit()
    with editor.path.open("w") as file:
        file.write(text[: len(text) // 2])
        file.flush()
        trial.let_them_work()
        file.write(text[len(text) // 2 :])


def delete_the_notebook(trial):
    """Of a workspace that stays open. A closed one's is the person's to delete."""
    workspace = trial.random.choice([each for each in trial.workspaces if not each.is_retired])
    (trial.site.notebooks / workspace.file_name).unlink()


ALL = [
    *(edit_the_notebook, edit_it_and_kill_the_daemon, save_an_older_copy),
    *(leave_the_notebook_half_saved, delete_the_notebook),
]
