"""Durations, sizes and numbers, as people type them. A ValueError's text follows the value."""

import re
from collections.abc import Mapping

_AMOUNT = re.compile(r"(\d[\d_]{0,19}(?:\.\d+)?(?:e\d{1,2})?|\d{1,3}(?:,\d{3})+)\s*([a-z]*)")
_TIMES = {"sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600}
_TIMES |= {"hour": 3600, "d": 86400, "day": 86400}
_SECONDS = {"": 1, "s": 1, **_TIMES, **{f"{k}s": v for k, v in _TIMES.items() if len(k) > 1}}
_BYTES = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _BYTES |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}
    _BYTES |= {_prefix: 1000**_power, f"{_prefix}i": 1024**_power}


def _amount(value: object, units: Mapping[str, int], advice: str, least: float = 1e-9) -> float:
    match = _AMOUNT.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(advice)
    amount = float(re.sub("[_,]", "", match[1])) * units[match[2]]
    if not least <= amount < 1e16:
        raise ValueError(advice)
    return amount


def seconds(value: object, least: float = 1e-9) -> float:
    advice = "is not a duration. Write it like 600, 10m or 24h"
    if (amount := _amount(value, _SECONDS, advice, least)) > 1e9:
        raise ValueError(advice)
    return amount


def byte_count(value: object, least: int = 1000) -> int:
    return int(_amount(value, _BYTES, "is not a size. Write it like 500MB or 8GiB", least))


def number(value: object) -> float:
    return _amount(value, {"": 1}, "is not a number. Write it like 5 or 2.5", least=0)


def whole_number(value: object) -> int:
    advice = "is not a whole number. Write it like 4"
    if (amount := _amount(value, {"": 1}, advice, least=0)) % 1:
        raise ValueError(advice)
    return int(amount)
