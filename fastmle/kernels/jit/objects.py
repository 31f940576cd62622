"""Compile LLVM's code without Numba, load it, and keep it beside Numba's cache."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding, ir
from numba import config
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from fastmle.kernels.jit.compile import FINGERPRINT, announce, cache_folder
from fastmle.kernels.jit.llvm import I32, I64

_CHECKSUM_BYTES = 32


def target_machine() -> Any:
    """Make LLVM's target machine for the processor that Numba compiles for."""
    settings: Any = config
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    name, features = settings.CPU_NAME, settings.CPU_FEATURES
    return target.create_target_machine(
        cpu=binding.get_host_cpu_name() if name is None else name,
        features=get_host_cpu_features() if features is None else features,
        reloc="static" if target.name.startswith("x86") else "default",
        jit=True,
    )


@cache
def _engine() -> tuple[Any, Any]:
    """Make the engine and its machine once. The engine holds all loaded code, so it must last."""
    machine = target_machine()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine), machine


def module_of(name: str, emit: Callable[[Any, Any], None]) -> Any:
    """Build a module of one function, whose body `emit` writes.
    The function takes one integer, in Numba's calling convention."""
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(I32, [I64, I64, I64]), name)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(builder, function.args[2])  # The first two are for a result and an exception.
    builder.ret(I32(0))
    return binding.parse_assembly(str(module))


def _cached(path: Path) -> bytes | None:
    """Read cached code, if the checksum that leads it matches. Damaged code would crash."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(code := content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
            return code
    return None


def _keep(path: Path, code: bytes) -> None:
    with suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (draft := Path(folder, path.name)).write_bytes(hashlib.sha256(code).digest() + code)
        os.replace(draft, path)


def address_of_code(key: str, emit: Callable[[Any, Any], None]) -> int:
    """Compile or load the function that `emit` writes, and return its address.
    `key` must tell it from all others that the same version of the kernels emits."""
    name = "graph_" + hashlib.sha256(f"{FINGERPRINT} {key}".encode()).hexdigest()[:32]
    with global_compiler_lock:
        engine, machine = _engine()
        if address := engine.get_function_address(name):
            return int(address)
        path = (folder := cache_folder()) and folder / f"{name}.o"
        if not (code := path and _cached(path)):
            announce()
            code = machine.emit_object(module_of(name, emit))
            if path:
                _keep(path, code)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(name))
