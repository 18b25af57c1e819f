"""Matrix factorisation with a term that ties users together.

`conf_smf_stages` and `nn_mf_tr_stages` make models of two papers' functions. `baselines` differ from Conf-SMF by a
term: `objective` states the terms, `sweeps` and `steps` minimise them in two ways, and `family` assembles a model.
"""
