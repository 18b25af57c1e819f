import jax
import numpy as np
import pytest

from jaxrec.ops import topk


@pytest.mark.parametrize("width", [3, 100, 2048])
def test_top_k_is_a_stable_sort(width):
    scores = np.float32(np.random.default_rng(0).integers(0, 400, (7, width)))
    best, columns = jax.jit(topk.top_k, static_argnums=1)(scores, 5)
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(columns[:, :width], expected)
    np.testing.assert_array_equal(best[:, :width], np.take_along_axis(scores, expected, axis=1))
    assert np.all(best[:, width:] == -np.inf)


def test_strike_out_touches_only_its_span():
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(0, 40, 2000), rng.integers(0, 120, 2000)
    expected = np.zeros((40, 120))
    expected[rows[100:700], columns[100:700]] = -np.inf
    struck = jax.jit(topk.strike_out)(np.zeros((40, 100), np.float32), rows, columns, 100, 700)
    np.testing.assert_array_equal(struck, expected[:, :100])
