"""The benchmarks' baselines compute what the library's ATD-L does."""

import numpy as np
from numpy.testing import assert_allclose

from benchmarks.baseline import indexed_atd_l, plain_atd_l
from benchmarks.learners import entries
from tests.support import textbook
from tests.support.streams import random_stream, replaced


def test_both_baselines_give_the_textbook_weights():
    stream = replaced(random_stream("sparse"), first=False)
    options = {"sketch": np.random.default_rng(0).normal(size=(5, 13)), "lambda_": 0.8, "eta": 0.01}
    expected = textbook.atd_l(stream, xi=1, **options)
    for baseline, rows in ((plain_atd_l, textbook.dense), (indexed_atd_l, entries)):
        steps = zip(
            rows(stream.x), stream.reward, stream.discount, rows(stream.x_next), strict=True
        )
        assert_allclose(baseline(steps, **options), expected, rtol=1e-6)
