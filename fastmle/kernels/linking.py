"""Call one compiled kernel from another by its address, so that each is built and cached alone."""

from typing import Any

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


def address_of(kernel: Any, *arguments: Any) -> int:
    """Of the build for arguments like these. The caller must pass the very same types."""
    signature = tuple(map(numba.typeof, arguments))
    kernel.compile(signature)
    result = kernel.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
