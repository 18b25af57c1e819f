import numpy as np
import pytest
import scipy.linalg

from jaxrec.ops import laplacian

NODES, K, SMOOTHING, RIDGE = 30, 4, 0.5, 0.1


@pytest.fixture(scope="module")
def dense():
    links = np.random.default_rng(0).random((NODES, NODES)) < 0.12
    np.fill_diagonal(links, False)
    links[-3:] = links[:, -3:] = False  # isolated nodes make the Laplacian more singular
    either = np.float64(links | links.T)
    return np.float64(links), np.diag(either.sum(axis=1)) - either


def objective(dense, z, w):
    links, graph_laplacian = dense
    smoothness = sum(np.trace(x.T @ graph_laplacian @ x) for x in (z, w))
    return np.sum((links - z @ w.T) ** 2) + SMOOTHING * smoothness + RIDGE * (np.sum(z**2) + np.sum(w**2))


def start(dense):
    w = np.float32(np.random.default_rng(1).normal(size=(NODES, K)))
    return laplacian.make_graph(*np.nonzero(dense[0]), NODES), np.zeros_like(w), w


def test_a_sweep_solves_both_sylvester_equations(dense):
    graph, z, w = start(dense)
    links, smoother = dense[0], SMOOTHING * dense[1] + RIDGE * np.eye(NODES)
    exact_z = scipy.linalg.solve_sylvester(smoother, w.T @ w, links @ w)
    exact_w = scipy.linalg.solve_sylvester(smoother, exact_z.T @ exact_z, links.T @ exact_z)
    z, w = laplacian.sweep(graph, z, w, SMOOTHING, RIDGE, steps=30)
    np.testing.assert_allclose(np.asarray(z) @ np.asarray(w).T, exact_z @ exact_w.T, atol=1e-4)


def test_the_objective_never_rises(dense):
    graph, z, w = start(dense)
    values = [objective(dense, z, w)]
    for _ in range(8):
        z, w = map(np.asarray, laplacian.sweep(graph, z, w, SMOOTHING, RIDGE))
        values.append(objective(dense, z, w))
    assert np.all(np.diff(values) < 1e-4)
    assert values[-1] < dense[0].sum()
