import os
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from numba._dispatcher import compute_fingerprint

from fastmle.families import FAMILIES
from fastmle.kernels.jit.linking import Linked
from tests.strategies import ONE_PREDICTOR

# The first example pays for compilation, so there is no deadline.
settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "deep", settings.get_profile("quick"), max_examples=50 * 60, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _argument_types_never_vary():
    """`Linked` trusts its callers, so every test checks them."""
    build, passed = Linked._build, set()

    def checked(linked, arguments):
        result, key = build(linked, arguments), (linked, compute_fingerprint(arguments))
        if key not in passed:
            assert tuple(map(numba.typeof, arguments)) == result.signature.args
            passed.add(key)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Linked, "_build", checked)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=FAMILIES)
def family(request):
    """Every registered family, so that a new one cannot miss the laws."""
    return request.param


@pytest.fixture(params=ONE_PREDICTOR)
def plain_family(request):
    """Those with one linear predictor, which take offsets, HC3 and intervals."""
    return request.param


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FASTMLE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTMLE_REFERENCE_DATA does not name a folder of NIST and R results")
    return Path(folder)
