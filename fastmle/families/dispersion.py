"""The dispersion φ, in Var(y) = φ V(mean) / weight (McCullagh and Nelder 1989, section 2.2)."""

from typing import NamedTuple


class Dispersion(NamedTuple):
    """How a family treats φ. No solver needs it, because it does not move the optimum."""

    # φ is Pearson's χ² / df_resid. It scales the classical errors, and tests use Student's t.
    is_estimated: bool
    # φ is σ², a parameter of the likelihood. Pearson's χ² is then the deviance.
    is_variance: bool = False
    # Only the mean and variance are modelled, so there is no likelihood (Wedderburn 1974).
    is_quasi: bool = False

    @property
    def is_parameter(self) -> bool:
        """Whether AIC and BIC count φ as a parameter."""
        return self.is_estimated and not self.is_quasi


FIXED = Dispersion(is_estimated=False)
ESTIMATED = Dispersion(is_estimated=True)
VARIANCE = Dispersion(is_estimated=True, is_variance=True)
PEARSON = Dispersion(is_estimated=True, is_quasi=True)
