"""Turn what earlier releases pickled into today's objects."""

from typing import Any

from fastmle.after.scoring.scorer import Scorer
from fastmle.api.model import Model, fitted_of, model_from_state

_FIELDS = """
    family names params classes n_obs df_resid loglik deviance null_deviance sigma sigma_unbiased
    converged n_passes history aliased separated terms record errors n_dropped
""".split()


def model_from_fields(*values: Any) -> Model:
    """Load a Model that release 1 or 2 pickled as a call of its fields. Release 1 had no lasso."""
    fields = dict(zip(_FIELDS, values, strict=True))
    return model_from_state(
        {
            "format_version": 2,
            "l1": 0.0,
            "standardize": False,
            **fields,
            **vars(fields["terms"]),
            **vars(fields["record"]),
            "names": fields["names"],  # The terms may have cached theirs, which lack the intercept.
            "covariance": fields["errors"] and vars(fields["errors"]),
        }
    )


def scorer_from_state(state: list[Any]) -> Scorer:
    """Load a scorer. Release 3 pickled one with its Model, and later releases with its `Fitted`."""
    model, *options = state
    return Scorer(fitted_of(model) if isinstance(model, Model) else model, *options)
