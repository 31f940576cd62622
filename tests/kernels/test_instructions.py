"""The hot loops must stay packed: a scalar one gives the same answer, several times later."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite.binding import llvm_version_info

from tests.kernels.assembly import faults, inspect_kernels, routines

pytestmark = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="It reads x86 assembly"
)


def assert_packed(found):
    assert len(found) > 15
    assert {symbol: found_in for symbol, found_in in found.items() if found_in} == {}


def test_this_processor():
    assert_packed(inspect_kernels())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("znver4", "+avx512f"),
        ("icelake-server", "+avx512f"),
        ("haswell", ""),
        ("znver2", ""),
        ("generic", ""),
    ],
)
def test_other_processors(name, features):
    if name == "znver4" and llvm_version_info < (16,):
        pytest.skip("This LLVM is older than that processor")
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.assembly"],
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    assert_packed(json.loads(done.stdout))


def dot(values):
    total = 0.0
    for value in values:
        total += value * value
    return total


def softplus(values):
    for i in range(len(values)):
        values[i] = np.log1p(np.exp(values[i]))


@pytest.mark.parametrize("loop", [dot, softplus])
def test_a_plain_loop_is_noticed_even_where_scalar_additions_are_allowed(loop):
    [assembly] = routines(loop, (numba.float64[::1],), no_cfunc_wrapper=True).values()
    assert faults("add_gram", assembly)
