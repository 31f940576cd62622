"""The kinds of pass, as a table of traits. Code asks what a pass does, never which one it is."""

from enum import IntEnum

# Each trait is one bit, so that a kernel tests it with `kind & TRAIT`.
(
    # What is added up.
    SUMS_SLOPES,  # Each row times its slope, which is the gradient.
    SUMS_SQUARES,  # The squares of each column times the curvature, and each column's extent.
    SUMS_GRAM,  # The products of every two columns times the curvature.
    SUMS_BY_GROUP,  # Each row times its slope, apart for each group.
    SUMS_EXACTLY,  # Squared loss and its gradient, in twice the precision.
    PER_ROW,  # Nothing. Each row's loss is written out instead.
    # What stands in for a row's loss, slope or curvature.
    LOSS_IS_ETA,  # The linear predictor.
    LOSS_IS_PEARSON,  # The squared slope over the curvature: a squared Pearson residual.
    SLOPE_IS_PRODUCT,  # The curvature times the row's move along a direction.
    CURVATURE_IS_EXPECTED,  # The curvature's mean over y: Fisher's information. Any kind may ask.
    CURVATURE_IS_SCORE,  # The squared slope, which makes the Gram matrix a sandwich's meat.
    # The squared slope over (1 - leverage)^2. Without CURVATURE_IS_SCORE, this trait instead adds
    # the slope of Jeffreys' prior to the row's slope.
    OVER_LEVERAGE,  # Whole rows must be whitened by the Hessian.
    # Sparse entries are written into the tile, for steps that need each row whole.
    WHOLE_ROWS,
    NARROW,  # The Gram matrix's products are taken in float32.
    KEEPS_CURVATURE,  # Each row's curvature is written out too. See `passes/kept.py`.
    KEEPS_SLOPE,  # Each row's slope is written out too, after the curvatures.
    UNRELATED,  # Each predictor is a whole model, with a loss of its own.
) = (1 << bit for bit in range(17))


class Kind(IntEnum):
    GRADIENT = SUMS_SLOPES
    SIDE_BY_SIDE = GRADIENT | UNRELATED
    PRODUCT = SUMS_SLOPES | SLOPE_IS_PRODUCT  # The Hessian times a direction.
    PEARSON = SUMS_SLOPES | LOSS_IS_PEARSON | CURVATURE_IS_EXPECTED
    DIAGONAL = SUMS_SLOPES | SUMS_SQUARES  # The Hessian's diagonal, and its first column.
    KEPT_GRADIENT, KEPT_DIAGONAL = GRADIENT | KEEPS_CURVATURE, DIAGONAL | KEEPS_CURVATURE
    DERIVATIVES = GRADIENT | KEEPS_CURVATURE | KEEPS_SLOPE
    HESSIAN = SUMS_SLOPES | SUMS_SQUARES | SUMS_GRAM
    WHOLE_HESSIAN = HESSIAN | WHOLE_ROWS
    NARROW_HESSIAN = HESSIAN | NARROW
    SCORES = HESSIAN | CURVATURE_IS_SCORE
    JACKKNIFE = SCORES | OVER_LEVERAGE | WHOLE_ROWS
    SPARSE_JACKKNIFE = SCORES | OVER_LEVERAGE  # Leverages come from the entries, and `form`.
    FIRTH, SPARSE_FIRTH = GRADIENT | OVER_LEVERAGE | WHOLE_ROWS, GRADIENT | OVER_LEVERAGE
    CLUSTER_SCORES = SUMS_BY_GROUP
    EXACT = SUMS_EXACTLY | WHOLE_ROWS
    EACH_ETA = PER_ROW | LOSS_IS_ETA
    EACH_LOSS = PER_ROW
    EACH_SQUARED_NORM = PER_ROW | WHOLE_ROWS
