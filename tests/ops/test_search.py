import jax.numpy as jnp
import numpy as np
import pytest

from jaxrec.ops.search import partition_point


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("longest", [0, 1, 7, 8])
def test_every_range_and_answer_up_to_a_length(xp, longest):
    low, length, answer = np.indices((3, longest + 1, 13), np.int32)
    found = partition_point(lambda position: position < answer, low, low + length, xp)
    np.testing.assert_array_equal(found, np.clip(answer, low, low + length))
