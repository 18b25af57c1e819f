"""Matrix factorisation with a term that ties users together: Conf-SMF and the baselines that differ from it by a term.

`objective` states the loss, `sweeps` and `steps` minimise it in two ways, `friends` finds who is tied to whom,
`newcomers` folds users in, `family` assembles a model, and `conf_smf` and `baselines` name them.
"""
