import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrec.distributed import placement
from jaxrec.ops import descent

KEY, EXAMPLES, USED = jax.random.key(0), 37, 6
RANDOM = np.random.default_rng(0)
PAIRS, TARGETS = RANDOM.integers(USED, size=(EXAMPLES, 2)), RANDOM.normal(size=EXAMPLES).astype(np.float32)
TABLE = RANDOM.normal(size=(USED, 3)).astype(np.float32)
SMALL, LARGE = 0, 5000  # spare rows: a table with many takes the sparse update


def draw(picks, key):
    return {"table": jnp.asarray(PAIRS)[picks]}, jnp.asarray(TARGETS)[picks]


def loss(net, vectors, target, key):
    return (vectors["table"].prod(axis=1) @ net - target) ** 2


def start(spare):
    return {"net": jnp.ones(3), "tables": {"table": jnp.pad(TABLE, ((0, spare), (0, 0)), constant_values=1)}}


def train(optimiser, spare, batch_size, epochs):
    step = jax.jit(
        lambda state, key, examples: descent.epoch(
            optimiser, state, key, examples=examples, batch_size=batch_size, draw=draw, loss=loss
        )
    )
    state = descent.init(optimiser, start(spare))
    for number in range(epochs):
        state, value = step(state, jax.random.key(number), EXAMPLES)
    return state, value


@pytest.mark.parametrize("spare", [SMALL, LARGE])
def test_full_batches_match_plain_optax(spare):
    optimiser, weights = optax.adam(0.1), start(spare)
    moments = optimiser.init(weights)
    objective = jax.jit(
        jax.value_and_grad(lambda w: loss(w["net"], {"table": w["tables"]["table"][PAIRS]}, TARGETS, KEY).mean())
    )
    for _ in range(3):
        expected, gradient = objective(weights)
        updates, moments = optimiser.update(gradient, moments)
        weights = optax.apply_updates(weights, updates)
    state, value = train(optimiser, spare, EXAMPLES, 3)
    assert value == pytest.approx(float(expected), rel=1e-4)
    for found, wanted in zip(jax.tree.leaves(state.weights), jax.tree.leaves(weights), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_sparse_updates_equal_dense_ones_for_an_optimiser_without_momentum():
    dense, sparse = (train(optax.adagrad(0.1), spare, 8, 2)[0] for spare in (SMALL, LARGE))
    assert dense.steps == sparse.steps == 2 * 5
    assert np.abs(dense.weights["tables"]["table"] - TABLE).min() > 0
    np.testing.assert_allclose(sparse.weights["tables"]["table"][:USED], dense.weights["tables"]["table"], atol=1e-5)


def test_only_the_used_rows_of_a_large_table_are_touched():
    table = train(optax.adamw(0.1, weight_decay=0.5), LARGE, 8, 1)[0].weights["tables"]["table"]
    assert (table[USED:] == 1).all()
    assert (table[:USED] != TABLE).all()


def test_an_epoch_visits_each_example_once_and_ignores_padding():
    optimiser = optax.sgd(8.0)
    state, value = descent.epoch(
        optimiser,
        descent.init(optimiser, {"net": {}, "tables": {"visits": jnp.zeros(40)}}),
        KEY,
        examples=EXAMPLES,
        batch_size=8,
        draw=lambda picks, key: ({"visits": picks}, picks),
        loss=lambda net, vectors, picks, key: picks - vectors["visits"],
    )
    np.testing.assert_allclose(state.weights["tables"]["visits"], np.arange(40) < EXAMPLES)
    assert value == pytest.approx(np.arange(EXAMPLES).mean())


def test_devices_swap_a_batch_of_a_large_table_and_never_all_of_it():
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    code = subprocess.run([sys.executable, __file__], env=env, check=True, capture_output=True, text=True).stdout
    swapped = re.findall(r"= (.*) all-(?:reduce|gather)\(", code)
    assert swapped and not [shapes for shapes in swapped if str(USED + LARGE) in shapes]


if __name__ == "__main__":  # the number of devices is fixed once JAX starts
    adam, sizes = optax.adam(0.1), {"examples": EXAMPLES, "batch_size": 8}
    with placement.using(placement.mesh_of(2)):
        one_epoch = jax.jit(lambda state: descent.epoch(adam, state, KEY, **sizes, draw=draw, loss=loss))
        print(one_epoch.lower(descent.init(adam, start(LARGE))).compile().as_text())
