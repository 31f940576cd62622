"""The functions that take several models."""

from collections.abc import Mapping
from typing import Any

from fastmle.after import hypotheses
from fastmle.after.comparison import Style, side_by_side
from fastmle.api.model import Model, fitted_of
from fastmle.errors import InputError
from fastmle.inference.hypothesis import HypothesisTest
from fastmle.support.table import Table


def lr_test(smaller: Model, larger: Model) -> HypothesisTest:
    """The likelihood ratio test of two nested models of the same rows.

    It is χ² or, where a dispersion is estimated, F with the larger model's, as in R's `anova`.
    A Poisson model may be tested within a negative binomial, and likewise other families within
    those whose limits they are. The p-value then allows for the parameter's boundary.
    It refuses robust errors, and models whose terms do not show that they are nested.
    """
    if not (isinstance(smaller, Model) and isinstance(larger, Model)):
        raise InputError("lr_test() needs two fitted models. An estimator's is its `model_`.")
    return hypotheses.likelihood_ratio(fitted_of(smaller), fitted_of(larger))


def compare(
    models: Any,
    names: Any = None,
    keep: Any = None,
    *,
    drop: Any = None,
    exponentiate: Any = False,
    show: str = "stderr",
    level: float = 0.95,
    digits: int | None = None,
    labels: Mapping[str, str] | None = None,
    stars: Any = True,
) -> Table:
    """A table of models side by side, with errors, N, fit and absorbed factors.

    Args:
        models: A list of models, or a dict of them by name.
        names: Their columns' headings. By default (1), (2) and so on.
        keep: The terms, parameters or columns to show. By default all.
        drop: Those to hide.
        exponentiate: Whether to show odds or rate ratios, for all the models or for each.
        show: What stands under an estimate: "stderr" or "interval".
        level: Of the intervals.
        digits: The decimal places. By default there are four significant digits.
        labels: Text for any parameters, variables, outcomes, clusters and absorbed factors.
        stars: The p-values that earn a star, by default 0.05, 0.01 and 0.001. Or False.
    """
    if isinstance(models, Mapping):
        models, names = [*models.values()], [*models] if names is None else names
    if isinstance(names, Model):
        raise InputError("compare() needs its models in one list, as in compare([first, second]).")
    models = [models] if isinstance(models, Model) else [*models]
    if not models or not all(isinstance(model, Model) for model in models):
        raise InputError("compare() needs a list of fitted models. An estimator's is its `model_`.")
    style = Style.of(show, level, digits, stars, labels)
    return side_by_side([*map(fitted_of, models)], names, keep, drop, exponentiate, style)
