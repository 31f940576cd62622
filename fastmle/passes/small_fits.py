"""Run the compiled Newton loop over the runs of one Block."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmle.kernels import small_fits as loop
from fastmle.kernels.fused import add_blocks
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.run import new_workspace


class SmallFits(NamedTuple):
    """The fits, with a row for each run. Parameters are centred, and weights are as given."""

    params: np.ndarray
    roots: np.ndarray  # The inverse Hessian is root' root.
    norms: np.ndarray  # The roots of the Hessian's diagonal.
    extents: np.ndarray
    values: np.ndarray
    null_values: np.ndarray
    n_passes: np.ndarray
    n_steps: np.ndarray  # 0 for a run that is not proved, whose other figures mean nothing.
    steps: np.ndarray  # The value, the squared decrement and the count of passes after each step.


def fit_runs(
    block: Block,
    request: Request,
    free: np.ndarray,
    rate: float,
    starts: np.ndarray,
    shifts: np.ndarray,
    intercepts: np.ndarray,
    units: np.ndarray | float,
) -> SmallFits:
    """Fit a model to each run of rows. Run k is the rows starts[k]:starts[k + 1].

    For each run, `shifts` has the columns' centres, `intercepts` a guess at each predictor's
    intercept, and `units` the `loop.UNIT`. `request` gives the loss, `free` the places of the
    parameters, and `rate` the family's `curvature_rate`.
    """
    n_runs, size, design = len(starts) - 1, len(free), block.design
    predictors, columns = np.divmod(free, design.n_columns + 1)
    order, n_intercepts = np.argsort(columns > 0, kind="stable"), np.count_nonzero(columns == 0)
    places = np.column_stack([predictors, columns])[order].astype(np.int64)
    figures, vectors = np.zeros((n_runs, loop.N_FIGURES)), np.zeros((n_runs, loop.N_VECTORS, size))
    figures[:, loop.UNIT] = units
    vectors[:, loop.PARAMS, :n_intercepts] = intercepts[:, places[:n_intercepts, 0]]
    roots, steps = np.zeros((n_runs, size, size)), np.zeros((n_runs, loop.MOST_STEPS, 3))
    workspace = new_workspace(
        replace(block, runs=np.array([[0, 1]], np.int64)),
        request._replace(kind=Kind.WHOLE_HESSIAN),
        request.n_predictors,
        0,
    )
    workspace.load(
        request.params.reshape(request.n_predictors, -1),
        np.zeros(len(design.places)),
        request.loss.parameters if request.loss else (),
    )
    given = starts.astype(np.int64), np.ascontiguousarray(shifts[:, design.places]), places
    loop.fit_runs(
        workspace.record_for_any_run(),
        add_blocks.address,
        *given,
        n_intercepts,
        float(rate),
        np.zeros((loop.N_SCRATCH + size, size)),
        figures,
        vectors,
        roots,
        steps,
    )
    back = np.argsort(order)
    params, norms, extents = vectors[..., back].swapaxes(0, 1)
    values, null_values, n_passes, n_steps = figures[:, loop.VALUE :].T
    return SmallFits(
        params, roots[..., back], norms, extents, values, null_values, n_passes, n_steps, steps
    )
