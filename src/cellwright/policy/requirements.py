"""Parses package requirements, and checks them against what is installed."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict, Field

from cellwright.errors import Refusal
from cellwright.text import shorten

# Replacing one of these under a kernel would cut us off from it.
PROTECTED = ("ipykernel", "ipython", "jupyter-client", "pyzmq")
_MOST_REQUIREMENTS = 1000
_LONGEST_REQUIREMENT = 500
_FILE = re.compile(r"^[.~]|[/\\]|\.(?:whl|zip|tar|gz|tgz|bz2|xz|txt)(?:\[.*)?$", re.I)


class Pin(BaseModel):
    """A package at one version. It can come from a remote machine, so each part is validated."""

    model_config = ConfigDict(frozen=True)

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
    version: Annotated[str, Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z.!+_-]*$")]
    sha256: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")], ...] = ()

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


class Distribution(BaseModel):
    """An installed package."""

    version: str
    requires: list[str]
    extras: list[str]

    @cached_property
    def needs(self) -> list[Requirement]:
        """The requirements that parse, without any URL that an installer might follow."""
        needs = []
        for text in self.requires:
            with suppress(InvalidRequirement):
                needs.append(Requirement(text))
                needs[-1].url = None
        return needs


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def admits(specifier: SpecifierSet, version: str) -> bool:
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not specifier


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def parse_requirements(texts: Sequence[str]) -> list[Requirement]:
    if not texts:
        raise Refusal("invalid_input", "No package is named. Name one, like seaborn or scipy>=1.")
    if len(texts) > _MOST_REQUIREMENTS:
        raise Refusal(
            "too_large", f"An install takes {_MOST_REQUIREMENTS:,} packages at most. Split it up."
        )
    return [_parse(text.strip()) for text in texts]


def _parse(text: str) -> Requirement:
    before_marker = text.partition(";")[0].strip()
    if len(text) > _LONGEST_REQUIREMENT:
        reason = "is too long for a requirement"
    elif re.search(r"(?<!\S)-", before_marker):
        reason = "has an option, and the index and the hashes are the policy's to set"
    elif "://" in text or "@" in text:
        reason = "is a URL or a repository, and only wheels from the index are installed"
    elif _FILE.search(before_marker):
        reason = "is a path, and only wheels from the index are installed"
    elif "===" in text:
        # Any text can follow it, and installers fill in ${VARIABLES} there.
        reason = "uses ===, which is not supported"
    else:
        with suppress(InvalidRequirement):
            return Requirement(text)
        reason = "is not one requirement"
    raise Refusal(
        "invalid_input",
        f"{shorten(without_passwords(text), 120)!r} {reason}. Give each package by its name, like "
        "seaborn, scipy>=1.12 or dask[array]==2025.1.0.",
    )


def applying(
    requirements: Iterable[Requirement], markers: Mapping[str, str], extra: str = ""
) -> list[Requirement]:
    """Returns the requirements that apply on this platform, without their markers."""
    chosen = []
    for requirement in requirements:
        # A marker that cannot be evaluated counts as false.
        with suppress(ValueError, KeyError):
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": extra}):
                chosen.append(copy.copy(requirement))
                chosen[-1].marker = None
    return chosen


@dataclass
class DependencyClosure:
    """The installed packages that some requirements need, and whether that is all they need."""

    names: set[str] = field(default_factory=set)
    is_met: bool = True


def dependency_closure(
    requirements: Iterable[Requirement],
    installed: Mapping[str, Distribution],
    markers: Mapping[str, str],
) -> DependencyClosure:
    found, pending = DependencyClosure(), list(requirements)
    followed: set[tuple[str, str]] = set()
    while pending:
        requirement = pending.pop()
        name = name_of(requirement)
        if name not in installed or not admits(requirement.specifier, installed[name].version):
            found.is_met = False
            continue
        found.names.add(name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in followed:
                followed.add((name, extra))
                pending += applying(installed[name].needs, markers, extra)
    return found


def conflicts(
    changed: Iterable[str], installed: Mapping[str, Distribution], markers: Mapping[str, str]
) -> list[str]:
    """In words, what other distributions need of the changed ones and no longer get."""
    versions = {name: installed[name].version for name in changed if name in installed}
    return [
        f"{name} {distribution.version} needs {need}"
        for name, distribution in installed.items()
        for need in applying((n for n in distribution.needs if name_of(n) in versions), markers)
        if not admits(need.specifier, versions[name_of(need)])
    ]
