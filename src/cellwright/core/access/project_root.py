"""The root as one subject sees it. On a team's server that is their own folder over the team's."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder, is_hidden

MEMBERS_FOLDER = "cellwright-users"

# Takes an absolute path without links.
IsWithheld = Callable[[Path], bool]


def withholds_nothing(path: Path) -> bool:
    return False


def member_root(team_root: Path, subject: str) -> Path:
    name = re.sub(r"[^a-z0-9@._+-]|^\.", "_", subject)[:80]
    if name != subject:
        name += "~" + hashlib.sha256(subject.encode()).hexdigest()[:16]
    return team_root / MEMBERS_FOLDER / name


def root_folder(root: Path, home: Path, is_members: bool = False) -> Folder:
    inside_root, inside_home = os.path.join(root, ""), os.path.join(home, "")

    def is_private(relative: str) -> bool:
        parts = relative.split("/", 2)
        # colab-cli-mcp keeps a Google sign-in in each accounts/<name>/.
        is_account = (
            len(parts) > 1
            and parts[0] == "accounts"
            and os.path.exists(root / parts[0] / parts[1] / ".config" / "colab-cli")
        )
        is_a_members = parts[0] == MEMBERS_FOLDER and not is_members
        return is_account or is_a_members or f"{inside_root}{relative}/".startswith(inside_home)

    return Folder(root, "the root", is_private)


class Root(Folder):
    """A subject's root. Reads fall through to the team's folder, and writes never do."""

    def __init__(
        self, top: Path, home: Path, team_root: str | None, is_withheld: IsWithheld
    ) -> None:
        self.own = root_folder(top, home, bool(team_root))
        super().__init__(top, self.own.label, self.own._is_private)
        self._team = root_folder(Path(team_root), home) if team_root else None
        self._is_withheld = is_withheld

    def hides(self, relative: str) -> bool:
        # Making a path takes as long as searching a small file.
        asks = self._is_withheld is not withholds_nothing
        return self._is_private(relative) or (asks and self._is_withheld(self.top / relative))

    def find(self, path: str) -> Entry | None:
        if entry := self.own.find(path):
            return None if self._is_withheld(self.top / entry.path) else entry
        return self._find_in_team(path)

    def entries(self, path: str) -> list[Entry]:
        own, teams = self.own.find(path), self._find_in_team(path)
        found: dict[str, Entry] = {}
        if self._team and teams and teams.kind == "folder":
            found = {e.path: e for e in self._team.entries(teams.path) if self._is_shared(e)}
        if own or not teams or teams.kind != "folder":
            listed = self.own.entries(path)
            found |= {e.path: e for e in listed if not self._is_withheld(self.top / e.path)}
        return [found[name] for name in sorted(found)]

    def open(self, path: str) -> BinaryIO:
        if self._team and not self.own.find(path) and (teams := self._find_in_team(path)):
            return self._team.open(teams.path)
        if self._is_withheld(self.top / self.locate(path)):
            raise self.missing(path)
        return self.own.open(path)

    def make_own(self, path: str) -> None:
        """Copy the team's file, if that is the one which shows at `path`."""
        if not self.own.find(path) and self._find_in_team(path):
            with self.open(path) as source, self.own.replacing(path) as copy:
                shutil.copyfileobj(source, copy)

    def _find_in_team(self, path: str) -> Entry | None:
        if self._team is None:
            return None
        try:
            entry = self._team.find(self.locate(path))
        except Refusal:
            # Treat it as absent: the refusal's cause would tell a member what is there.
            return None
        return entry if entry and self._is_shared(entry) else None

    def _is_shared(self, entry: Entry) -> bool:
        assert self._team
        return not (is_hidden(entry.path) or self._is_withheld(self._team.top / entry.path))
