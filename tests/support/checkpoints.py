"""PyTorch checkpoints without PyTorch: Python's own pickle and zipfile, and stand-ins for torch."""

import collections
import io
import pickle
import sys
import types
import zipfile
from dataclasses import dataclass
from unittest import mock

import numpy as np

STORAGES = {"float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16"}
STORAGES |= {"int64": "Long", "int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte"}
STORAGES |= {"bool": "Bool", "complex64": "ComplexFloat", "complex128": "ComplexDouble"}
MODULES = {name: types.ModuleType(name) for name in ("torch", "torch._utils", "torch.storage")}


def stand_in(module, name):
    """Something that pickles as this global."""
    if not hasattr(MODULES[module], name):
        setattr(MODULES[module], name, type(name, (), {"__module__": module}))
    return getattr(MODULES[module], name)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@dataclass
class Storage:
    array: np.ndarray


def utility(name, *arguments):
    return Call(stand_in("torch._utils", name), *arguments)


def tensor(view, *metadata):
    """A NumPy array, which shares its storage with the other views of the same base."""
    base = view if view.base is None else view.base
    offset = (view.ctypes.data - base.ctypes.data) // view.itemsize if view.size else 0
    strides = tuple(stride // view.itemsize for stride in view.strides)
    arguments = Storage(base), offset, view.shape, strides, False, collections.OrderedDict()
    if view.dtype.name in STORAGES:
        return utility("_rebuild_tensor_v2", *arguments, *metadata)
    return utility("_rebuild_tensor_v3", *arguments, stand_in("torch", view.dtype.name), *metadata)


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def members(content, protocol=2, order="little"):
    storages = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, storage):
            if not isinstance(storage, Storage):
                return None
            array = storage.array
            key = storages.setdefault(id(array), (str(len(storages)), array))[0]
            if kind := STORAGES.get(array.dtype.name):
                return "storage", stand_in("torch", kind + "Storage"), key, "cuda:0", array.size
            return "storage", stand_in("torch.storage", "UntypedStorage"), key, "cpu", array.nbytes

    file = io.BytesIO()
    with mock.patch.dict(sys.modules, MODULES):
        Pickler(file, protocol).dump(content)
    found = {"top/data.pkl": file.getvalue(), "top/byteorder": order.encode()}
    for key, array in sorted(storages.values(), key=lambda storage: storage[0]):
        found[f"top/data/{key}"] = (array.byteswap() if order == "big" else array).tobytes("A")
    return found


def checkpoint(content, **how):
    return zipped(members(content, **how))


def random_view(rng, base):
    """Of a flat array: sliced, reshaped, transposed, and perhaps broadcast."""
    shape = rng.integers(1, 6, rng.integers(0, 4))
    start = rng.integers(base.size - shape.prod())
    view = base[start : start + shape.prod()].reshape(shape)
    view = view[*(slice(rng.integers(2), None, rng.integers(1, 3)) for _ in shape), ...]
    view = view.transpose(rng.permutation(view.ndim))
    return np.broadcast_to(view, (3, *view.shape)) if rng.random() < 0.15 else view
