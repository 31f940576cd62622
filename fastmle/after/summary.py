"""A fitted model as a table, for terminals and notebooks."""

import copy
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.hypotheses import overall_test
from fastmle.after.stages import first_stage
from fastmle.after.summary_lines import (
    adjusted_r2,
    figure_of,
    footing,
    has_reference,
    heading,
    stars,
)
from fastmle.errors import InputError, printable
from fastmle.model.fitted import Fitted
from fastmle.support.remedies import stock
from fastmle.support.table import Table, number, pvalue

_MOST_ALIASED = 10  # An interaction with more empty cells has them counted, and not listed.
# A longer table is cut to its start, as nobody reads it and a notebook would stall on it.
_MOST_LINES, _FIRST_LINES = 2000, 50
_FIGURES = (
    "n_obs n_dropped edf df_resid loglik deviance null_deviance aic bic r2 sigma "
    "sigma_unbiased dispersion theta theta_stderr power converged n_iter n_passes"
).split()


class Summary(Table):
    """What `Model.summary` returns."""

    _ends_in_remarks = True

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain Python values. Lists are aligned with `names`."""
        return copy.deepcopy(self._facts | self._columns)

    def _plain_columns(self) -> dict[str, list[Any]]:
        names = self._facts["names"]
        labels = {"name": names}
        if np.ndim(self._columns["params"]) > 1:
            classes = self._facts["classes"]
            labels = {"class": [k for k in classes for _ in names], "name": names * len(classes)}
        return labels | {key: np.ravel(cells).tolist() for key, cells in self._columns.items()}

    def to_frame(self) -> Any:
        """The table of parameters as a pandas DataFrame, indexed by name, or by class and name."""
        import pandas as pd

        index = self._facts["names"]
        if np.ndim(self._columns["params"]) > 1:
            index = pd.MultiIndex.from_product(
                [self._facts["classes"], index], names=["class", "name"]
            )
        return pd.DataFrame({key: np.ravel(cells) for key, cells in self._columns.items()}, index)


class Line(NamedTuple):
    """A parameter as tables and plots show it."""

    place: tuple[int, ...]
    name: str
    label: str
    remark: str


def _has_line(model: Fitted) -> np.ndarray:
    """A mask of all the parameters but a reference class's, and the smooths'."""
    mask = np.ones(model.params.shape, bool)
    mask[: int(has_reference(model))] = False
    if model.curves:
        mask &= ~np.isin(model.names, [*model.smooth_names])
    return mask


def lines_of(model: Fitted, mask: np.ndarray | None = None) -> Iterator[Line]:
    """Yield a line for each parameter in the mask, by default those of `_has_line`."""
    unbounded = "runs off" if model.family.predictors else "separated"
    remarks = dict.fromkeys(model.aliased, "aliased") | dict.fromkeys(model.separated, unbounded)
    stderr = model.stderr if model.uncertainty else None
    for index in map(tuple, np.argwhere(_has_line(model) if mask is None else mask).tolist()):
        name = model.names[index[-1]]
        label = (
            name
            if model.classes is None or len(index) == 1
            else f"{model.classes[index[0]]}: {name}"
        )
        is_finite = stderr is not None and not np.isnan(stderr[index])  # For this class, at least.
        yield Line(index, name, printable(label), "" if is_finite else remarks.get(name, ""))


def _shortened(model: Fitted, mask: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A mask of few enough parameters to show, and lines that count the others."""
    notes = []
    if mask.sum() > _MOST_LINES and model.record.l1:
        if n_zeros := np.count_nonzero(mask & (model.params == 0)):
            notes.append(f"Not shown: {n_zeros:,} parameters that are 0")
        mask = mask & (model.params != 0)
    if (count := mask.sum()) > _MOST_LINES:
        notes.append(f"Not shown: {count - _FIRST_LINES:,} more parameters")
        mask = mask & (mask.cumsum().reshape(mask.shape) <= _FIRST_LINES)
    if notes:
        notes.append(f"For every parameter, use {stock('whole_summary')}")
    return mask, notes


