"""The branches that only an accelerator takes, run here on the CPU."""

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrec.models.contract import Query
from jaxrec.ops import cores, histories
from jaxrec.ops.rows import group_rows
from jaxrec.ops.solve import solve_rows, sum_rows
from jaxrec.serving import listing
from jaxrec.serving.history import Exclusions, History

ROWS, COLUMNS = 20, 40
RANDOM = np.random.default_rng(0)
ROW, COLUMN = np.nonzero(RANDOM.random((ROWS, COLUMNS)) < np.linspace(0, 0.7, ROWS)[:, None])
VALUES, TABLE = np.float32(RANDOM.normal(size=len(ROW))), np.float32(RANDOM.normal(size=(COLUMNS, 10)))


def grouped():
    return group_rows(ROW, COLUMN, ROWS, VALUES)


def listed():
    return jax.device_put(histories.Histories.of(ROW, COLUMN, ROWS, VALUES))


OPS = {
    "exact solve": (grouped, lambda rows: solve_rows(rows, TABLE, rows.values[0], 2.0)),
    "conjugate gradients": (grouped, lambda rows: solve_rows(rows, TABLE, rows.values[0], 2.0, steps=2)),
    "sum_rows": (grouped, lambda rows: sum_rows(rows, TABLE, rows.values[0])),
    "wide_times": (listed, lambda matrix: histories.wide_times(matrix, jnp.arange(ROWS), jnp.asarray(TABLE))),
    "repeat": (lambda: TABLE, lambda table: cores.repeat(3, lambda number, x: 2 * x + number, table)),
}


@pytest.mark.parametrize("lay_out, op", OPS.values(), ids=OPS)
def test_an_accelerators_branches_give_the_cpus_results_and_lower_for_it(lay_out, op):
    expected = op(lay_out())
    with cores.as_accelerator():
        inputs = lay_out()
        np.testing.assert_allclose(op(inputs), expected, atol=1e-4)
        jax.export.export(jax.jit(op), platforms=["cuda", "tpu"])(inputs)


def test_an_accelerators_lists_are_the_cpus():
    users, vectors = np.arange(ROWS, dtype=np.int32), (TABLE[:ROWS], TABLE)
    seen = Exclusions().plus(History.of_pairs(ROW, COLUMN, ROWS), users)
    columns = listing.Columns.of(np.arange(COLUMNS))
    arguments = listing.dot_scores, vectors, Query(*[users] * 5), 3, np.ones(COLUMNS, bool), seen, columns
    expected = listing.best_items(*arguments)
    with cores.as_accelerator():
        np.testing.assert_array_equal(listing.best_items(*arguments).items, expected.items)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator has only its own branches")
def test_neither_kind_of_device_reuses_the_others_trace_in_any_thread():
    multiple = jax.jit(lambda: cores.suited().column_multiple)
    assert cores.each(lambda _: multiple(), range(2)) == [8, 8]
    with cores.as_accelerator():
        assert [multiple(), *cores.each(lambda _: multiple(), range(2))] == [1, 1, 1]
    assert multiple() == 8


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator uses no threads")
def test_threads_are_for_plain_arrays_on_a_cpu_with_no_mesh():
    assert cores.use_threads({"table": TABLE})
    assert not jax.jit(cores.use_threads)({"table": TABLE})
    with cores.as_accelerator():
        assert not cores.use_threads()
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], ("devices",))):
        assert not cores.use_threads()
