"""The timings that common libraries put in their own output, each by its exact form."""

import re

_LEVEL = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_COLOUR = r"(?:\x1b\[\d+m)*"
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d"

# Words without which a pattern does not apply, and the pattern. Its one group is the noise.
_PRINTED = [
    ("[CV", r"^\[CV[ \d/;]*\] END .* total time=( *[\d.]+(?:s|min))$"),
    ("[Parallel(", r"^\[Parallel\(n_jobs=-?\d+\)\]: Done .* elapsed:((?: +[\d.]+(?:s|min))+)"),
    ("[Parallel(", r"^\[Parallel\(n_jobs=-?\d+\)\]: Done .* remaining:( +[\d.]+(?:s|min))"),
    ("Processing", r"^\[(?:Pipeline|ColumnTransformer|FeatureUnion)\] .* total=( *[\d.]+\w+)$"),
    ("Train Loss", r"^ +\d+(?: +-?[\d.]+){1,2}( +[\d.]+[sm])$"),
    (
        "[LightGBM]",
        r"^(\[LightGBM\] \[\w+\] Auto-choosing .* seconds\.\n"
        r"(?:(?:You|And if .*) can set `force_\w+=true`.*\n)*)",
    ),
    ("Ran ", r"^-{70}\nRan \d+ tests? in ([\d.]+)s$"),
]
_LOGURU = rf"^{_COLOUR}({_DAY} {_CLOCK}\.\d{{3}}(?: [-+][\d:]{{5}})?){_COLOUR} \| {_COLOUR}[A-Z]+"
_ESTIMATOR = [
    # reprlib cuts the middle out of each long value.
    r"(?:&lt;[\w .]{1,20}\.\.\.0?|RandomState\(M\.\.\.0)x([\da-fA-F]{8,16})\b",
    r"&#x27;(?:me|st)\.\.\.me&#x27;: array\(([^()]*)\)",
    r'>\s*refit_time_\b(?s:.{0,600}?)"fitted-att-type">float</td>\s*<td>([^<]*)',
]
_LOG_TIME = re.compile(rf"^(\[?){_DAY} {_CLOCK},\d{{3}}\b", re.M)
_OTHER_LOG_TIME = re.compile(
    rf"^(?=.{{0,80}}\b{_LEVEL}\b)(\[?(?:{_LEVEL}\W{{1,4}})?)"
    rf"(?:{_DAY}[ T])?{_CLOCK}(?:[,.]\d{{3}})?",
    re.M,
)
_SUMMARY_TIME = re.compile(
    r"(\b(?:Date|Time):[\s}&]*(?:</t[hd]>\s*<td> *)?)"
    rf"(?:\w{{3}}, \d\d \w{{3}} \d{{4}}|{_CLOCK}|{_DAY} \d\d:\d\d)"
)


def without_groups(match: re.Match[str]) -> str:
    text = match[0]
    for start, end in reversed(match.regs[1:]):
        text = f"{text[: start - match.start()]}<masked>{text[end - match.start() :]}"
    return text


def without_printed_timings(text: str) -> str:
    for sign, pattern in _PRINTED:
        if sign in text:
            text = re.sub(pattern, without_groups, text, flags=re.M)
    return text


def without_estimator_noise(html: str) -> str:
    for pattern in _ESTIMATOR if "sk-top-container" in html else ():
        html = re.sub(pattern, without_groups, html)
    return html


def without_loguru_times(stderr: str) -> str:
    return re.sub(_LOGURU, without_groups, stderr, flags=re.M) if " | " in stderr else stderr


def without_log_times(channel: str, text: str) -> str:
    """Masks log timestamps. Fewer forms on stdout, where a time and a level may well be data."""
    text = _LOG_TIME.sub(r"\1<time>", text)
    return _OTHER_LOG_TIME.sub(r"\1<time>", text) if channel == "stderr" else text


def without_summary_time(text: str) -> str:
    """Masks the date and time that statsmodels puts in each summary table."""
    is_summary = "Dep. Variable" in text or "Dependent Variable:" in text
    return _SUMMARY_TIME.sub(r"\1", text) if is_summary else text
