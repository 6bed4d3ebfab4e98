"""A job with every kind of PyTorch state. fixtures/torch-VERSION holds its first three steps.

Each release made its folder: mpiexec -n 2 python tests/support/torch_released_job.py FOLDER
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

import mpips
from mpips.torch import AllReduce, Averaging, DataParallel, Embedding, ParameterServer, Pipeline

STRATEGIES = {"all-reduce": AllReduce(), "averaging": Averaging(2), "servers": ParameterServer()}


def network(ps, name):
    rows = {"optimizer": mpips.optim.Adagrad(0.1), "consistency": mpips.BSP()}
    table = ps.table(f"{name} rows", 2, "float64", init=mpips.initializers.Constant(0.5), **rows)
    model = nn.Sequential(Embedding(table), nn.Linear(2, 2), nn.Linear(2, 1, bias=False)).double()
    with torch.no_grad():
        for index, parameter in enumerate(model[1:].parameters()):
            parameter.copy_(torch.arange(index, index + parameter.numel()).view_as(parameter).sin())
    return model


def as_tensors(value):
    if isinstance(value, dict):
        return {key: as_tensors(each) for key, each in value.items()}
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def train(ps, rounds=3):
    """Take some steps with each model, and return the outputs of all."""
    ids, targets = torch.arange(4), torch.arange(4.0).double()[:, None]
    own = slice(ps.rank, None, ps.size)
    models = {name: network(ps, name) for name in [*STRATEGIES, "pipeline", "unwrapped"]}
    trainers = []
    for name, strategy in STRATEGIES.items():
        optimizer = torch.optim.Adagrad(models[name].named_parameters(), 0.1)
        trainers.append(DataParallel(ps, models[name], optimizer, strategy, name=name))
    stages = Pipeline(ps, models.pop("pipeline"), ids, loss=mse_loss, optimizer=torch.optim.Adam)
    unwrapped = ps.state["unwrapped"] = models["unwrapped"]
    optimizer = ps.state["optimizer"] = torch.optim.Adam(unwrapped.parameters(), 0.1)
    if earlier := ps.restored or ps.continued:
        saved = as_tensors(earlier[ps.rank])
        unwrapped.load_state_dict(saved["unwrapped"])
        numbers = saved["optimizer"]["param_groups"][0]["params"]
        if len(numbers) == 3:  # the upgrade step: in 0.1.0 an embedding had no weight
            numbers.insert(0, -1)
        optimizer.load_state_dict(saved["optimizer"])
    for _ in range(rounds):
        optimizer.zero_grad()
        mse_loss(unwrapped(ids[own]), targets[own]).backward()
        optimizer.step()
        for trainer in trainers:
            mse_loss(trainer(ids[own]), targets[own]).backward()
            trainer.step(2)
        stages.step(ids, targets)
    return [model.eval()(ids).detach() for model in models.values()] + [stages.predict(ids)]


if __name__ == "__main__":
    mpips.run(train, checkpoint_dir=sys.argv[1], servers="colocated")
