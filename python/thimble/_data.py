"""Arrays, tensors and loaders, on their way to the library and back."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thimble._core import Error

if TYPE_CHECKING:
    from thimble._core import _Array

# A path; an array or tensor whose first axis is the sample; a tuple or dict of those, one for each
# input; or any other iterable, such as a DataLoader, of batches in one of those forms.
Data: TypeAlias = Any
Port: TypeAlias = tuple[str, Sequence[int]]


def is_tensor(value: object) -> bool:
    # A program that has not imported PyTorch has no tensors.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def to_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value  # NumPy has no bfloat16
    array = np.asarray(value)
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise Error(f"the data holds {array.dtype}; give arrays or tensors of plain numbers")
    return array


def is_one_batch(data: Data) -> bool:
    return isinstance(data, tuple | Mapping) or hasattr(data, "__array__")


def batches(data: Data) -> Iterator[Any]:
    if is_one_batch(data):
        return iter([data])
    # A Dataset need only have __getitem__.
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise Error(f"a {type(data).__name__} is not data; give arrays, a DataLoader or a path")
    iterator: Iterator[Any] = iter(data)
    return iterator


def split_batch(batch: Any, names: Sequence[str]) -> list[Any]:
    """An item for each input, and then whatever else the batch has, such as its labels."""
    if isinstance(batch, Mapping):
        if missing := [name for name in names if name not in batch]:
            raise Error(f"the data has {list(batch)}, and lacks the model's inputs {missing}")
        return [batch[name] for name in names]
    is_row = isinstance(batch, list) and all(isinstance(item, int | float) for item in batch)
    items = list(batch) if isinstance(batch, tuple | list) and not is_row else [batch]
    if len(items) < len(names):
        raise Error(f"the model takes the inputs {list(names)}, and the data has {len(items)}")
    return items


class Samples:
    """Data that is read when the model's inputs are known. It keeps any labels that it finds."""

    def __init__(self, data: Data, limit: int | None = None) -> None:
        if limit is not None and limit < 1:
            raise Error(f"max_samples is {limit}; it must be at least 1")
        if limit is not None and is_path(data):
            raise Error(f"max_samples does not apply to a path; load {data} and give its samples")
        self._data = data
        self._limit = limit
        self._arrays: list[_Array] | None = None
        self.labels: list[Any] = []

    def __call__(self, ports: Sequence[Port]) -> Path | list[_Array]:
        if is_path(self._data):
            return Path(self._data)
        if self._arrays is None:  # a generator can be read only once
            self._arrays = [_flatten(array) for array in self._gather(ports)]
        return self._arrays

    def _gather(self, ports: Sequence[Port]) -> list[NDArray[Any]]:
        columns: list[list[NDArray[Any]]] = [[] for _ in ports]
        count = 0
        for batch in batches(self._data):
            items = split_batch(batch, [name for name, _ in ports])
            for column, item, (_, shape) in zip(columns, items, ports, strict=False):
                array = to_numpy(item)
                # What a loader or list holds may be single samples.
                is_single = array.ndim < len(shape) or array.ndim == len(shape) <= 1
                needs_axis = array.ndim == 0 or (is_single and not is_one_batch(self._data))
                column.append(array[None] if needs_axis else array)
            self.labels += items[len(ports) : len(ports) + 1]
            count += len(columns[0][-1]) if columns else 1
            if self._limit is not None and count >= self._limit:
                break
        for column in columns:
            if len(shapes := {array.shape[1:] for array in column}) > 1:
                raise Error(f"the data's samples differ in shape: {sorted(shapes)}")
        return [np.concatenate(column)[: self._limit] for column in columns if column]


def _flatten(array: NDArray[Any]) -> _Array:
    native = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return "", array.dtype.kind, array.itemsize, list(array.shape), native.tobytes()


def from_library(array: _Array) -> NDArray[Any]:
    _, kind, width, shape, contents = array
    return np.frombuffer(contents, f"<{kind}{width}").reshape(shape).copy()
