"""Programs whose sizes are Variables agree with NumPy, when tiled, threaded, split and joined."""

import math

import numpy as np

from uopc import Tensor, Variable
from uopc.ops import UOp, sym_infer

from .programs import LENGTHS
from .rows import SIDES, RowProgram, run_placed


def value_of(size):
    return sym_infer(size, None) if isinstance(size, UOp) else size


class VariableProgram(RowProgram):
    def __init__(self, seed, device, is_large):
        self.start(seed, device)
        self.variables = []
        sides, least, most = (SIDES, 20_000, 400_000) if is_large else (LENGTHS, 2, 3000)
        shape = [0]
        while not least <= math.prod(shape) <= most:
            shape = [self.rng.choice(sides) for _ in range(self.rng.randint(1, 4))]
            shape = [length + self.rng.choice((0, 0, 1, 5)) for length in shape]
        self.array, self.tensor = self.input([self.size(length) for length in shape])
        rows = (self.centre_rows, self.centre_rows, self.project, self.project, self.store)
        others = (self.combine, self.reduce, self.attend, self.accumulate, self.shift, self.slide)
        views = (self.permute, self.merge, self.split, self.pad, self.flip)
        for _ in range(self.rng.randint(2, 7)):
            if self.array.ndim and 0 < self.array.size <= 2 * most:
                self.rng.choice((*rows, *rows, *others, *views))()
            self.apply(lambda x: x.clip(0 if self.dtype is np.uint16 else -3, 3))

    def size(self, length):
        """The length, or an expression that has it as its value."""
        if self.rng.random() < (0.5 if self.variables else 0.15):
            return length
        factor = self.rng.choice([n for n in (1, 1, 1, 2, 8) if length % n == 0])
        offset = self.rng.choice((0, 0, 1))
        value = length // factor - offset
        top = max(1 << (value - 1).bit_length(), 4)
        bands = [(min(top // 2 + 1, value), top)] * 3 + [(min(value, 1), 3 * top), (0, top)]
        variable = Variable(f"n{len(self.variables)}", *self.rng.choice(bands)).bind(value)
        self.variables.append(variable)
        return ((variable + offset) * factor).ssimplify()

    def input(self, shape):
        array, tensor = super().input([value_of(size) for size in shape])
        self.steps.append([size.render() if isinstance(size, UOp) else size for size in shape])
        return array, tensor.reshape(shape)

    def step(self, name, on_array, on_tensor):
        self.steps.append(name)
        self.array, self.tensor = on_array(self.array), on_tensor(self.tensor)

    def any_axis(self):
        return self.rng.randrange(self.array.ndim)

    def combine(self):
        other = self.input([self.rng.choice((1, n, n)) for n in self.tensor.shape])
        self.apply(self.rng.choice((lambda x, y: x + y, lambda x, y: x * y)), other)

    def project(self):
        inner, columns = self.tensor.shape[-1], self.size(self.rng.choice(SIDES[1:-3]))
        if self.array.size * value_of(columns) > 30_000_000:
            return
        if self.rng.random() < 0.5:
            self.apply(lambda x, w: x @ w, self.input((inner, columns)))
        else:
            self.apply(lambda x, w: x @ w.T, self.input((columns, inner)))

    def attend(self):
        if self.array.ndim < 2 or self.array.size * self.array.shape[-2] > 10_000_000:
            return
        keys, values = self.input(self.tensor.shape), self.input(self.tensor.shape)
        self.apply(lambda x, k: x @ k, (keys[0].swapaxes(-1, -2), keys[1].transpose(-1, -2)))
        self.centre_rows()
        self.step("tril", np.tril, Tensor.tril)
        self.apply(lambda x, v: x.clip(0, 3) @ v, values)

    def accumulate(self):
        axis = self.any_axis()
        self.steps.append(("cumsum", axis))
        self.array = self.array.cumsum(axis).astype(self.dtype)
        self.tensor = self.tensor.cumsum(axis).cast(self.dtype)

    def slide(self):
        axis = self.any_axis()
        size = self.tensor.shape[axis]
        if (size.vmin if isinstance(size, UOp) else size) >= 3:
            windows = np.lib.stride_tricks.sliding_window_view
            self.step(
                ("windows", axis),
                lambda x: windows(x, 3, axis).max(-1),
                lambda x: x.unfold(axis, 3, 1).max(-1),
            )

    def permute(self):
        order = self.rng.sample(range(self.array.ndim), self.array.ndim)
        self.step(order, lambda x: x.transpose(order), lambda x: x.permute(order))

    def reshape(self, shape):
        numbers = [value_of(size) for size in shape]
        self.step(("reshape", numbers), lambda x: x.reshape(numbers), lambda x: x.reshape(shape))

    def merge(self):
        axis, shape = self.any_axis(), self.tensor.shape
        self.reshape([*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]])

    def split(self):
        """Into the same sizes in another order."""
        self.reshape(self.rng.sample(self.tensor.shape, self.array.ndim))

    def pad(self):
        pairs = [(self.rng.choice((0, 0, 1)), self.rng.choice((0, 0, 2))) for _ in self.array.shape]
        self.step(pairs, lambda x: np.pad(x, pairs), lambda x: x.pad(pairs))

    def flip(self):
        axis = self.any_axis()
        self.step(("flip", axis), lambda x: np.flip(x, axis), lambda x: x.flip(axis))

    def check(self, *details):
        self.tensor = self.tensor.reshape(self.array.shape)
        super().check(*details)


def check_variables(seed, device):
    with np.errstate(over="ignore"):
        VariableProgram(seed, device, is_large=device != "INTERP" and seed % 4 != 0).check()


def check_variable_schedules(seed, device):
    """The same under random transforms, and with producers in random places."""
    with np.errstate(over="ignore"):
        program = VariableProgram(seed, device, is_large=device != "INTERP" and seed % 2 == 0)
    program.tensor = program.tensor.clone()
    for item in program.tensor.schedule():
        run_placed(program.rng, item, device, transforms_all=True)
    program.check()
