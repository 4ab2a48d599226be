"""Reads and restores the settings of known libraries, and the environment variables."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from cellwright.guest import secret_values

Values = dict[str, Any]
ANY = "any"


class SettingGroup(NamedTuple):
    """A group of settings, which exists once its module is loaded."""

    # Cells that use this library depend on the group. ANY stands for any library, and "*" for none.
    library: str
    module: str
    # Each gets the module. A key that is not set has the value None.
    read: Callable[[Any], Values]
    write: Callable[[Any, str, Any], None]
    # Installed packages change it as they are imported, for their own sake.
    is_changed_by_imports: bool = False


def _set_item(store: Any, key: str, value: Any) -> None:
    if value is None:
        store.pop(key, None)
    else:
        store[key] = value


def _write_variable(_: Any, key: str, value: Any) -> None:
    name = key.removeprefix("$")
    _set_item(os.environ, name, secret_values.value_of(name) if value is None else value)
    # polars keeps its settings in variables, and a copy of them in compiled code.
    if key.startswith("$POLARS_") and (polars := sys.modules.get("polars")):
        polars.Config.load("{}")


# Libraries set these for themselves as they run.
_OWN = re.compile(r"CUDA_MODULE_LOADING|TORCHINDUCTOR_CACHE_DIR|TRITON_CACHE_DIR|KMP_")
_variables: tuple[dict[Any, Any], Values] = {}, {}


def _read_variables(_: Any) -> Values:
    global _variables
    # Decoding them all takes a hundred times as long as comparing them.
    if (raw := getattr(os.environ, "_data", os.environ)) != _variables[0]:
        # A secret is a resource of its own, until code sets the variable to something else.
        plain = (
            (n, value) for n, value in os.environ.items() if value != secret_values.value_of(n)
        )
        _variables = dict(raw), {f"${n}": value for n, value in plain if not _OWN.match(n)}
    return _variables[1]


def _flattened(options: Values, prefix: str = "") -> Values:
    found = {}
    for key, value in options.items():
        if type(value) is dict:
            found.update(_flattened(value, f"{prefix}{key}."))
        else:
            found[prefix + key] = value
    return found


def _read_rc(matplotlib: Any) -> Values:
    values = {k: v[:] if type(v) is list else v for k, v in dict.items(matplotlib.rcParams)}
    # The first figure settles these two.
    del values["interactive"], values["backend"]
    return values


def _read_filters(warnings: Any) -> Values:
    def key(action: str, message: Any, kind: type, module: Any, _: int) -> str:
        texts = (getattr(one, "pattern", one) for one in (message, module) if one)
        return " ".join(["filter", action, kind.__name__, *texts])

    return {key(*one): one for one in warnings.filters}


def _write_filter(warnings: Any, key: str, value: Any) -> None:
    old = _read_filters(warnings).get(key)
    warnings.filters[:] = [*filter(None, [value]), *(f for f in warnings.filters if f != old)]
    warnings._filters_mutated()


def _read_loggers(logging: Any) -> Values:
    loggers = {**logging.root.manager.loggerDict, "root": logging.root}
    return {
        f"logger {name}": (
            *(one.level, one.propagate, one.disabled, one.handlers[:]),
            [(handler.level, getattr(handler.formatter, "_fmt", "")) for handler in one.handlers],
        )
        for name, one in loggers.items()
        if isinstance(one, logging.Logger) and (one.level or one.handlers or not one.propagate)
    }


def _write_logger(logging: Any, key: str, value: Any) -> None:
    logger = logging.getLogger(None if key == "logger root" else key.partition(" ")[2])
    level, logger.propagate, logger.disabled, handlers, _ = value or (0, True, False, [], [])
    logger.handlers[:] = handlers
    logger.setLevel(level)


def _by_calls(library: str, module: str = "", **pairs: tuple[str, str]) -> SettingGroup:
    """Settings that each have a function to get them, and one to set them."""

    def read(loaded: Any) -> Values:
        return {key: getattr(loaded, get)() for key, (get, _) in pairs.items()}

    return SettingGroup(
        library, module or library, read, lambda m, k, v: getattr(m, pairs[k][1])(v)
    )


def _by_keywords(library: str, get: str, put: str, module: str = "") -> SettingGroup:
    """Settings that one function returns as a dictionary, and another takes as keywords."""

    def write(loaded: Any, key: str, value: Any) -> None:
        # numpy drops its formatter at each call that does not name it.
        kept = {k: v for k, v in getattr(loaded, get)().items() if k == "formatter"}
        getattr(loaded, put)(**{**kept, key: value})

    return SettingGroup(library, module or library, lambda m: dict(getattr(m, get)()), write)


def _by_attributes(
    library: str, module: str, owner: Callable[[Any], Any], *keys: str
) -> SettingGroup:
    def read(loaded: Any) -> Values:
        return {key: getattr(owner(loaded), key, None) for key in keys}

    return SettingGroup(library, module, read, lambda m, key, value: setattr(owner(m), key, value))


def _write_path(_: Any, key: str, value: Any) -> None:
    sys.path[:] = value


CUDNN_FLAGS = ("benchmark", "deterministic", "enabled")
_DEFAULTS = ("template", "width", "height", "color_discrete_sequence", "color_continuous_scale")
GROUPS = [
    SettingGroup(ANY, "os", _read_variables, _write_variable, is_changed_by_imports=True),
    SettingGroup(ANY, "sys", lambda _: {"sys.path": sys.path[:]}, _write_path, True),
    SettingGroup(ANY, "warnings", _read_filters, _write_filter, is_changed_by_imports=True),
    SettingGroup(ANY, "logging", _read_loggers, _write_logger, is_changed_by_imports=True),
    _by_calls("*", "sys", recursion=("getrecursionlimit", "setrecursionlimit"))._replace(
        is_changed_by_imports=True
    ),
    SettingGroup(
        "*",
        "locale",
        lambda locale: {"locale": locale.setlocale(locale.LC_ALL)},
        lambda locale, _, value: locale.setlocale(locale.LC_ALL, value),
    ),
    _by_calls("calendar", weekday=("firstweekday", "setfirstweekday")),
    _by_calls("csv", limit=("field_size_limit", "field_size_limit")),
    _by_attributes("decimal", "decimal", lambda m: m.getcontext(), "prec", "rounding"),
    _by_keywords("numpy", "get_printoptions", "set_printoptions"),
    _by_keywords("numpy", "geterr", "seterr"),
    SettingGroup(
        "pandas",
        "pandas",
        lambda pandas: _flattened(pandas._config.config._global_config),
        lambda pandas, key, value: pandas.set_option(key, value),
    ),
    SettingGroup("matplotlib", "matplotlib", _read_rc, lambda m, k, v: m.rcParams.update({k: v})),
    _by_keywords("sklearn", "get_config", "set_config"),
    _by_keywords("xgboost", "get_config", "set_config"),
    _by_calls("pyarrow", threads=("cpu_count", "set_cpu_count")),
    _by_calls(
        "torch",
        dtype=("get_default_dtype", "set_default_dtype"),
        gradients=("is_grad_enabled", "set_grad_enabled"),
        threads=("get_num_threads", "set_num_threads"),
        deterministic=("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
        precision=("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ),
    _by_attributes("torch", "torch", lambda m: m.backends.cudnn, *CUDNN_FLAGS),
    SettingGroup(
        "torch",
        "torch._tensor_str",
        lambda module: dict(vars(module.PRINT_OPTS)),
        lambda module, key, value: (
            setattr(module.PRINT_OPTS, key, value)
            if value is not None
            else vars(module.PRINT_OPTS).pop(key, None)
        ),
    ),
    _by_attributes("plotly", "plotly.io._templates", lambda m: m.templates, "default"),
    _by_attributes("plotly", "plotly.express", lambda m: m.defaults, *_DEFAULTS),
]
# The libraries' functions that change nothing but the settings above, or a random generator.
SEEN_SETTERS = frozenset(
    """set_option reset_option set_printoptions seterr set_config set_cpu_count
    set_default_dtype set_grad_enabled set_num_threads use_deterministic_algorithms
    set_float32_matmul_precision set_rng_state setstate set_state setrecursionlimit
    setlocale setfirstweekday set set_theme set_style set_context set_palette set_cmap
    reset_defaults reset_orig resetwarnings enable_grad""".split()  # noqa: SIM905
)


def read(group: SettingGroup) -> Values | None:
    """A group's present values. None if its module is not loaded, or is only partly so."""
    with contextlib.suppress(Exception):
        return group.read(sys.modules[group.module])
    return None
