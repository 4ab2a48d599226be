"""Sorts types by how a fingerprint of their instances is taken."""

import collections
import enum
import functools
import io
import re
import types
from collections.abc import Callable
from typing import Any

from cellwright.guest.analysis.known_libraries import is_client
from cellwright.guest.sources.connections import is_live_type

_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_HEAP_TYPE = 1 << 9
# Immutable types whose repr describes them fully.
_BY_TEXT = re.compile(
    r"builtins\.(range|slice|ellipsis|NotImplementedType|builtin_function_or_method)"
    r"|builtins\.(method|wrapper|classmethod)_descriptor"
    r"|(datetime|decimal|fractions|pathlib|zoneinfo|uuid|typing)\..*|torch\.d\w+"
    r"|numpy\.(ufunc|dtypes\..*|dtype.*|_ArrayFunctionDispatcher)|pandas\._libs\.tslibs\..*"
    r"|pandas\.(Timestamp|Timedelta|Period|.*NAType|.*NaTType)|types\.(GenericAlias|UnionType)"
)
# Functions of other kinds: Cython's, and our own around the random generators' seeds.
_BY_NAME = re.compile(
    r".*\.(cython_function_or_method|fused_cython_function|generator_use\._\w*Setter)"
)
_SAYS_NOTHING = re.compile(
    r"logging\..*|_thread\..*|weakref\..*|_abc\..*|dataclasses\._.*|builtins\.(getset|member)_descriptor"
)


def name_of(kind: Any) -> str:
    return f"{getattr(kind, '__module__', '')}.{getattr(kind, '__qualname__', '')}"


def _is_native(kind: type) -> bool:
    members = vars(kind).values()
    return not kind.__flags__ & _HEAP_TYPE or any(
        type(member) in _NATIVE_METHODS and member.__objclass__ is kind for member in members
    )


def _classify(kind: type) -> tuple[str, Any, list[Any]]:
    """Returns the Fingerprinter method for a type, its first native base, and its slots."""
    bases = kind.__mro__
    native = next(filter(_is_native, bases))
    members = (member for base in bases[: bases.index(native)] for member in vars(base).values())
    slots = [member for member in members if type(member) is types.MemberDescriptorType]
    places = {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in bases}
    rules = (
        ("_module", issubclass(kind, types.ModuleType)),
        ("_class", issubclass(kind, type)),
        ("_function", kind is types.FunctionType),
        ("_name", _BY_NAME.fullmatch(name_of(kind))),
        ("_generator", kind is types.GeneratorType),
        ("_memo", kind is type(classify)),
        ("_pattern", kind is re.Pattern),
        ("_random", places & {"random.Random", "numpy.RandomState"}),
        ("_member", issubclass(kind, enum.Enum)),
        ("_nothing", _SAYS_NOTHING.fullmatch(name_of(kind))),
        ("_text", _BY_TEXT.fullmatch(name_of(kind))),
        ("_number", "numpy.generic" in places),
        ("_array", "numpy.ndarray" in places),
        ("_table", "pandas.NDFrame" in places),
        ("_index", "pandas.Index" in places),
        ("_arrow", places & {"pyarrow.ChunkedArray", "pyarrow.Array", "pyarrow.Table"}),
        ("_polars", places & {"polars.DataFrame", "polars.Series"}),
        ("_tensor", "torch.Tensor" in places),
        ("_figure", places & {"matplotlib.Artist", "matplotlib.Colorbar", "seaborn._BaseGrid"}),
        ("_connection", is_client(name_of(kind).partition(".")[0]) and is_live_type(kind)),
        ("_nothing", places & {"comm.BaseComm", "ipykernel.Comm"}),
        ("_widget", "ipywidgets.Widget" in places),
        ("_file", issubclass(kind, io.IOBase)),
    )
    return next((method for method, holds in rules if holds), "_object"), native, slots


classify: Callable[[type], tuple[str, Any, list[Any]]] = functools.lru_cache(512)(_classify)
# What a few native types hold, by attribute.
ATTRIBUTES: dict[type, tuple[str, ...]] = {
    object: (),
    types.SimpleNamespace: (),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    collections.deque: ("maxlen",),
    collections.defaultdict: ("default_factory",),
    # An lru_cache has its `__wrapped__` among its ordinary attributes.
    type(classify): (),
}
