"""The Numba type of a Tile: an address, whose attributes are read from the record there."""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from fastmle.kernels.arguments import ARRAYS, PLACES
from fastmle.kernels.jit.llvm import I64


class TileType(types.Type):
    def __init__(self) -> None:
        super().__init__("Tile")


@register_model(TileType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TileType) -> None:
        super().__init__(manager, kind, I64)


tile_type = TileType()


def _type_of(name: str) -> Any:
    if name not in ARRAYS:
        return types.int64
    code, n_axes, _ = ARRAYS[name]
    return types.Array(from_dtype(np.dtype(code)), n_axes, "C")


@infer_getattr
class _Attributes(AttributeTemplate):
    key = TileType

    def generic_resolve(self, kind: Any, name: str) -> Any:  # type: ignore[override]
        return _type_of(name) if name in PLACES else None


def _pointer(builder: Any, tile: Any, name: str, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(tile, I64(8 * (PLACES[name] + offset))), I64.as_pointer())


def integer_in(builder: Any, tile: Any, name: str) -> Any:
    return builder.load(_pointer(builder, tile, name))


def array_in(builder: Any, tile: Any, name: str) -> tuple[Any, list[Any]]:
    """The address and shape of one of the tile's arrays."""
    _, n_axes, index = ARRAYS[name]
    address, step, *shape = (
        builder.load(_pointer(builder, tile, name, k)) for k in range(2 + n_axes)
    )
    if index:
        address = builder.add(address, builder.mul(step, integer_in(builder, tile, index)))
    return address, shape


@lower_getattr_generic(TileType)
def _get(context: Any, builder: Any, kind: Any, tile: Any, name: str) -> Any:
    if name not in ARRAYS:
        return integer_in(builder, tile, name)
    (code, n_axes, _), array_type = ARRAYS[name], _type_of(name)
    address, shape = array_in(builder, tile, name)
    array, size = context.make_array(array_type)(context, builder), I64(int(code[1]))
    strides = [builder.mul(shape[1], size), size] if n_axes > 1 else [size]
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


@lower_setattr_generic(TileType)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    value = context.cast(builder, values[1], signature.args[1], types.int64)
    builder.store(value, _pointer(builder, values[0], name))


def _tile_at(context: Any, address: Any) -> Any:
    return tile_type(types.int64), lambda context, builder, signature, values: values[0]


tile_at: Any = intrinsic(_tile_at)
