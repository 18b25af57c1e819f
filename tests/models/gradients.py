"""Checks of a paper's `loss` that the tests of CFM and CDAECF share."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

KEY = jax.random.key(0)


def randomised(tree, size=0.3, seed=0):
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: random.normal(0, size, leaf.shape).astype(np.float32), tree)


def random_params(module, config, sizes):
    return randomised(jax.eval_shape(lambda: module.init(KEY, config, sizes)), 0.2)


def assert_gradient_matches_differences(module, config, params, batch):
    """Along each array's own gradient and along a random direction."""
    both = jax.jit(jax.value_and_grad(lambda params: module.loss(params, config, batch, KEY)))
    leaves, tree = jax.tree.flatten(params)
    for place, gradient in enumerate(map(np.asarray, jax.tree.leaves(both(params)[1]))):
        for direction in (gradient, randomised(gradient, seed=1)):
            step = 0.02 * direction / (np.linalg.norm(direction) or 1)
            above, below = (
                both(tree.unflatten([*leaves[:place], leaves[place] + move, *leaves[place + 1 :]]))[0]
                for move in (step, -step)
            )
            np.testing.assert_allclose((above - below) / 2, np.vdot(gradient, step), rtol=0.02, atol=2e-6)


def descended(module, config, sizes, batch, steps):
    optimizer = optax.adam(0.02)

    @jax.jit
    def step(params, moments, number):
        grads = jax.grad(module.loss)(params, config, batch, jax.random.fold_in(KEY, number))
        updates, moments = optimizer.update(grads, moments)
        return optax.apply_updates(params, updates), moments

    params = jax.jit(lambda: module.init(KEY, config, sizes))()
    moments = jax.jit(optimizer.init)(params)
    for number in range(steps):
        params, moments = step(params, moments, number)
    return params


def assert_vmap_equals_separate_calls(module, config, sizes, batch):
    def first_loss(key, reg):
        own = dataclasses.replace(config, reg=reg)
        return module.loss(module.init(key, own, sizes), own, batch, key)

    keys, regs, alone = jax.random.split(KEY, 2), jnp.array([0.0, 300.0]), jax.jit(first_loss)
    together = jax.jit(jax.vmap(jax.vmap(first_loss, (None, 0)), (0, None)))(keys, regs)
    np.testing.assert_allclose(together, [[alone(key, reg) for reg in regs] for key in keys], rtol=1e-5)
    assert len(np.unique(together)) == 4
