"""Trains one model on several MPI ranks, each of which sees a part of every batch.

pip install 'uopc[weights]' mpi4py && mpiexec -n 2 python data_parallel.py weights.safetensors

The weights are the same, but for rounding, with any number of ranks.
"""

import argparse

import numpy as np
from mpi4py import MPI

from uopc import Tensor, TinyJit, nn

STEPS, BATCH = 200, 63


def train(world) -> list:
    Tensor.manual_seed(0)  # so that every rank starts from the same weights
    model = [nn.Linear(2, 32), Tensor.tanh, nn.Linear(32, 1)]
    optimizer = nn.optim.SGD(nn.state.get_parameters(model), lr=0.1, momentum=0.9)

    @TinyJit
    def share_of(x: Tensor, y: Tensor) -> Tensor:
        """This rank's terms of the mean loss and of each gradient, in one vector."""
        loss = (x.sequential(model) - y).square().sum() / BATCH
        gradients = loss.gradient(*optimizer.params)
        return loss.reshape(1).cat(*(gradient.flatten() for gradient in gradients))

    @TinyJit
    @Tensor.train()
    def step(gradients: Tensor) -> None:
        pieces = gradients.split([param.numel() for param in optimizer.params])
        for param, piece in zip(optimizer.params, pieces, strict=True):
            param.grad = piece.reshape(param.shape)
        optimizer.step()
        optimizer.zero_grad()

    random = np.random.default_rng(0)
    for done in range(STEPS):
        x = random.uniform(-1, 1, (BATCH, 2)).astype(np.float32)[world.rank :: world.size]
        totals = share_of(Tensor(x), Tensor(x[:, :1] * x[:, 1:])).numpy()
        world.Allreduce(MPI.IN_PLACE, totals)
        step(Tensor(totals[1:]))
        if world.rank == 0 and done in (0, STEPS - 1):
            print(f"step {done}: loss {totals[0]:.5f}, ranks: {world.size}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="where to save the weights")
    file, model = parser.parse_args().file, train(MPI.COMM_WORLD)
    if file and MPI.COMM_WORLD.rank == 0:
        nn.state.safe_save(nn.state.get_state_dict(model), file)
