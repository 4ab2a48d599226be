"""Pickles a cell's values so that they come back as they were, or not at all."""

from __future__ import annotations

import importlib
import io
import marshal
import os
import pickle
import pkgutil
import sys
import types
from typing import Any

from cellwright.guest.analysis import random_state
from cellwright.guest.dataflow import data_fingerprints, kernel_state

_OF_A_FUNCTION = (
    *("__defaults__", "__kwdefaults__", "__dict__", "__annotations__"),
    *("__name__", "__qualname__", "__doc__"),
)


def _function(code: bytes, closure: tuple[Any, ...] | None) -> Any:
    return types.FunctionType(marshal.loads(code), kernel_state.namespace, None, None, closure)


def _cell() -> Any:
    return types.CellType()


def _set_all(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _closed_file(name: Any, mode: str, encoding: str | None) -> Any:
    with open(
        name, mode, encoding=encoding, opener=lambda *_: os.open(os.devnull, os.O_RDWR)
    ) as file:
        return file


def _view(base: Any, offset: int, shape: Any, dtype: Any, strides: Any, is_writable: bool) -> Any:
    view = sys.modules["numpy"].ndarray(shape, dtype, base.ravel("K"), offset, strides)
    view.flags.writeable = is_writable
    return view


def _with_gradient(kind: Any, data: Any, attributes: dict[str, Any]) -> Any:
    tensor = data if type(data) is kind else kind(data)
    _set_all(tensor, attributes)
    return tensor


class ValuePickler(pickle.Pickler):
    """Pickles modules, the notebook's functions, views and gradients too."""

    def __init__(self, file: Any, remade: set[str], bases: set[int]) -> None:
        """`remade` are the written names that a definition will bind again before loading.

        `bases` are the ids of arrays of which several variables have views.
        """
        super().__init__(file, protocol=5)
        self._remade, self._bases = remade, bases

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if kind is types.FunctionType and value.__globals__ is kernel_state.namespace:
            return self._own_function(value)
        if kind.__name__ in ("Random", "RandomState") and (place := random_state.place_of(value)):
            return pkgutil.resolve_name, (place,)
        if kind is types.CellType:
            return _cell, (), {"cell_contents": value.cell_contents}, None, None, _set_all
        if kind in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter) and value.closed:
            return _closed_file, (value.name, value.mode, getattr(value, "encoding", None))
        if kind.__name__ == "ndarray" and value.base is not None:
            return self._shared_view(value)
        is_tensor = kind.__name__ in ("Tensor", "Parameter") and kind.__module__.startswith("torch")
        if is_tensor and value.is_leaf and value.grad is not None:
            attributes = {**vars(value), "requires_grad": value.requires_grad, "grad": value.grad}
            return _with_gradient, (kind, value.detach(), attributes)
        return NotImplemented

    def _own_function(self, value: types.FunctionType) -> Any:
        name = value.__qualname__
        if kernel_state.namespace.get(name) is value and name in self._remade:
            return NotImplemented
        attributes = {attribute: getattr(value, attribute) for attribute in _OF_A_FUNCTION}
        made = marshal.dumps(value.__code__), value.__closure__
        return _function, made, attributes, None, None, _set_all

    def _shared_view(self, value: Any) -> Any:
        base = data_fingerprints.base_of(value)
        if base is value or id(base) not in self._bases or value.dtype.hasobject:
            return NotImplemented
        if not (base.flags.c_contiguous or base.flags.f_contiguous):
            raise pickle.PicklingError("a view of scattered memory")
        start, whole = (one.__array_interface__["data"][0] for one in (value, base))
        layout = value.shape, value.dtype, value.strides, value.flags.writeable
        return _view, (base, start - whole, *layout)


class ReferencePickler(ValuePickler):
    """Stores earlier variables by name. It is slower, as pickle asks it about each object."""

    def __init__(self, file: Any, remade: set[str], bases: set[int], names: dict[int, str]) -> None:
        super().__init__(file, remade, bases)
        self._names = names

    def persistent_id(self, value: Any) -> str | None:
        return self._names.get(id(value))


class ValueUnpickler(pickle.Unpickler):
    """Takes what was stored by name from the kernel's namespace."""

    def persistent_load(self, name: str) -> Any:
        value = kernel_state.namespace[name.removesuffix(".base")]
        return data_fingerprints.base_of(value) if name.endswith(".base") else value
