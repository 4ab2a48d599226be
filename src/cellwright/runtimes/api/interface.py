"""The base of every class that a provider implements. It catches missing and misspelt members."""

from abc import ABCMeta
from typing import Any

from cellwright.errors import Refusal

_SIMILARITY = 0.8


class _Checked(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if missing := sorted(cls.__abstractmethods__):
            raise _broken(cls, f"lacks {', '.join(missing)}")
        instance = super().__call__(*arguments, **options)
        if not cls.__module__.startswith("cellwright."):
            _check_spelling(instance)
        return instance


class Interface(metaclass=_Checked):
    """Like `ABC`, but it also refuses a plugin's class that misspells an optional member.

    The default would otherwise apply in silence: no sandbox, say, or no time to release by.
    """


def _check_spelling(instance: object) -> None:
    # Only a plugin pays for this import.
    from difflib import get_close_matches

    declared: set[str] = set()
    given = set(vars(instance))
    for base in type(instance).__mro__[:-1]:
        (declared if base.__module__.startswith(f"{__package__}.") else given).update(vars(base))
    for name in sorted(name for name in given - declared if not name.startswith("_")):
        if meant := get_close_matches(name, declared - given, 1, _SIMILARITY):
            cause = f"has {name} but no {meant[0]}. A name of its own can start with an underscore"
            raise _broken(type(instance), cause)


def _broken(cls: type, cause: str) -> Refusal:
    return Refusal(
        "runtime_unavailable",
        f"The provider's class {cls.__module__}.{cls.__name__} {cause}. Have its author fix "
        "that, or use another runtime.",
    )