def parameter_columns(model: Fitted, exponentiate: bool, level: float) -> dict[str, np.ndarray]:
    if exponentiate and model.family.link.ratio_name is None:
        raise InputError(f"exp(parameter) means nothing in {model.family.title}. Leave it out.")

    def shown(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if exponentiate else values

    columns = {"params": shown(model.params)}
    if model.uncertainty is None:
        return columns
    lower, upper = np.moveaxis(shown(model.conf_int(level)), -1, 0)
    # A ratio's standard error is by the delta method. Its test and interval need none.
    stderr = model.stderr * (columns["params"] if exponentiate else 1)
    columns |= {"stderr": stderr, "statistics": model.statistics, "pvalues": model.pvalues}
    return columns | {"lower": lower, "upper": upper}


def summarise(model: Fitted, exponentiate: bool, level: float, chosen: Collection[str]) -> Summary:
    ratio_name, errors = model.family.link.ratio_name, model.uncertainty
    columns = parameter_columns(model, exponentiate, level)
    header = [ratio_name if exponentiate and ratio_name else "Estimate"]
    if errors is not None:
        letter, tail = "z" if errors.df is None else "t", 50 * (1 - level)
        header += [
            "Std. Error",
            f"{letter} value",
            f"Pr(>|{letter}|)",
            f"{tail:g}%",
            f"{100 - tail:g}%",
        ]

    formats = {
        "pvalues": pvalue,
        "statistics": lambda z: f"{z:.2f}" if abs(z) < 1e6 else number(z, 3),
    }
    table = [["", *header, ""]]
    hidden = (
        {*model.aliased}
        if len(model.aliased) > _MOST_ALIASED and model.terms.has_formula
        else set()
    )
    is_chosen = np.array([name in chosen and name not in hidden for name in model.names], bool)
    is_shown, cuts = _shortened(model, _has_line(model) & is_chosen)
    for j, _, label, remark in lines_of(model, is_shown):
        p = columns["pvalues"][j] if errors else math.nan
        cells = [formats.get(key, number)(values[j]) for key, values in columns.items()]
        table.append([label, *cells, remark or stars(p)])

    facts: dict[str, Any] = {"family": model.family_name}
    facts |= {key: figure_of(model, key) for key in _FIGURES}
    facts |= {key: list(getattr(model, key)) for key in ("names", "aliased", "separated")}
    facts |= {
        "classes": None if model.classes is None else model.classes.tolist(),
        "formula": model.terms.recipe.formula,
        "predictors": {
            predictor.name: predictor.formula or "~ 1" for predictor in model.terms.later
        },
        "cov": errors and errors.kind,
        "why_robust": errors and errors.reason,
        "exponentiated": bool(exponentiate),
        "warnings": list(model.record.warnings),
        "notes": list(model.record.notes),
    }
    if model.family.dispersion.is_variance:
        test = overall_test(model)
        facts |= {
            "adjusted_r2": adjusted_r2(model),
            "f_statistic": test and test.statistic,
            "f_pvalue": test and test.pvalue,
        }
    if effects := model.effects:
        facts["absorbed"] = {factor.name: len(factor.values) for factor in effects.factors}
        facts |= {key: getattr(effects, key) for key in ("n_singletons", "n_decided", "within_r2")}
    if stages := model.record.stages:
        facts["first_stage"] = first_stage(stages).to_dict()
        for name in "overidentification", "endogeneity":
            facts[name] = (test := getattr(stages, name)) and test._asdict()
    if model.strata:
        facts |= {"n_events": model.strata.n_events, "concordance": model.strata.concordance}
    if model.curves:
        facts["term_edf"] = {**model.term_edf}
    if model.random:
        facts["random_sd"] = model.random.sd_by_name
    places = [j for j, name in enumerate(model.names) if name in chosen]
    facts["names"] = [model.names[j] for j in places]
    lists = {key: values[..., places].tolist() for key, values in columns.items()}
    unseen = {
        "that `keep` or `drop` hides": len(model.names) - len(places),
        "that are aliased": len(hidden & {*chosen}),
    }
    omitted = [f"Not shown: {count:,} parameters {why}" for why, count in unseen.items() if count]
    return Summary(heading(model), table, omitted + cuts + footing(model), lists, facts)
