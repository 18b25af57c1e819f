import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models.config import Settings, configure
from jaxrec.models.contract import Query
from jaxrec.models.neural import deep_mf
from jaxrec.training.loop import Loop


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_scores_are_the_cosine_of_two_networks_even_with_a_user_who_has_every_item(preset):
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 6, (10, 9)) * (rng.random((10, 9)) < np.linspace(1, 0.4, 10)[:, None])
    rows = pd.DataFrame(np.argwhere(ratings), columns=["user", "item"]).assign(rating=ratings[ratings > 0])
    data, model = jaxrec.load(rows), deep_mf.DEEP_MF
    config = configure(model.config, model.presets.get(preset, {}) | {"rank": 4, "width": 6, "epochs": 3})
    settings, stage = Settings.of(config, "ranking"), model.stages[0]

    def with_tables(*given):
        return stage.export(*given), given[-1].weights

    params, weights = (
        Loop("deep-mf", data, 0).run(type(stage)(**vars(stage) | {"export": with_tables}), settings, {}).export
    )

    def tower(side, matrix):
        inputs = matrix / 5 if preset == "paper" else (matrix > 0) / np.sqrt(np.sum(matrix > 0, axis=1, keepdims=True))
        net, first = weights["net"][side]["params"], np.asarray(weights["tables"][side])[: matrix.shape[1]]
        output = np.maximum(inputs @ first + net["bias"], 0) @ net["output"]["kernel"] + net["output"]["bias"]
        return output / np.linalg.norm(output, axis=1, keepdims=True)

    cosine = tower("users", ratings) @ tower("items", ratings.T).T
    expected = cosine if preset == "paper" else config.sharpness * cosine + np.log(np.sum(ratings > 0, axis=0) + 0.1)
    query = Query(*np.indices(ratings.shape).reshape(2, -1), None, None, None)
    np.testing.assert_allclose(model.score_pairs(settings, params, query), expected.ravel(), atol=1e-4)
