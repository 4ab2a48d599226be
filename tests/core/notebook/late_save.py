"""An editor that saves at the worst moment. It needs a daemon in the test's process."""

from cellwright import safe_rename


def save_after_our_last_look(monkeypatch, path, text):
    """Gives a function that tells whether the editor has saved yet."""
    pending, look = [text], safe_rename._signature_in

    def look_and_be_overtaken(folder, name):
        found = look(folder, name)
        if pending and name == path.name:
            (saved := path.with_name("saved")).write_text(pending.pop())
            saved.replace(path)
        return found

    monkeypatch.setattr(safe_rename, "_signature_in", look_and_be_overtaken)
    return lambda: not pending
