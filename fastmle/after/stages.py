"""The tests of a fit with instruments, as a table and as a summary's lines."""

import math
from collections.abc import Iterator

from fastmle.errors import printable
from fastmle.inference.hypothesis import HypothesisTest
from fastmle.model.record import Stages
from fastmle.support.table import Table, table_of


def first_stage(stages: Stages) -> Table:
    tests = stages.first.values()
    columns: dict[str, list[float]] = {
        "f_statistic": [test.statistic for test in tests],
        "df": [test.df for test in tests],
        "pvalue": [test.pvalue for test in tests],
    }
    if stages.conditional:
        columns["conditional_f"] = [test.statistic for test in stages.conditional.values()]
    return table_of({"variable": [*stages.first]}, columns, ["The instruments in each first stage"])


def _result(test: HypothesisTest) -> str:
    return "cannot be tested" if math.isnan(test.statistic) else str(test)


def stage_lines(stages: Stages, is_robust: bool) -> Iterator[str]:
    for name, test in stages.first.items():
        yield f"First stage of {printable(name)}: {_result(test)}"
        if name in stages.conditional:
            yield f"  given the other instrumented columns: {_result(stages.conditional[name])}"
    if stages.overidentification:
        author = "Hansen's J" if is_robust else "Sargan"
        yield f"Overidentification ({author}): {_result(stages.overidentification)}"
    yield f"Endogeneity (Wu-Hausman): {_result(stages.endogeneity)}"
