"""Fourier transforms, and the tables that go with them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from uopc import Tensor, dtypes
from uopc.onnx._table import op
from uopc.onnx._values import dtype_of


@op("DFT")
def dft(
    x: Tensor,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int = 20,
) -> Tensor:
    dim = x._axis((-2 if opset >= 20 else 1) if axis is None else axis)
    if x.shape[-1] not in (1, 2) or onesided and x.shape[-1] != 1 + bool(inverse):
        raise ValueError(f"the last axis of {x.shape} does not have the parts that this one takes")
    if onesided:
        return (
            x.irfft(dft_length, dim).unsqueeze(-1) if inverse else x[..., 0].rfft(dft_length, dim)
        )
    x = x.pad((0, 2 - x.shape[-1]))
    return x.ifft(dft_length, dim) if inverse else x.fft(dft_length, dim)


@op("STFT")
def stft(
    signal: Tensor,
    frame_step: int,
    window: Tensor | None = None,
    frame_length: int | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal.unsqueeze(2) if signal.ndim == 2 else signal  # as PyTorch has exported it
    if frame_length is None:
        frame_length = signal.shape[1] if window is None else window.shape[0]
    frames = signal._widened().unfold(1, frame_length, frame_step)
    frames = frames if window is None else frames * window.reshape(frame_length)
    return signal._narrowed(dft(frames.transpose(2, 3), onesided=onesided))


def _steps(count: int, element_type: int, device: str) -> Tensor:
    is_double = dtype_of(element_type) is dtypes.float64
    return Tensor.arange(count, device=device).cast(dtypes.float64 if is_double else dtypes.float32)


def _cosines(
    weights: Sequence[float], size: int, *, device: str, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    angles = _steps(size, output_datatype, device) * (2 * math.pi) / (size - (not periodic))
    waves = sum((angles * k).cos() * weight for k, weight in enumerate(weights[1:], 1))
    return (angles.const_like(weights[0]) + waves).cast(dtype_of(output_datatype))


op("HannWindow")(functools.partial(_cosines, (0.5, -0.5)))
op("BlackmanWindow")(functools.partial(_cosines, (0.42, -0.5, 0.08)))


@op("HammingWindow")
def hamming_window(
    size: int,
    *,
    device: str,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
    opset: int = 29,
) -> Tensor:
    weights = (alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46)
    return _cosines(
        weights, size, device=device, output_datatype=output_datatype, periodic=periodic
    )


@op("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    device: str,
    output_datatype: int = 1,
) -> Tensor:
    """The triangles have their corners at whole bins, as in ONNX Runtime."""
    edges, rows = (lower_edge_hertz, upper_edge_hertz), dft_length // 2 + 1
    if sample_rate < 1 or not all(
        0 <= (dft_length + 1) * e / sample_rate < rows + 1 for e in edges
    ):
        raise ValueError(f"the edges {edges} are not in a spectrum at {sample_rate} Hz")
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in edges)
    mels = (low + i * ((high - low) / (num_mel_bins + 2)) for i in range(num_mel_bins + 2))
    bins = [(dft_length + 1) * (700 * (10 ** (mel / 2595) - 1)) // sample_rate for mel in mels]
    at = _steps(rows, output_datatype, device).unsqueeze(1)
    corners = Tensor(bins, device, at.dtype)
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = (at < top).where((at - left) / (top - left), (right - at) / (right - top))
    return at.eq(top).where(1, slopes.relu()).cast(dtype_of(output_datatype))
