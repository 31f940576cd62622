"""Two-stage least squares, and its tests, as a few ordinary linear fits.

The first stages split each instrumented column into a fitted part and a residual. The last fit has
the fitted parts as its columns, and the residuals times their coefficients as an offset. So its
own residuals are y - X @ coef, and every covariance of a linear fit is that of two stages.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space, solve_triangular

from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import Pilot, Source
from fastmle.data.terms.terms import Terms
from fastmle.errors import InferenceWarning, InputError, collecting, listing, warn
from fastmle.fitting.absorb import counted_effects, demeaned, solve_absorbed
from fastmle.fitting.plan import plan
from fastmle.fitting.prepare import Prepared
from fastmle.fitting.problem import FitProblem, build_problem
from fastmle.fitting.result import build_model
from fastmle.fitting.solve import solve
from fastmle.fitting.start import fit_null
from fastmle.inference.covariance import Information, information
from fastmle.inference.hypothesis import UNTESTED, HypothesisTest, from_chi_squared
from fastmle.kernels.kinds import Kind
from fastmle.model.fitted import Fitted
from fastmle.model.record import Stages
from fastmle.model.wald_tests import Wald
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.profiles.effects import Effects
from fastmle.profiles.profile import Absorbed
from fastmle.solvers.protocol import Start

_WEAK = 10  # Staiger and Stock's (1997) rule for a first stage's F.


class _Mixes(NamedTuple):
    """New columns, each a row of multipliers of (1, x - shift). Dask's workers can unpickle it."""

    multipliers: np.ndarray
    shift: np.ndarray

    def of(self, design: Design) -> list[np.ndarray]:
        requests = (Request(Kind.EACH_ETA, None, row, self.shift) for row in self.multipliers)
        return [each_row(Block(design), request) for request in requests]

    def after(self, kept: np.ndarray, design: Design) -> Design:
        return design.select(kept).with_columns(self.of(design))

    def vector(self, source: LocalSource) -> np.ndarray:
        return np.concatenate([self.of(source.design(k))[0] for k in range(source.n_parts)])

    def plus_offset(self, source: LocalSource) -> np.ndarray:
        return self.vector(source) + (0.0 if source.offset is None else source.offset[:])


def _no_offset(source: LocalSource) -> np.ndarray:
    return np.zeros(source.n_rows, np.float32)


class _Regression(NamedTuple):
    model: Fitted
    at: Information

    @property
    def is_aliased(self) -> np.ndarray:
        return np.isin(self.model.terms.names, self.model.aliased)

    def test_of_last(self, count: int) -> HypothesisTest:
        """Test whether the last `count` columns, but for the aliased ones, have any effect."""
        rows = np.eye(len(self.model.names), len(self.model.names) + 1)[-count:]
        with suppress(InputError):
            return Wald(self.model).test(rows[~self.is_aliased[-count:]])
        return UNTESTED


