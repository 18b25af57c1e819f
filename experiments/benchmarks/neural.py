"""One epoch of `cfm` and `nfm` beside torchfm's NFM, and of `cdaecf` beside Cornac's VAECF and a plain PyTorch CDAE.

Every contestant starts with its data encoded and in memory, and has the same widths, batch size and optimiser (Adam).
An epoch says little about accuracy, so the papers' pages in docs/ give that for whole fits.
"""

from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.race import Job, Race, Split

_RANK, _ROWS, _USERS = 64, 1024, 128


def _context(split: Split) -> list[str]:
    return [name for name in split.train if name not in ("user", "item", "rating", "timestamp", "review")]


def _epoch_of(name: str, data: Any, **settings: Any) -> Job:
    """One step of the model's last stage, through the contract that a researcher's own model also meets."""
    import jax

    from jaxrec.fitting import make_trainer
    from jaxrec.training.trainer import first_choices, stages_of

    trainer, config = make_trainer(name, data, {"rank": _RANK, **settings})
    config = first_choices(trainer.model, config)
    stage, fields = stages_of(trainer.model, config, trainer.task)[-1], trainer.model.settings(config, trainer.task)
    inputs, key = jax.device_put(stage.prepare(fields, trainer.loop.data, {})), jax.random.key(0)
    state, step = jax.jit(stage.init)(fields, inputs, key), jax.jit(stage.step)
    return Job(lambda: jax.block_until_ready(step(fields, inputs, state, key)))


def cfm(split: Split) -> Job:
    from jaxrec import load

    return _epoch_of("cfm", load(split.train, context=_context(split)), batch_size=_ROWS)


def nfm(split: Split) -> Job:
    from jaxrec import load

    return _epoch_of("nfm", load(split.train, context=_context(split)), batch_size=_ROWS, hidden=(_RANK,))


def torchfm_nfm(split: Split) -> Job:
    np.long = np.int64  # torchfm needs this alias
    import torch
    from torchfm.model.nfm import NeuralFactorizationMachineModel

    codes = np.column_stack([pd.factorize(split.train[name])[0] for name in ("user", "item", *_context(split))])
    features, labels = torch.tensor(codes), torch.tensor(split.train.rating.to_numpy() > 0, dtype=torch.float32)
    model = NeuralFactorizationMachineModel(codes.max(axis=0) + 1, _RANK, (_RANK,), (0.2, 0.2))
    optimiser = torch.optim.Adam(model.parameters(), 0.003, fused=True)

    def epoch() -> None:
        for batch in torch.randperm(len(labels)).split(_ROWS):
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy(model(features[batch]), labels[batch]).backward()
            optimiser.step()

    return Job(epoch)


def cdaecf(split: Split) -> Job:
    """The text only sets where U starts, so an epoch of the autoencoder costs the same without it."""
    return _epoch_of("cdaecf", split.train[["user", "item"]], batch_size=_USERS, text_weight=0)


def cornac_vaecf(split: Split) -> Job:
    from cornac.data import Dataset
    from cornac.models import VAECF

    data = Dataset.from_uir(list(zip(split.train.user, split.train.item, np.ones(len(split.train)), strict=True)))
    model = VAECF(k=_RANK, autoencoder_structure=[_RANK], n_epochs=1, batch_size=_USERS, use_gpu=False)
    return Job(lambda: model.fit(data))


def torch_cdae(split: Split) -> Job:
    import torch
    from scipy import sparse

    user, item = (pd.factorize(split.train[name])[0] for name in ("user", "item"))
    matrix = sparse.csr_array((np.ones(len(user), np.float32), (user, item)))
    users, items = matrix.shape
    encoder, decoder = torch.nn.Linear(items, _RANK), torch.nn.Linear(_RANK, items)
    own = torch.nn.Embedding(users, _RANK)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([encoder, decoder, own]).parameters(), 0.003, fused=True)

    def epoch() -> None:
        for batch in torch.randperm(users).split(_USERS):
            rows = torch.from_numpy(matrix[batch.numpy()].toarray())
            shown = torch.nn.functional.dropout(rows, 0.5) * rows.sum(dim=1, keepdim=True).rsqrt()
            output = decoder(torch.tanh(encoder(shown) + own(batch)))
            optimiser.zero_grad()
            ((0.3 + 0.7 * rows) * (output - rows) ** 2).sum().backward()
            optimiser.step()

    return Job(epoch)


RACES = (
    Race("One epoch of a neural FM", ("frappe",), {"cfm": cfm, "nfm": nfm}, {"torchfm NFM": torchfm_nfm}),
    Race(
        "One epoch of an autoencoder",
        ("ml-1m",),
        {"cdaecf": cdaecf},
        {"Cornac VAECF": cornac_vaecf, "PyTorch CDAE": torch_cdae},
    ),
)
