"""An equation that a variant swaps is the one that trains, scores and folds in."""

import flax.linen as nn
import numpy as np
import pytest

import jaxrec
from jaxrec.models import cfm
from tests.models.every_model import brief, cases

# Each equation's result, or the first of its results, is squashed. CFM's head gives a module, so it has its own test.
EQUATIONS = cases(lambda model: [name for name, _ in model.parts.equations if name != "head" and model.name != "dae"])


def squashed(equation):
    def changed(*given):
        found = equation(*given)
        first, *rest = found if isinstance(found, tuple) else (found,)
        first = first / (2 + abs(first))
        return (first, *rest) if rest else first

    return changed


@pytest.mark.slow
@pytest.mark.parametrize("name, equation", EQUATIONS)
def test_a_swapped_equation_changes_the_model(name, equation, tiny_split):
    (train, test), model = tiny_split, jaxrec.models.get(name)
    fixed = brief(name) | {field: values[0] for field, values in model.choices.items()}
    fixed |= {"patience": 0} if hasattr(model.config, "patience") else {}
    variant = model.variant("mine", **{equation: squashed(model.parts.functions()[equation])})
    usual, changed = (jaxrec.fit(each, train, **fixed) for each in (model, variant))
    assert not np.array_equal(usual.predict(test).prediction, changed.predict(test).prediction)
    assert set(changed.with_users(test.to_frame().head(9).assign(user="new")).recommend("new").basis) == {"fold-in"}


class Negated(nn.Module):
    """A head with a weight that the cross layers lack, which scores the opposite of theirs."""

    rank: int

    @nn.compact
    def __call__(self, project):
        return -self.param("gain", nn.initializers.ones, ()) * cfm.Cross(self.rank, layers=0)(project)


def test_a_swapped_head_scores_as_well_as_trains(tiny_split):
    train, test = tiny_split
    variant = jaxrec.models.get("cfm").variant("negated", head=lambda config: Negated(config.rank))
    model, floor = jaxrec.fit(variant, train, epochs=15, patience=0), jaxrec.fit("bias", train)
    assert jaxrec.evaluate(model, test)["rmse"] < jaxrec.evaluate(floor, test)["rmse"]
    listed = model.recommend("u1", order="rating")
    np.testing.assert_allclose(listed.score, model.predict(listed).prediction, rtol=1e-4)


def test_a_variant_can_start_from_a_preset():
    model = jaxrec.models.get("cfm")
    assert model.variant("mine", preset="paper", rank=8).configured("rating") == model.configured(
        "rating", "paper", rank=8
    )