@dataclass(frozen=True)
class _Columns:
    """All the columns: the exogenous, then the instrumented, and then the instruments."""

    problem: FitProblem
    absorbed: Absorbed | None  # Its columns have been demeaned, and its offset has y's effects.
    n_exogenous: int

    @property
    def edges(self) -> tuple[int, ...]:
        return self.problem.data.terms.edges

    @property
    def endogenous(self) -> np.ndarray:
        return np.arange(self.n_exogenous, self.edges[1])

    @property
    def regressors(self) -> np.ndarray:
        """The columns of a first stage."""
        return np.r_[: self.n_exogenous, self.edges[1] : self.edges[2]]

    @property
    def source(self) -> Source:
        return (self.absorbed or self.problem.objective).source

    @property
    def shift(self) -> np.ndarray:
        return (self.absorbed or self.problem.objective).coordinates.shift

    @cached_property
    def typical(self) -> np.ndarray:
        """The pilot rows, with 0 for the columns that are not dense."""
        found = np.zeros((len(self.problem.data.pilot.X), self.edges[2]))
        found[:, self.source.example.places] = self.problem.data.pilot.X
        return found

    @cached_property
    def effects(self) -> Effects | None:
        return counted_effects(self.problem.data)

    @cached_property
    def noise(self) -> np.ndarray:
        return np.broadcast_to(self.absorbed.noise if self.absorbed else 0.0, self.edges[2] + 1)

    def mixes(self, multipliers: np.ndarray) -> _Mixes:
        """Make new columns from multipliers of the uncentred (1, x)."""
        centred = np.array(multipliers, ndmin=2)
        centred[:, 0] += centred[:, 1:] @ self.shift
        return _Mixes(centred, self.shift)

    def prepared(self, source: Source, like: np.ndarray, **changes: Any) -> Prepared:
        """Prepare a `source` of new columns, each about as large as the old column in `like`."""
        data = self.problem.data
        pilot = Pilot(self.typical[:, like[source.example.places]], *data.pilot[1:])
        return replace(data, source=source, pilot=pilot, **changes)

    def regress(self, source: Source, like: np.ndarray) -> _Regression:
        options = self.problem.options
        own = self.prepared(source, like, terms=Terms.of_matrix(len(like)), spans={}, panel=None)
        has_intercept = options.fit_intercept and not self.absorbed
        options = replace(
            options,
            fit_intercept=has_intercept,
            absorbs=False,
            cov=options.cov or "auto",
            callback=None,
        )
        problem = build_problem(own, options)
        if self.absorbed:
            objective = replace(problem.objective, noise=self.noise[np.append(0, like + 1)])
            problem = replace(problem, objective=replace(objective, grains=None))
        with collecting():  # The warnings that matter come again in the last fit.
            chosen = plan(problem)
            solution = solve(problem, chosen, Start(np.zeros(problem.objective.size)))
            model = build_model(problem, chosen, solution, math.nan, [], self.effects)
        return _Regression(model, information(solution.repairs.objective, solution.outcome, True))

    def first_stage(self, weights: np.ndarray) -> _Regression:
        """Regress a mix of the instrumented columns on the instruments."""
        outcome = np.zeros(self.edges[2] + 1)
        outcome[1 + self.endogenous] = weights
        source = self.source.with_made("y", self.mixes(outcome).vector)
        if self.absorbed or self.problem.data.has_offset:
            source = source.with_made("offset", _no_offset)
        return self.regress(source.select(self.regressors), self.regressors)


def _require_instruments(columns: _Columns, stage: _Regression) -> int:
    """Check that there are enough instruments, and count their columns that are not aliased."""
    terms, is_aliased = columns.problem.data.terms, stage.is_aliased[columns.n_exogenous :]
    own, start, idle = terms.split()[1], 0, []
    for label, term in own.by_label():
        idle += [label] * bool(is_aliased[start : (start := start + term.width)].all())
    if idle:
        others = "the absorbed effects and " * bool(columns.absorbed) + "the other columns"
        raise InputError(
            f"The instrument {listing(idle)} adds nothing, as {others} determine it. Leave it out. "
            "The terms before the bar are their own instruments already."
        )
    if (count := int(np.count_nonzero(~is_aliased))) < len(columns.endogenous):
        names = [terms.names[j] for j in columns.endogenous]
        raise InputError(
            f"There {'is' if count == 1 else 'are'} only {count:,} instrument{'s' * (count != 1)} "
            f"for the {len(names):,} columns {listing(names)}. Each needs one, so add instruments."
        )
    return count


def _residual_mixes(columns: _Columns, stages: list[_Regression]) -> np.ndarray:
    """For each instrumented column, the multipliers of (1, x) that give its first residual."""
    found, weighting = np.zeros((len(stages), columns.edges[2] + 1)), columns.problem.data.weighting
    for row, j, (model, _) in zip(found, columns.endogenous, stages, strict=True):
        rounding = 1e-13 * (np.abs(columns.typical[:, j]).max() or 1.0)
        rounding += columns.noise[1 + j] / math.sqrt(weighting.n_present)
        # Else the residual is only rounding, and its multipliers stay 0.
        if model.deviance > weighting.unit * weighting.n_present * rounding**2:
            row[np.append(0, 1 + columns.regressors)], row[1 + j] = -model.full_params(), 1.0
    return found


