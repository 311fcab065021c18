"""Bundles of arrays and numbers that reach a kernel as one pointer.

A tuple of arrays is copied at every call and reference-counted on the way, which costs more than a
change statistic does. A `Struct` keeps its fields' addresses and shapes in a small table instead.
"""

import inspect
import operator
from typing import Annotated, Any, ClassVar, get_args

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numba.np.numpy_support import as_dtype


class _FieldArray(types.Array):
    """An array whose indices never count from the end, which saves a test at every access."""

    def __init__(self, dtype: types.Type, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"field({dtype}, {ndim}d)")


Ints = Annotated[np.ndarray, _FieldArray(types.int32, 1)]
IntTable = Annotated[np.ndarray, _FieldArray(types.int32, 2)]
Longs = Annotated[np.ndarray, _FieldArray(types.int64, 1)]
Words = Annotated[np.ndarray, _FieldArray(types.uint64, 1)]
BitTable = Annotated[np.ndarray, _FieldArray(types.uint64, 2)]
Floats = Annotated[np.ndarray, _FieldArray(types.float64, 1)]
FloatTable = Annotated[np.ndarray, _FieldArray(types.float64, 2)]

_SCALARS = {int: types.int64, float: types.float64}
_WORD = ir.IntType(64)
_PADDING = 16


def unshared(values: np.ndarray) -> np.ndarray:
    """Copy a small array that a thread writes all the time, onto cache lines that no other thread uses."""
    padded = np.zeros(len(values) + 2 * _PADDING, dtype=values.dtype)
    padded[_PADDING:-_PADDING] = values
    return padded[_PADDING:-_PADDING]


class StructType(types.Type):
    """The numba type of a `Struct`: each field's first word in the table, and its type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        self.fields = fields
        super().__init__(name)


class Struct:
    """Base class whose annotated fields are shared between Python and kernels.

    Kernels may set the numbers and write into the arrays; only Python may replace an array.
    """

    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        if Struct in cls.__bases__:
            kinds = inspect.get_annotations(cls, eval_str=True)
            fields, word = {}, 0
            for name, kind in kinds.items():
                fields[name] = (word, _SCALARS.get(kind) or get_args(kind)[1])
                word += 1 + getattr(fields[name][1], "ndim", 0)
            cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__name__}", fields)

    def __init__(self, **fields: Any) -> None:
        self._words = unshared(np.zeros(3 * len(self._numba_type_.fields), dtype=np.int64))
        self.address = self._words.ctypes.data
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        word, kind = self._numba_type_.fields.get(name, (0, None))
        if isinstance(kind, types.Array):
            value = np.ascontiguousarray(value, dtype=as_dtype(kind.dtype))
            if value.ndim != kind.ndim:
                raise TypeError(f"{name} must have {kind.ndim} dimensions, not {value.ndim}")
            self._words[word : word + 1 + kind.ndim] = (value.ctypes.data, *value.shape)
        elif kind is not None:
            self._words.view(as_dtype(kind))[word] = value
            return
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        word, kind = self._numba_type_.fields.get(name, (0, None))
        if kind not in _SCALARS.values():
            raise AttributeError(name)
        return self._words.view(as_dtype(kind))[word].item()

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} holds addresses, so it cannot be copied or pickled.")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(StructType)
def _unbox(kind: StructType, instance: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(instance, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> types.Type | None:
        return kind.fields[name][1] if name in kind.fields else None


def _scalar_pointer(context: Any, builder: Any, table: Any, word: int, kind: types.Type) -> Any:
    return builder.bitcast(builder.gep(table, [_WORD(word)]), context.get_value_type(kind).as_pointer())


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, table: Any, name: str) -> Any:
    word, kind = struct.fields[name]
    if not isinstance(kind, types.Array):
        return builder.load(_scalar_pointer(context, builder, table, word, kind))
    address, *shape = loads = [
        builder.load(builder.gep(table, [_WORD(word + k)])) for k in range(1 + kind.ndim)
    ]
    for load in loads:
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    element = context.get_data_type(kind.dtype)
    size = _WORD(context.get_abi_sizeof(element))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(address, element.as_pointer()),
        shape=shape,
        strides=[*(builder.mul(size, length) for length in shape[1:]), size],
        itemsize=size,
        meminfo=None,
    )
    return array._getvalue()


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    word, kind = signature.args[0].fields[name]
    if isinstance(kind, types.Array):
        raise TypeError(f"a kernel may write into {name}, but not replace it")
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    builder.store(value, _scalar_pointer(context, builder, arguments[0], word, kind))


register_model(_FieldArray)(models.ArrayModel)


def _item_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    if isinstance(index, types.Integer):
        given = [(arguments[1], index)]
    else:
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True))
    indices = [context.cast(builder, value, found, types.intp) for value, found in given]
    return cgutils.get_item_pointer(context, builder, kind, array, indices, wraparound=False)


def _is_item(signature: Any) -> bool:
    kind, index = signature.args[:2]
    indices = index if isinstance(index, types.BaseTuple) else [index]
    return len(indices) == kind.ndim and all(isinstance(each, types.Integer) for each in indices)


@lower_builtin(operator.getitem, _FieldArray, types.Integer)
@lower_builtin(operator.getitem, _FieldArray, types.BaseTuple)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if _is_item(signature):
        return builder.load(_item_pointer(context, builder, signature, arguments))
    return _as_plain_array(operator.getitem, context, builder, signature, arguments)


@lower_builtin(operator.setitem, _FieldArray, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if not _is_item(signature):
        return _as_plain_array(operator.setitem, context, builder, signature, arguments)
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, _item_pointer(context, builder, signature, arguments))
    return context.get_dummy_value()


def _as_plain_array(function: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    plain = signature.replace(args=(signature.args[0].copy(), *signature.args[1:]))
    return context.get_function(function, plain)(builder, arguments)


def struct_reader(cls: type[Struct]) -> Any:
    """Make the function with which a kernel turns an address into an instance of `cls`."""

    @intrinsic
    def struct_at(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], _WORD.as_pointer())

        return cls._numba_type_(types.int64), generate

    return struct_at


def function_caller(signature: Any) -> Any:
    """Make ``call(address, arguments)``, with which a kernel calls compiled functions of this signature."""

    @intrinsic
    def call(typing: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, outer: Any, values: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, values[1]), arguments, signature.args, strict=True)
            cast = [context.cast(builder, value, found, wanted) for value, found, wanted in given]
            shape = context.call_conv.get_function_type(signature.return_type, signature.args)
            callee = builder.inttoptr(values[0], shape.as_pointer())
            status, result = context.call_conv.call_function(
                builder, callee, signature.return_type, signature.args, cast
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return signature.return_type(types.int64, arguments), generate

    return call
