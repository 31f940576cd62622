"""Call one compiled kernel from another by its address, so that each is built and cached alone."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastmle.kernels.jit.compile import entry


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


class Linked:
    """A kernel, built for the arguments of its first call. Later ones must have the same types.

    Nothing checks that: Numba's look at the named tuples would cost a small fit 5%.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._result: Any = None
        self._address = 0

    def _build(self, arguments: tuple[Any, ...]) -> Any:
        if self._result is None:
            signature = tuple(map(numba.typeof, arguments))
            self._kernel.compile(signature)
            result = self._kernel.overloads[signature]
            self._address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
            self._result = result
        return self._result

    def __call__(self, *arguments: Any) -> Any:
        return self._build(arguments).entry_point(*arguments)

    def address(self, *arguments: Any) -> int:
        """For `call_at`."""
        self._build(arguments)
        return self._address


class ByAddress:
    """A function that only other kernels call. `example` shows the types of its arguments."""

    def __init__(self, example: tuple[Any, ...], function: Callable[..., None]) -> None:
        self.kernel, self._example = entry()(function), example

    @cached_property
    def address(self) -> int:
        """For `call_at`. The first use compiles the function, or loads it from the cache."""
        return Linked(self.kernel).address(*self._example)


def by_address(*example: Any) -> Callable[[Callable[..., None]], ByAddress]:
    return partial(ByAddress, example)
