"""Call one compiled kernel from another by its address, so that each is built and cached alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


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


class Build(NamedTuple):
    """Neither way in checks its arguments, so callers must always pass the very same types."""

    address: int
    call: Callable[..., Any]  # From Python. Numba would spend a tenth of a small fit on the check.


def build_for(kernel: Any, *arguments: Any) -> Build:
    signature = tuple(map(numba.typeof, arguments))
    call, result = kernel.compile(signature), kernel.overloads[signature]
    return Build(result.library.get_pointer_to_function(result.fndesc.llvm_func_name), call)
