"""Read the x86 assembly of compiled kernels, and find the loops that are not packed.

`python -m tests.kernels.assembly` does so for the processor in NUMBA_CPU_NAME. It runs no kernel,
so that need not be this machine's.
"""

import json
import re

import numba
import numpy as np
from scipy.sparse.csgraph import connected_components

from fastmle.families import FAMILIES, choose_family
from fastmle.kernels.jit.llvm import LANES
from fastmle.kernels.jit.objects import module_of, target_machine
from fastmle.kernels.losses import rowwise, softmax
from fastmle.kernels.losses.tile_function import tile_function
from fastmle.kernels.readers import row_major, strided
from fastmle.kernels.sums import gram, pairs, products, tile

ARITHMETIC = re.compile(r"^\tv?(add|sub|mul|div|sqrt|fn?m(?:add|sub))\d*([ps])[ds]\t(.*)", re.M)
LABEL = r"\.?LBB\d+_\d+"


def routines(function, signature, **options):
    """The assembly of each routine. A kernel from the cache has none, so it is compiled again."""
    kernel = numba.njit(signature, **options)(function)
    pieces = re.split(r"^(_+ZN\w+):$", kernel.inspect_asm(signature), flags=re.M)
    found = zip(pieces[1::2], pieces[2::2], strict=True)
    return {symbol: text for symbol, text in found if "cpython" not in symbol}


def in_loops(assembly):
    """The basic blocks that lie on a cycle. What merely sets a loop up does not count."""
    blocks = re.split(
        rf"^(?={LABEL}:)", re.sub(r"^\tj.*\n", r"\g<0>LBB0_0:\n", assembly, flags=re.M), flags=re.M
    )
    numbers = {block.partition(":")[0]: k for k, block in enumerate(blocks)}
    in_tables = re.findall(rf"^\t\.(?:long|quad)\t({LABEL})", assembly, re.M)
    leads_to = np.zeros((len(blocks), len(blocks) + 1), bool)
    for k, block in enumerate(blocks):
        targets = re.findall(rf"^\tj\w+\t({LABEL})", block, re.M)
        targets += in_tables if re.search(r"^\tjmpq?\t\*", block, re.M) else []
        leads_to[k, [numbers[label] for label in targets]] = True
        leads_to[k, k + 1] |= not re.search(r"^\t(jmp|ret)", block, re.M)
    component = connected_components(leads_to[:, :-1], connection="strong")[1]
    is_cyclic = (np.bincount(component)[component] > 1) | leads_to.diagonal()
    return "".join(block for block, kept in zip(blocks, is_cyclic, strict=True) if kept)


def faults(symbol, assembly):
    loops = in_loops(assembly)
    found = ARITHMETIC.findall(loops)
    # Scattering the sums of a tile's non-zero columns takes scalar additions. So does converting
    # 64-bit integers, without AVX-512.
    allowed = {"add"} if re.search("add_gram", symbol) else set()
    problems = [f"scalar {name}" for name, kind, _ in found if kind == "s" and name not in allowed]
    problems += re.findall(r"\b_?(?:exp|log|log1p)\b", assembly)
    if found and LANES == 8 and not any("zmm" in operands for *_, operands in found):
        problems.append("narrow registers")
    return sorted({*problems})


def hot_steps():
    yield from (softmax.multinomial, rowwise.kept_product, pairs.add_predictor)
    yield from (pairs.add_gradient, pairs.add_block)
    for reader in row_major, strided:
        yield from (reader.add_predictor, reader.add_gradient, reader.fill_copy)
    for is_narrow in False, True:
        yield from (tile.add_gradient_and_scale(is_narrow), gram.add_gram(is_narrow))
    yield from (tile.add_predictor, row_major.add_gradient_and_narrow, products.add_narrow_gram)
    yield from (products.add_predictors, products.add_by_class)


def inspect_kernels():
    """For each step, the faults of its routines. LLVM chooses which of those are inlined."""
    found = {}
    for number, step in enumerate(hot_steps()):
        kernel, name = step.kernel, step.kernel.py_func.__name__
        options = {key: value for key, value in kernel.targetoptions.items() if key != "nopython"}
        texts = routines(kernel.py_func, step.signature, **options).values()
        problems = [fault for text in texts for fault in faults(name, text)]
        has_loop = any(ARITHMETIC.search(in_loops(text)) for text in texts)
        found[f"{number} {name}"] = problems if has_loop else ["no loop was found"]
    for name in FAMILIES.keys() - {"multinomial"}:
        family = choose_family(name, theta=2.0 if name == "negative-binomial" else None)
        function = tile_function(family.loss.graph, 0, 0 if family.predictors else None)
        text = target_machine().emit_assembly(module_of("tile", function.emit))
        found[name] = faults(name, text) if ARITHMETIC.search(in_loops(text)) else ["no loop"]
    return found


if __name__ == "__main__":
    print(json.dumps(inspect_kernels()))
