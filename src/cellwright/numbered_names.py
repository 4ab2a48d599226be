"""The names to try for a workspace whose own may be taken."""

import itertools
from collections.abc import Iterator

LONGEST_NAME = 48
# It leaves room for a number.
LONGEST_STEM = LONGEST_NAME - 6


def name_then_numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name[:LONGEST_STEM]}-{number}" for number in itertools.count(2))
