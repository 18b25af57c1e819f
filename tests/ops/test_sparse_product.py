import jax
import numpy as np

from jaxrec.ops import sparse_product
from jaxrec.ops.histories import Histories


def term(left, right):
    return left * right, right


def test_entries_and_rows_match_the_dense_product():
    rng = np.random.default_rng(0)
    left, right = (
        rng.normal(size=shape) * (rng.random(shape) < np.linspace(0, 1, shape[0])[:, None])
        for shape in ((30, 70), (70, 40))
    )
    expected = np.stack([left @ right, (left != 0) @ right])
    left, right = (Histories.of(*matrix.nonzero(), len(matrix), matrix[matrix != 0]) for matrix in (left, right))
    rows, columns = np.indices((30, 40)).reshape(2, -1)
    entries = jax.jit(sparse_product.at, static_argnums=2)(left, right, term, rows, columns)
    np.testing.assert_allclose(entries, expected[:, rows, columns], atol=1e-4)
    picked = np.array([29, 0, 7, 7, 12])
    whole = jax.jit(sparse_product.whole_rows, static_argnums=(2, 4))(left, right, term, picked, 40)
    np.testing.assert_allclose(whole, expected[:, picked], atol=1e-4)
