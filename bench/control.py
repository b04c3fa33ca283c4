"""An LSTM over 1,000 steps, forward and backward, beside a jitted jax.lax.scan."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from report import command_line, report
from timing import Array, Run, Shapes, Workload, normal
from workloads import Lazy

import uopc
from uopc import Tensor, TinyJit

jax = Lazy("jax")

STEPS = 1000


def loss(
    scan: Callable[..., Any],
    sigmoid: Callable[[Any], Any],
    tanh: Callable[[Any], Any],
    weights: list[Any],
    xs: Any,
    first: Any,
) -> Any:
    of_input, of_state, bias = weights
    width = first.shape[1]

    def step(state: tuple[Any, Any], x: Any) -> tuple[tuple[Any, Any], Any]:
        gates = x @ of_input + state[0] @ of_state + bias
        i, f, g, o = (gates[:, k * width : (k + 1) * width] for k in range(4))
        cell = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
        hidden = sigmoid(o) * tanh(cell)
        return (hidden, cell), hidden

    outputs = scan(step, (first, first), xs)[1]
    return (outputs * outputs).mean()


def ours(*arrays: Array) -> Run:
    *weights, xs, first = (Tensor(array).realize() for array in arrays)

    @TinyJit
    def gradients(xs: Tensor) -> Tensor:
        value = loss(uopc.scan, Tensor.sigmoid, Tensor.tanh, weights, xs, first)
        return Tensor.cat(*value.gradient(*weights))

    return lambda: gradients(xs)


def theirs(*arrays: Array) -> Run:
    *weights, xs, first = map(jax.numpy.asarray, arrays)
    slopes = jax.grad(partial(loss, jax.lax.scan, jax.nn.sigmoid, jax.numpy.tanh))
    gradients = jax.jit(lambda *given: jax.numpy.concatenate(slopes(*given)))
    return lambda: gradients(weights, xs, first)


def scaled(shapes: Shapes) -> list[Array]:
    *weights, xs, first = normal(shapes)
    return [*(w / shapes[0][0] ** 0.5 for w in weights), xs, first]


def lstm(batch: int, width: int) -> Workload:
    matrix = width, 4 * width
    shapes = [matrix, matrix, (1, 4 * width), (STEPS, batch, width), (batch, width)]
    sides = {"uopc": ours, "jax": theirs}
    name = f"LSTM: batch {batch}, width {width}"
    return Workload(name, sides, "jax", shapes, scaled, checked_runs=3, tolerance=1e-3)


WORKLOADS = [lstm(1, 16), lstm(1, 128), lstm(8, 32), lstm(16, 128), lstm(32, 256)]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
