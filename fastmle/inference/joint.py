"""A negative binomial fit as one of two predictors, the second of which is log(theta).

The observed cross derivative of theta and the coefficients has a mean of 0, but in one sample with
skewed columns it can be large. So a sandwich that held theta fixed could be far too small.
"""

import math
from dataclasses import replace

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.roles import Extra
from fastmle.families.counts import FollowedByEffects, VaryingTheta
from fastmle.inference.covariance import Information, evaluated
from fastmle.inference.rowwise import Demean, Derivatives
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.request import Request
from fastmle.passes.run import each_row


def with_effects_following(
    objective: Objective, params: np.ndarray, theta: float, demean: Demean
) -> Objective:
    """Add row vectors that tell how far the absorbed effects move with theta."""
    source, coordinates = objective.source, objective.coordinates
    assert isinstance(source, LocalSource)
    (block,) = source.blocks()
    curvatures, slopes = Derivatives.at(objective, params)(block)
    eta = each_row(
        block, Request(Kind.EACH_ETA, None, coordinates.centred(params), coordinates.shift)
    )
    # The slope is theta (mean - y) / (mean + theta), so its derivative in log(theta) is this.
    drift = demean(curvatures, slopes / (1 + theta * np.exp(-eta)))
    own = {Extra("drift").value: drift, Extra("origin").value: np.full(len(drift), math.log(theta))}
    return replace(objective, source=replace(source, vectors={**source.vectors, **own}))


def with_plain_intercept(at: Information) -> Information:
    """Undo a whitening of the column of ones, which a pass over several predictors needs as is."""
    objective, old = at.objective, at.objective.coordinates
    if old.whitening is None or old.whitening[0, 0] == 1:
        return at
    new = replace(old, whitening=np.vstack([np.eye(1, old.width), old.whitening[1:]]))
    return evaluated(replace(objective, coordinates=new), new.from_centred(old.centred(at.params)))


def with_theta(at: Information, theta: float, has_effects: bool) -> Information | None:
    """Add log(theta) as a parameter, or give None if it has no positive curvature left.

    `at` must come from `with_plain_intercept`.
    """
    objective, single = at.objective, at.objective.coordinates
    edges = 0, single.width - 1, single.width - 1
    both = single.for_predictors(edges, np.append(single.free, single.width))
    family = FollowedByEffects() if has_effects else VaryingTheta()
    params = np.append(at.params, math.log(theta))
    joint = evaluated(replace(objective, family=family, coordinates=both), params)
    return None if joint.cholesky.damping or not np.isfinite(joint.cholesky.root).all() else joint
