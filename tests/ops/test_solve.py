import jax
import numpy as np
import pytest

from jaxrec.ops.rows import group_rows, order_by, spans
from jaxrec.ops.solve import ridge, solve_rows, sum_rows

K, COLUMNS = 6, 50
LENGTHS = np.array([0, 1, 2, 3, 4, 5, 16, 17, 70, 0, 4096, 4097, 9000, 5000, *[3] * 700, *[400] * 50])


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    row = rng.permutation(np.repeat(np.arange(len(LENGTHS)), LENGTHS))
    floats = {
        "table": rng.normal(size=(COLUMNS, K)),
        "target": rng.normal(size=len(row)),
        "weight": rng.uniform(0, 2, len(row)),
        "offset": rng.normal(size=COLUMNS),
        "penalty": rng.uniform(0.5, 3, (len(LENGTHS), K)),
        "prior": rng.normal(size=(len(LENGTHS), K)),
    }
    return {"row": row, "column": rng.integers(0, COLUMNS, len(row))} | {k: np.float32(v) for k, v in floats.items()}


def by_numpy(row, column, table, target, weight, offset, penalty, prior):
    solutions = []
    for u in range(len(LENGTHS)):
        y, w = table[column[row == u]].astype(np.float64), weight[row == u]
        t = target[row == u] - offset[column[row == u]]
        solutions.append(np.linalg.solve(y.T * w @ y + np.diag(penalty[u]), y.T @ (w * t) + penalty[u] * prior[u]))
    return np.array(solutions)


def by_solver(problem, lanes=1, wrap=lambda solve: solve, **options):
    rows = group_rows(
        problem["row"], problem["column"], len(LENGTHS), problem["target"], problem["weight"], lanes=lanes
    )

    def solve(rows):
        given = {name: problem[name] for name in ("offset", "prior")}
        target, weight = rows.values
        return solve_rows(rows, problem["table"], target, problem["penalty"], weight=weight, **given, **options)

    return np.asarray(wrap(solve)(rows))


@pytest.mark.parametrize("lanes, wrap", [(1, lambda f: f), (3, lambda f: f), (3, jax.jit)])
def test_exact_solutions_match_numpy_in_float64(problem, lanes, wrap):
    np.testing.assert_allclose(by_solver(problem, lanes, wrap), by_numpy(**problem), atol=1e-4)


def test_a_solver_of_ones_own_gets_every_row_long_ones_too(problem):
    doubled = by_solver(problem, solver=jax.vmap(lambda row, steps: 2 * ridge.primal(row), in_axes=(0, None)))
    np.testing.assert_allclose(doubled[LENGTHS > 0], 2 * by_numpy(**problem)[LENGTHS > 0], atol=2e-4)


def test_k_conjugate_gradient_steps_are_exact(problem):
    np.testing.assert_allclose(by_solver(problem, steps=K), by_numpy(**problem), atol=2e-3)


def test_repeated_single_steps_approach_the_solution(problem):
    x, errors = np.zeros_like(problem["prior"]), []
    for _ in range(60):
        x = by_solver(problem, steps=1, start=x)
        errors.append(np.abs(x - by_numpy(**problem)).max() if len(errors) in (0, 59) else None)
    assert errors[-1] < 0.02 * errors[0]


def test_short_rows_of_high_rank_are_solved_in_the_dual():
    rng = np.random.default_rng(1)
    row, table = np.repeat([0, 1], [12, 3]), np.float32(rng.normal(size=(15, 70)))
    solved = solve_rows(group_rows(row, np.arange(15), 2), table, 1.0, 0.5)
    expected = [np.linalg.solve(y.T @ y + 0.5 * np.eye(70), y.sum(axis=0)) for y in np.split(np.float64(table), [12])]
    np.testing.assert_allclose(solved, expected, atol=1e-5)


def test_per_entry_adds_to_the_penalty_for_each_entry(problem):
    grown = problem | {"penalty": problem["penalty"] + 0.5 * LENGTHS[:, None]}
    np.testing.assert_allclose(by_solver(problem, per_entry=0.5), by_numpy(**grown), atol=1e-4)


def test_sum_rows_is_a_sparse_product(problem):
    rows = group_rows(problem["row"], problem["column"], len(LENGTHS), problem["weight"], lanes=2)
    dense = np.zeros((len(LENGTHS), COLUMNS))
    np.add.at(dense, (problem["row"], problem["column"]), problem["weight"])
    np.testing.assert_allclose(sum_rows(rows, problem["table"], rows.values[0]), dense @ problem["table"], atol=1e-2)


def test_order_by_is_a_stable_argsort():
    keys = np.random.default_rng(0).integers(0, 20, 500)
    np.testing.assert_array_equal(order_by(keys), np.argsort(keys, kind="stable"))


def test_spans_joins_ranges():
    assert spans(np.array([5, 0, 9]), np.array([2, 0, 3])).tolist() == [5, 6, 9, 10, 11]
