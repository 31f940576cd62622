"""Call one compiled kernel from another by its address, so that each is built and cached alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.record import tile_type


@intrinsic
def call_at(context: Any, address: Any, *args: Any) -> Any:
    """Call a kernel that returns None, as Numba would by name. Returns whether it raised."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, args)
        function = builder.inttoptr(values[0], kind.as_pointer())
        unpacked = cgutils.unpack_tuple(builder, values[1])
        status, _ = context.call_conv.call_function(builder, function, types.none, args, unpacked)
        return status.is_error

    return types.boolean(address, types.StarArgTuple.from_types(args)), generate


class Step:
    """A kernel that is compiled, or loaded from the cache, when its address is first wanted.

    It takes a Tile or, if `n_integers` is given, that many integers. A function that is made in
    several versions needs a `variant` to tell them apart, and may close over plain numbers only.
    """

    def __init__(self, function: Callable[..., None], *variant: Any, n_integers: int = 0) -> None:
        function.__qualname__ = "_".join(map(str, [function.__name__, *variant]))
        self.signature = (types.int64,) * n_integers or (tile_type,)
        self._function = function

    @cached_property
    def kernel(self) -> Any:
        return entry(is_wrapped=self.signature != (tile_type,))(self._function)

    @cached_property
    def address(self) -> int:
        self.kernel.compile(self.signature)
        result = self.kernel.overloads[self.signature]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
