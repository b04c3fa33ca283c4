"""Joined kernels with several outputs, and with masks on positions, agree with NumPy."""

import numpy as np

from uopc import Tensor

from .rows import RowProgram, run_placed

SIDES = (1, 5, 32, 48, 97, 128, 200, 333)


class OutputProgram(RowProgram):
    """A large product, of which several values are made along its rows and down its columns."""

    def __init__(self, seed, device):
        self.start(seed, device)
        batch = rows = columns = 1
        while not 33_000 <= batch * rows * columns <= 300_000:
            batch, rows, columns = self.rng.choice((1, 2, 3, 8, 32)), *self.rng.choices(SIDES, k=2)
        width = self.rng.choice((2, 7, 16))
        (a, left), (b, right) = (
            self.input((batch, rows, width)),
            self.input((batch, columns, width)),
        )
        self.array, self.tensor = a @ b.swapaxes(1, 2), left @ right.transpose(1, 2)
        self.seen, self.outputs = self.random_mask(rows, columns), []
        steps = self.hide, self.centre_seen, self.keep, self.along_rows, self.down_columns
        for step in (*self.rng.choices(steps, k=self.rng.randint(2, 6)), self.along_rows):
            self.steps.append(step.__name__)
            step()
            if self.array.dtype.kind == "f":  # which keeps sums exact
                self.apply(lambda x: x.clip(-3, 3))

    def random_mask(self, rows, columns):
        """As an array and as a tensor."""
        bounds = [
            (
                *self.rng.choice(((1, -1), (-1, 1), (2, -3), (1, 1), (0, -1))),
                self.rng.randint(-40, 90),
            )
            for _ in range(self.rng.randint(0, 2))
        ]
        self.steps.append(bounds)

        def mask(i, j):
            seen = i + j >= 0
            for of_row, of_column, offset in bounds:
                seen = seen & (i * of_row + j * of_column + offset >= 0)
            return seen

        i, j = (Tensor.arange(length, device=self.device) for length in (rows, columns))
        return mask(np.arange(rows)[:, None], np.arange(columns)), mask(i[:, None], j)

    def hide(self):
        value = self.rng.choice((0, 2))
        self.array = np.where(self.seen[0], self.array, self.dtype(value))
        self.tensor = self.seen[1].where(self.tensor, value)

    def centre_seen(self):
        zero = self.dtype(0)
        total = np.where(self.seen[0], self.array, zero).sum(2, self.dtype, keepdims=True)
        totals = total, self.seen[1].where(self.tensor, 0).sum(2, True, self.tensor.dtype)
        if self.rng.random() < 0.3:
            self.outputs.append(totals)
        self.apply(lambda x, y: x - y, totals)

    def keep(self):
        self.outputs.append((self.array, self.tensor))

    def add_product(self, axis):
        shape = [self.array.shape[0], 1, 1, self.rng.choice((3, 16, 20))]
        shape[axis] = self.array.shape[axis]
        array, tensor = self.input(shape)
        array, tensor = self.array[..., None] * array, self.tensor[..., None] * tensor
        if self.rng.random() < 0.8:
            array = np.where(self.seen[0][..., None], array, self.dtype(0))
            tensor = self.seen[1][..., None].where(tensor, 0)
        self.outputs.append((array.sum(axis, self.dtype), tensor.sum(axis, dtype=tensor.dtype)))

    def along_rows(self):
        self.add_product(2)

    def down_columns(self):
        self.add_product(1)


def check_outputs(seed, device):
    with np.errstate(over="ignore"):
        program = OutputProgram(seed, device)
    arrays, tensors = zip(*((a, t.contiguous()) for a, t in program.outputs), strict=True)
    program.tensor = program.outputs = None  # or the product would be held, and stored
    for item in Tensor.schedule(*tensors) if program.rng.random() < 0.4 else ():
        run_placed(program.rng, item, device)
    Tensor.realize(*tensors)
    for array, tensor in zip(arrays, tensors, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, str((program.dtype, program.steps)))
