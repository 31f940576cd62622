"""Turn the caller's `start`, a vector or a Model, into the solver's parameters."""

from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_array, as_numbers
from fastmle.data.terms.labels import match_label
from fastmle.errors import InputError, listing
from fastmle.fitting.problem import FitProblem
from fastmle.model import Model


def read_start(start: Any, problem: FitProblem) -> np.ndarray | None:
    if start is None:
        return None
    names, places, coordinates = problem.names, problem.places, problem.objective.coordinates
    shape = places.shape if len(places) > 1 else places.shape[1:]
    if isinstance(start, Model):
        start = _matched(start, problem).reshape(shape)
    params = as_numbers(as_array(start, "start"), "start").astype(np.float64)
    if params.shape != shape or not np.isfinite(params).all():
        rows = f"{len(places)} rows, one for each class, of " * (len(places) > 1)
        raise InputError(
            f"start has shape {params.shape}, and must be {rows}{len(names)} finite numbers: "
            f"one for each of {listing(names, 3)}."
        )
    full = np.zeros(coordinates.size)
    full[places] = params
    return coordinates.from_centred(coordinates.against_reference(coordinates.centre(full)))


def _matched(start: Model, problem: FitProblem) -> np.ndarray:
    """A model's parameters by class and name, with 0 for those that it lacks."""
    params, rows = np.zeros(problem.places.shape), np.atleast_2d(start.params)
    # An infinite estimate would hide this fit's own separation, or the lack of it.
    if start.separated or (len(rows) > 1) != (len(params) > 1):
        return params
    classes: Any = start.classes, problem.response.classes
    theirs, ours = (labels.tolist() if len(rows) > 1 else [0] for labels in classes)
    for row, label in zip(params, ours, strict=True):
        if (k := match_label(label, theirs)) is not None:
            known = dict(zip(start.names, rows[k], strict=True))
            row[:] = [known.get(name, 0.0) for name in problem.names]
    return params
