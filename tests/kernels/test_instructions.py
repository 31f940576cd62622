"""The hot loops must stay packed: a scalar one gives the same answer, several times later."""

import platform
import re

import numba
import numpy as np
import pytest

import fastmle
from fastmle.families import FAMILIES
from fastmle.kernels.fused import add_blocks
from fastmle.kernels.jit.llvm import LANES
from fastmle.kernels.losses import likelihoods

pytestmark = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="It reads x86 assembly"
)
ARITHMETIC = re.compile(r"^\tv?(?:add|sub|mul|div|sqrt|fn?m(?:add|sub)\d+)([ps])d\t(.*)", re.M)


def routines(function, signature, **options):
    """The assembly of each routine. A kernel from the cache has none, so it is compiled again."""
    kernel = numba.njit(signature, **options)(function)
    pieces = re.split(r"^(_+ZN\w+):$", kernel.inspect_asm(signature), flags=re.M)
    found = zip(pieces[1::2], pieces[2::2], strict=True)
    return {symbol: text for symbol, text in found if "cpython" not in symbol}


def routines_of(kernel, signature):
    options = {key: value for key, value in kernel.targetoptions.items() if key != "nopython"}
    return routines(kernel.py_func, signature, **options)


def is_packed(assembly):
    """A few scalar instructions set the loops up. No maths goes to the C library."""
    found = ARITHMETIC.findall(assembly)
    packed = [operands for kind, operands in found if kind == "p"]
    is_wide = LANES == 4 or any("zmm" in operands for operands in packed)
    calls_maths = re.search(r"\b_?(exp|log|log1p)\b", assembly)
    return len(packed) > 4 * (len(found) - len(packed)) and is_wide and not calls_maths


def test_the_fused_pass():
    fastmle.squared_loss([0, 0], [[1]], [1])
    dense = next(types for types in add_blocks.signatures if types[4] == numba.types.none)
    found = routines_of(add_blocks, dense)
    # Which stages are inlined is LLVM's choice, so all that have any arithmetic are looked at.
    stages = {symbol: text for symbol, text in found.items() if ARITHMETIC.search(text)}
    assert any("add_blocks" in symbol for symbol in stages)
    scalar = [symbol for symbol, text in stages.items() if not is_packed(text)]
    assert [symbol for symbol in scalar if "add_by_cluster" not in symbol] == []  # It scatters.


@pytest.mark.parametrize("name", [*FAMILIES, "logistic_of_bits", "logistic_of_signs"])
def test_tile_functions(name):
    likelihoods.address(name)
    kernel = getattr(likelihoods, name)
    found = routines_of(kernel, kernel.signatures[0])
    assert is_packed(next(text for symbol, text in found.items() if "likelihoods" in symbol))


def test_a_plain_loop_would_be_noticed():
    def loss(eta):
        total = 0.0
        for value in eta:
            total += np.log1p(np.exp(value))
        return total

    found = routines(loss, (numba.float64[::1],))
    assert found
    assert not any(map(is_packed, found.values()))
