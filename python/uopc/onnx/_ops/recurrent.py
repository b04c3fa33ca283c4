"""Recurrent layers. The inputs of all steps are projected at once, and a scan does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uopc import Tensor, scan
from uopc.onnx._ops.byte_products import matmul_dynamically
from uopc.onnx._table import op

Activation = Callable[[Tensor], Tensor]
# From the states and a projected input to the next states, of which the first is the output.
Cell = Callable[[list[Tensor], Tensor], list[Tensor]]
# From the number of a direction and some values to their product with its weights.
Product = Callable[[int, Tensor], Tensor]

# Each with the defaults of its alpha and beta, if it has those.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (Tensor.relu, ()),
    "tanh": (Tensor.tanh, ()),
    "sigmoid": (Tensor.sigmoid, ()),
    "softsign": (Tensor.softsign, ()),
    "softplus": (Tensor.softplus, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (Tensor.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: (x > alpha).where(x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), (0.2, 0.5)),
    "elu": (Tensor.elu, (1.0,)),
}
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _check(attributes: dict[str, Any]) -> str | None:
    if (direction := attributes.get("direction", "forward")) not in _REVERSALS:
        return f"the direction {direction}"
    unknown = [
        name for name in attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS
    ]
    return f"the activation {unknown[0]}" if unknown else None


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Only those that have an alpha or a beta take one from its list."""
    given = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [*map(next, given, defaults)]
        return lambda x: function(x, *parameters)

    return [*map(bound, names)]


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else x.clip(-clip, clip)


def _sweep(
    cell: Cell, states: list[Tensor], xs: Tensor, lengths: Tensor | None, is_reversed: bool
) -> list[Tensor]:
    """All outputs, and the last states. Past its length a sequence keeps its state and gives 0."""

    def step(old: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        new = cell(old, row[0])
        if lengths is None:
            return new, new[0]
        return [*map(row[1].where, new, old)], row[1].where(new[0], 0)

    rows = [xs]
    if lengths is not None:
        lengths = lengths.reshape(-1, 1)
        rows.append(Tensor.arange(xs.shape[0], device=xs.device).reshape(-1, 1, 1) < lengths)
        states = [(lengths > 0).where(state, 0) for state in states]
    last, ys = scan(step, states, rows, reverse=is_reversed)
    return [ys, *last]


def _layer(
    cell_of: Callable[[int], Cell],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: list[Tensor | None],
    direction: str,
    layout: int,
    product: Product | None = None,
) -> tuple[Tensor, ...]:
    """`cell_of` is given the number of a direction. `product` replaces that of `x` and `w`."""
    if (x.ndim, w.ndim, r.ndim) != (3, 3, 3) or len(w) != len(_REVERSALS[direction]):
        raise ValueError(f"{x.shape}, {w.shape} and {r.shape} do not fit a {direction} layer")
    x, sweeps = x.transpose(0, 1) if layout else x, []
    zeros = Tensor.zeros(x.shape[1], r.shape[2], dtype=x.dtype, device=x.device)
    for d, is_reversed in enumerate(_REVERSALS[direction]):
        states = [zeros if s is None else s[:, d] if layout else s[d] for s in initial]
        xs = product(d, x) if product else x @ w[d].T
        xs = xs if bias is None else xs + bias[d]
        sweeps.append(_sweep(cell_of(d), states, xs, lengths, is_reversed))
    ys, *last = zip(*sweeps, strict=True)
    y = Tensor.stack(*ys, dim=1)
    return y.permute(2, 0, 1, 3) if layout else y, *(Tensor.stack(*s, dim=layout) for s in last)


def _both_biases(b: Tensor | None) -> Tensor | None:
    return None if b is None else b.chunk(2, 1)[0] + b.chunk(2, 1)[1]


@op("RNN", check=_check)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = ("Tanh",) * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    functions = _activations(activations, activation_alpha, activation_beta)

    def cell_of(d: int) -> Cell:
        return lambda states, x: [functions[d](_clipped(x + states[0] @ r[d].T, clip))]

    return _layer(cell_of, x, w, r, _both_biases(b), lengths, [h], direction, layout)


@op("GRU", check=_check)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    functions, size = _activations(activations, activation_alpha, activation_beta), r.shape[-1]
    input_bias, state_bias = (None, None) if b is None else b.chunk(2, 1)

    def cell_of(d: int) -> Cell:
        f, g = functions[2 * d : 2 * d + 2]

        def projected(h: Tensor, rows: slice) -> Tensor:
            return h.linear(r[d, rows].T, None if state_bias is None else state_bias[d, rows])

        def cell(states: list[Tensor], x: Tensor) -> list[Tensor]:
            h, gates, rest = states[0], slice(2 * size), slice(2 * size, None)
            y = projected(h, slice(None) if linear_before_reset else gates)
            update, reset = f(_clipped(x[:, gates] + y[:, gates], clip)).chunk(2, 1)
            past = reset * y[:, rest] if linear_before_reset else projected(reset * h, rest)
            return [(1 - update) * g(_clipped(x[:, rest] + past, clip)) + update * h]

        return cell

    return _layer(cell_of, x, w, r, input_bias, lengths, [h], direction, layout)


def _lstm_cells(
    product: Product,
    functions: list[Activation],
    peepholes: Tensor | None,
    clip: float | None,
    input_forget: int,
) -> Callable[[int], Cell]:
    def cell_of(d: int) -> Cell:
        f, g, squashed = functions[3 * d : 3 * d + 3]

        def cell(states: list[Tensor], x: Tensor) -> list[Tensor]:
            h, c = states
            parts = (x + product(d, h)).chunk(4, 1)  # input, output and forget gates, and the news

            def gate(i: int, c: Tensor) -> Tensor:
                y = parts[i] if peepholes is None else parts[i] + peepholes[d].chunk(3)[i] * c
                return f(_clipped(y, clip))

            taken = gate(0, c)
            kept = 1 - taken if input_forget else gate(2, c)
            c = kept * c + taken * g(_clipped(parts[3], clip))
            return [gate(1, c) * squashed(c), c]

        return cell

    return cell_of


@op("LSTM", check=_check)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    functions = _activations(activations, activation_alpha, activation_beta)
    cell_of = _lstm_cells(lambda d, h: h @ r[d].T, functions, peepholes, clip, input_forget)
    return _layer(cell_of, x, w, r, _both_biases(b), lengths, [h, c], direction, layout)


@op("com.microsoft.DynamicQuantizeLSTM", check=_check)
def quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    """Its weights are transposed. The inputs are quantised all at once, and each state anew."""

    def product(codes: Tensor, scale: Tensor, zero: Tensor) -> Product:
        return lambda d, values: matmul_dynamically(values, codes[d], scale[d], zero[d])

    functions = _activations(activations, activation_alpha, activation_beta)
    cell_of = _lstm_cells(product(r, r_scale, r_zero), functions, peepholes, clip, input_forget)
    of_inputs, turned = product(w, w_scale, w_zero), (w.transpose(1, 2), r.transpose(1, 2))
    return _layer(cell_of, x, *turned, _both_biases(b), lengths, [h, c], direction, 0, of_inputs)