def _strengths(stages: list[_Regression], count: int) -> np.ndarray:
    """Each first stage's coefficients of the instruments, once those are made orthonormal."""
    objective, _, cholesky = stages[0].at
    coordinates = objective.coordinates
    params = [coordinates.from_centred(coordinates.centre(m.full_params())) for m, _ in stages]
    return np.asarray(solve_triangular(cholesky.root, np.transpose(params), "T", True)[-count:])


def _conditional_test(columns: _Columns, strengths: np.ndarray, j: int) -> HypothesisTest:
    """Test whether the instruments move column j apart from the other instrumented columns
    (Sanderson and Windmeijer 2016)."""
    (count, n_columns), others = strengths.shape, np.delete(strengths, j, axis=1)
    sizes = np.linalg.norm(others, axis=0)
    weights = np.insert(-np.linalg.lstsq(others / sizes, strengths[:, j])[0] / sizes, j, 1.0)
    test = columns.first_stage(weights).test_of_last(columns.edges[2] - columns.edges[1])
    if math.isnan(test.statistic):
        return test
    return from_chi_squared(test.statistic * count, count - n_columns + 1, test.df_resid)


def _overidentification(
    columns: _Columns, stage: _Regression, strengths: np.ndarray, control: Fitted, coef: np.ndarray
) -> HypothesisTest:
    """Test whether the residuals are uncorrelated with the mixes of instruments that the fit did
    not use. This is Sargan's (1958) test or, with robust errors, Hansen's (1982) J."""
    data, (objective, _, cholesky) = columns.problem.data, stage.at
    sizes = np.linalg.norm(strengths, axis=0)
    spare = null_space((strengths / sizes).T).T @ cholesky.root[-len(strengths) :]
    source = columns.source.with_made("offset", columns.mixes(coef).plus_offset)
    objective = replace(objective, source=source.select(columns.regressors))
    point = objective.evaluate(zeros := np.zeros(objective.size))
    if control.errors.kind == "classical":
        n_obs = data.weighting.n_obs - (control.effects.rank if control.effects else 0)
        spread = 2 * point.value / n_obs * np.eye(len(spare))
    else:
        meats = data.rule.meats(objective, zeros, data.weighting.replicated)
        signs = [way.sign for way in data.clusters.ways] if data.clusters else [1]
        spread = objective.weight_scale**2 * spare @ np.tensordot(signs, meats, 1) @ spare.T
    values, vectors = np.linalg.eigh(spread)
    if not values[0] > 1e-11 * values[-1] or len(spare) >= (data.rule.df or math.inf):
        return UNTESTED
    misses = vectors.T @ spare @ point.gradient
    return from_chi_squared(float(misses**2 @ (1 / values)), len(spare), None)


def _last_fit(columns: _Columns, residuals: np.ndarray, coef: np.ndarray) -> tuple[Any, ...]:
    """Solve the last fit, and return the arguments of `build_model` but for the concerns. Absorbed
    columns are overwritten."""
    data, options, absorbed = columns.problem.data, columns.problem.options, columns.absorbed
    own, null = np.arange(columns.edges[1]), fit_null(columns.problem).value
    parts = columns.mixes(np.eye(columns.edges[2] + 1)[1 + columns.endogenous] - residuals)
    offset = columns.mixes(coef[1 + columns.endogenous] @ residuals)
    source, panel = columns.source.with_made("offset", offset.plus_offset), data.panel
    if panel:
        assert isinstance(source, LocalSource)
        panel = panel.cut_to(len(own), parts.of(source.example), source.vectors)
    source = (
        panel.source
        if panel
        else source.with_designs(partial(parts.after, own[: columns.n_exogenous]))
    )
    last = columns.prepared(source, own, terms=data.terms.first_predictor(), panel=panel)
    chosen = plan(problem := build_problem(last, options))
    if absorbed:
        problem, solution, effects = solve_absorbed(problem, chosen, None, absorbed)
        return problem, chosen, solution, null, effects
    solution = solve(problem, chosen, Start(np.zeros(problem.objective.size)))
    return problem, chosen, solution, null, None


def _first_df(columns: _Columns, stage: _Regression) -> float:
    """A first stage's residual degrees of freedom. Weights of no stated type count no copies."""
    weighting = columns.problem.data.weighting
    n_obs = weighting.n_obs if weighting.kind == "frequency" else weighting.n_present
    return n_obs - stage.model.edf


