"""The private part of a Model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FitRecord:
    """How a model was fitted, as far as predictions and summaries need to know."""

    fit_intercept: bool
    has_offset: bool
    weight_type: str | None
    l2: float
    solver: str
    warnings: tuple[str, ...]
    why_no_cov: str
    l1: float = 0.0
    standardize: bool = False
