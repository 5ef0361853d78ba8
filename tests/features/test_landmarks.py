import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_array_equal

import sketch_pe as spe
from sketch_pe.features.landmarks import LandmarkSample


@pytest.mark.parametrize("n_inputs", [2, 5, 17])
def test_saved_landmarks_encode_to_the_last_bit_as_before(n_inputs, tmp_path):
    states = np.random.default_rng(0).normal(size=(300, n_inputs))
    features = LandmarkSample(Box(-np.inf, np.inf, (n_inputs,), float), states, 0).features(30)
    spe.save(tmp_path / "features.npz", features)
    loaded = spe.load(tmp_path / "features.npz")
    # BLAS has other routines for one row than for many.
    for batch in states, *np.split(states[:20], 20):
        assert_array_equal(loaded.encode(batch), features.encode(batch))
