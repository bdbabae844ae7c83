import numpy as np
import pytest

import lazyonnx as lx
from tests.exports import IDS, forward


@pytest.fixture
def computes(run_model):
    """Check that a model gives what the language model of `tests.exports` does with a state."""

    def check(model, state):
        (found,) = run_model(lx.encode_model(model), {"ids": IDS})
        np.testing.assert_allclose(found, forward(state), rtol=1e-4, atol=1e-4)

    return check
