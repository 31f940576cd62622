"""Measure the comparison itself: on identical code, and on faults planted in one case of HEAD."""

import argparse
import contextlib
import io
import time

from bench.tracking.compare import compare
from bench.tracking.revisions import STORE, SUITE, check_out

_WRAPPER = """
import os, time, numpy
from fastmle.api.fit import fit as _fit

def fit(*args, **options):
    if {case!r} not in os.environ["PYTEST_CURRENT_TEST"]:
        return _fit(*args, **options)
    start = time.perf_counter()
    {before}
    model = _fit(*args, **options)
    end = start + {factor} * (time.perf_counter() - start)
    while time.perf_counter() < end:
        pass
    return model
"""
_SLOWED = [f"fit[{name}]" for name in "logistic fortran wide linear multinomial lasso sgd".split()]
_SLOWED += ["small_fits", "sparse", "parquet"]


def _in_fit(case: str, before: str = "", factor: float = 1.0) -> tuple[str, str, str]:
    return case, "fastmle/__init__.py", _WRAPPER.format(case=case, before=before, factor=factor)


# The case that should fail, a file, and what is added to it.
TRIALS: dict[str, list[tuple[str, str, str]]] = {
    "identical": [("", SUITE, "")] * 10,
    "slower": [_in_fit(case, factor=1.25) for case in _SLOWED],
    "vanished": [("predict", SUITE, "\ntest_renamed = test_predict\ndel test_predict\n")],
    "passes": [_in_fit("fit[logistic]", "options['tol'] = 1e-15")],
    "memory": [_in_fit("fit[linear]", "column = numpy.empty(len(args[0]))")],
    "error": [_in_fit("fit[sgd]", "options['l2'] = 1e-3")],
    "speed-up": [_in_fit("threads", "options['n_threads'] = 1")],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=TRIALS, help=", ".join(TRIALS))
    kinds = parser.parse_args().kinds
    base, head = (check_out("HEAD", STORE / name) for name in ("base", "planted"))
    for kind in kinds:
        n_right = 0
        for case, file, addition in TRIALS[kind]:
            original, start = (head / file).read_bytes(), time.perf_counter()
            (head / file).write_bytes(original + addition.encode())
            with contextlib.redirect_stdout(io.StringIO()):
                timings, faults = compare(base, head)
            (head / file).write_bytes(original)
            found = {name: "; ".join(causes) for name, causes in faults.items() if causes}
            n_right += [*found] == [case] and kind in found[case] if case else not found
            others = [timing.quartiles[1] for name, timing in timings.items() if name != case]
            print(
                f"{time.perf_counter() - start:4.0f} s, untouched cases {min(others):.2f} to "
                f"{max(others):.2f}, {found or 'no regression'}",
                flush=True,
            )
        print(f"{kind}: {n_right} of {len(TRIALS[kind])} right\n")


if __name__ == "__main__":
    main()