def _classical_f(columns: _Columns, stages: list[_Regression], strengths: np.ndarray) -> np.ndarray:
    """Each first stage's F for errors of one variance, which needs no covariance."""
    unit = columns.problem.data.weighting.unit
    variances = [
        stage.model.deviance / unit / max(_first_df(columns, stage), 1) for stage in stages
    ]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray((strengths**2).mean(axis=0) / variances)


def _warn_of_weakness(stages: Stages, classical: np.ndarray) -> None:
    """Warn of weak instruments. The classical F is used if the data cannot measure a robust one."""
    tests = {name: test.statistic for name, test in (stages.conditional or stages.first).items()}
    which = "conditional " * bool(stages.conditional)
    if any(map(math.isnan, tests.values())):
        tests, which = dict(zip(stages.first, classical.tolist(), strict=True)), "classical "
    if weak := {name: statistic for name, statistic in tests.items() if statistic < _WEAK}:
        warn(
            InferenceWarning(
                f"The instruments are weak for {listing([*weak])}: the first stage's {which}F is "
                f"{min(weak.values()):.3g}, which is under {_WEAK}. The estimates are then biased "
                "towards least squares, and their intervals and tests do not hold. Find stronger "
                "instruments, or drop weak ones."
            )
        )


def fit_instrumented(problem: FitProblem, concerns: list[Warning]) -> Fitted:
    terms, formula = problem.data.terms, problem.data.terms.recipe.parsed
    assert formula is not None
    widths = [term.width for _, term in terms.split()[0].by_label()]
    n_exogenous = sum(widths[: -formula.n_endogenous])
    absorbed, alone = demeaned(problem) if problem.data.panel else (None, 0.0)
    columns = _Columns(problem, absorbed, n_exogenous)
    names, n_instruments = terms.names[n_exogenous : terms.edges[1]], np.diff(terms.edges)[1]
    if not (names and n_instruments):
        raise InputError("An instrument or what it stands for has one level. Leave it out.")
    stages = [columns.first_stage(weights) for weights in np.eye(len(names))]
    count = _require_instruments(columns, stages[0])
    residuals, strengths = _residual_mixes(columns, stages), _strengths(stages, count)
    exact = HypothesisTest(math.inf, count, 0.0, _first_df(columns, stages[0]))
    first = [
        stage.test_of_last(n_instruments) if row.any() else exact
        for stage, row in zip(stages, residuals, strict=True)
    ]
    # With the first residuals as controls, least squares gives the coefficients of two stages.
    own = np.arange(terms.edges[1])
    with_controls = columns.source.with_designs(partial(columns.mixes(residuals).after, own))
    control = columns.regress(with_controls, np.append(own, columns.endogenous))
    coef = np.pad(control.model.full_params()[: 1 + len(own)], (0, n_instruments))
    is_testable = control.model.uncertainty and np.linalg.norm(strengths, axis=0).all()
    conditional, overidentification = [], None
    if is_testable and len(names) > 1:
        conditional = [_conditional_test(columns, strengths, j) for j in range(len(names))]
    if is_testable and count > len(names):
        overidentification = _overidentification(columns, stages[0], strengths, control.model, coef)
    found = Stages(
        [*terms.split()[1].names_by_label],
        dict(zip(names, first, strict=True)),
        dict(zip(names, conditional, strict=False)),
        overidentification,
        control.test_of_last(len(names)),
    )
    last, chosen, solution, null, effects = _last_fit(columns, residuals, coef)
    lost = [name for name in last.names_at(solution.repairs.aliased) if name in names]
    if lost := lost or [name for name, test in found.first.items() if test.statistic < 1e-16]:
        raise InputError(
            f"The instruments cannot identify {listing(lost)}: they do not move it apart from the "
            "other columns. Leave it out, or find an instrument for it."
        )
    _warn_of_weakness(found, _classical_f(columns, stages, strengths))
    if effects and alone:  # The last fit's offset has a part of the columns in it.
        effects = replace(effects, within_r2=1 - solution.outcome.value / alone)
    model = build_model(last, chosen, solution, null, concerns, effects)
    return replace(model, _loglik=math.nan, record=replace(model.record, stages=found))
