"""The rules of .gitignore and .ignore files, which a search follows."""

import re
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

# The later one wins, as in ripgrep.
IGNORE_FILES = (".gitignore", ".ignore")
LARGEST_IGNORE_FILE_BYTES = 200_000


def _plain_part(line: str) -> str:
    """Some text that every path has which the line matches."""
    start = re.split(r"[\[\\]", line)[0]
    return max(re.split(r"[*?/!\s]", start), key=len)


class IgnoreFile:
    """One file's rules. Raises ValueError if they cannot be used."""

    def __init__(self, folder: str, content: bytes) -> None:
        self._prefix = "" if folder in ("", ".") else f"{folder}/"
        lines = content.decode("utf-8-sig", "replace").splitlines()
        self._spec = GitIgnoreSpec.from_lines(lines)
        patterns = (one for one in self._spec.patterns if one.include is not None)
        self._patterns = [(_plain_part(str(one.pattern)), one) for one in patterns]

    def verdict(self, path: str) -> bool | None:
        """Whether it ignores the path, if it has a rule for it. A folder's ends in a slash."""
        path = path.removeprefix(self._prefix)
        # Trying a usual file's 150 patterns takes far longer than searching a small file.
        for text, pattern in self._patterns:
            if text in path and pattern.match_file(path):
                return self._spec.check_file(path).include
        return None


def is_ignored(path: str, rules: Sequence[IgnoreFile]) -> bool:
    """`rules` has the deepest file last."""
    for file in reversed(rules):
        if (verdict := file.verdict(path)) is not None:
            return verdict
    return False
