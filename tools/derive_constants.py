"""Writes the files of constants, in 60 digits, with mpmath and no machine arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import mpmath
from mpmath import mpf

ROOT = Path(__file__).parents[1]
PRECISIONS = 24, 53
NORMAL_TAIL_SHIFT = 4

Curve = Callable[[mpf], mpf]
Coefficients = Sequence[mpf]


def fit(curve: Curve, scale: Curve, low: mpf, high: mpf, degree: int, bits: int) -> Coefficients:
    """By least squares at Chebyshev points, of the error over `scale`. That is near to minimax."""
    count = 3 * degree
    points = [
        low + (high - low) * mpmath.cospi((k + 0.5) / mpf(2 * count)) ** 2 for k in range(count)
    ]
    scales = [scale(x) for x in points]
    rows = [[x**k / s for k in range(degree, -1, -1)] for x, s in zip(points, scales, strict=True)]
    values = [curve(x) / s for x, s in zip(points, scales, strict=True)]
    found = list(mpmath.qr_solve(mpmath.matrix(rows), mpmath.matrix(values))[0])
    for x in mpmath.linspace(low, high, 200):
        fitted = mpmath.fsum(c * x**k for k, c in enumerate(reversed(found)))
        if (error := abs(fitted - curve(x)) / scale(x) * 2**bits) > 1:
            raise ArithmeticError(f"degree {degree} is {float(error):.2f} roundings out at {x}")
    return found


def remainder(
    function: Curve, first: Sequence[mpf], low: mpf, high: mpf, degree: int, bits: int
) -> Coefficients:
    """Of the polynomial that starts with `first`, those that follow. The error is relative."""

    def away_from_zero(curve: Curve) -> Curve:
        return lambda x: curve(x if abs(x) > 1e-12 else mpf(1e-12))

    def rest(x: mpf) -> mpf:
        return (function(x) - mpmath.fsum(c * x**k for k, c in enumerate(first))) / x ** len(first)

    def scale(x: mpf) -> mpf:
        return abs(function(x) / x ** len(first))

    return fit(away_from_zero(rest), away_from_zero(scale), low, high, degree, bits)


def in_square(odd: Curve) -> Curve:
    """odd(x) / x as a function of x squared."""
    return lambda square: odd(mpmath.sqrt(square)) / mpmath.sqrt(square)


def erf_near_zero(degree: int, bits: int) -> Coefficients:
    def curve(square: mpf) -> mpf:
        return 2 / mpmath.sqrt(mpmath.pi) * mpmath.hyp1f1(0.5, 1.5, -square)

    return fit(lambda square: curve(square) - 1, curve, mpf(0), mpf(1), degree, bits)


def erf_tail(end: int, degree: int, bits: int) -> Coefficients:
    def curve(t: mpf) -> mpf:
        return mpmath.log(mpmath.erfc(t + 1))

    return fit(curve, lambda t: 1 / mpmath.erfc(t + 1), mpf(0), mpf(end - 1), degree, bits)


def normal_tail(end: int, degree: int, bits: int) -> Coefficients:
    def curve(t: mpf) -> mpf:
        x = NORMAL_TAIL_SHIFT * (1 + t) / (1 - t)
        return mpmath.ncdf(-x) * mpmath.exp(x * x / 2) * (x + NORMAL_TAIL_SHIFT)

    last = mpf(end - NORMAL_TAIL_SHIFT) / (end + NORMAL_TAIL_SHIFT)
    return fit(curve, curve, mpf(-1), last, degree, bits)


def selu_constants() -> tuple[mpf, mpf]:
    """With these, selu of a standard normal variable has a mean of 0 and a variance of 1."""
    half = mpf(0.5)
    # The means of exp(x) and of exp(2 x), counting only negative x.
    first, second = (mpmath.exp(k * k * half) * mpmath.ncdf(-k) for k in (1, 2))
    alpha = mpmath.npdf(0) / (half - first)
    return alpha, 1 / mpmath.sqrt(half + alpha**2 * (second - 2 * first + half))


def numbers() -> dict[str, mpf | int]:
    alpha, gamma = selu_constants()
    gelu = 2 * mpmath.sqrt(2 / mpmath.pi)
    return {
        "LN_2": mpmath.log(2),
        "LOG2_E": 1 / mpmath.log(2),
        "LOG2_10": mpmath.log(10, 2),
        "SELU_ALPHA": alpha,
        "SELU_GAMMA": gamma,
        "GELU_LINEAR": gelu,
        "GELU_CUBIC": gelu * mpf("0.044715"),
    }


def polynomials() -> Iterator[tuple[str, str, Sequence[Coefficients]]]:
    zero, step, root = mpf(0), mpmath.log(2) / 2, mpmath.sqrt(2)
    twice_atanh, widest = in_square(lambda s: 2 * mpmath.atanh(s)), ((root - 1) / (root + 1)) ** 2

    def each(function: Curve, first: list[int], low: mpf, high: mpf, *degrees: int) -> list:
        pairs = zip(degrees, PRECISIONS, strict=True)
        return [remainder(function, first, low, high, degree, bits + 1) for degree, bits in pairs]

    yield (
        "expm1",
        "(expm1(r) - r) / r^2, for |r| <= ln(2) / 2",
        each(mpmath.expm1, [0, 1], -step, step, 4, 10),
    )
    yield (
        "log1p",
        "(log1p(f) - f) / f^2 in a Binade; for float64, (2 atanh(s) - 2 s) / s^3 in s^2",
        [
            remainder(mpmath.log1p, [0, 1], 1 / root - 1, root - 1, 8, 25),
            remainder(twice_atanh, [2], zero, widest, 6, 54),
        ],
    )
    yield (
        "asin",
        "(asin(x) - x) / x^3 in x^2, for |x| <= 1/2",
        each(in_square(mpmath.asin), [1], zero, mpf(0.25), 4, 11),
    )
    yield (
        "atan",
        "(atan(x) - x) / x^3 in x^2, for |x| <= 1",
        each(in_square(mpmath.atan), [1], zero, mpf(1), 8, 19),
    )
    yield "erf", "erf(x) / x - 1 in x^2, for |x| < 1", [erf_near_zero(6, 24), erf_near_zero(12, 53)]
    yield (
        "erf_tail",
        "log(erfc(x)) in x - 1, from 1 to where erf(x) rounds to 1",
        [erf_tail(4, 6, 24), erf_tail(6, 17, 53)],
    )
    yield (
        "normal_tail",
        f"P(X > x) exp(x^2 / 2) (x + s) in (x - s) / (x + s), where s is {NORMAL_TAIL_SHIFT}",
        [normal_tail(15, 9, 24), normal_tail(39, 21, 53)],
    )
    yield (
        "power_log",
        "(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 in s^2, for a Binade, with ten bits to spare",
        [
            remainder(twice_atanh, [2, mpf(2) / 3], zero, widest, degree, bits + 10)
            for degree, bits in zip((2, 7), PRECISIONS, strict=True)
        ],
    )


def files() -> dict[Path, str]:
    source = "tools/derive_constants.py writes this file."
    python = [f'"""The constants of formulas. {source}"""', ""]
    c = [f"// Polynomials for float32 and for float64. {source}"]
    with mpmath.workdps(60):
        python += [f"{name} = {float(value)!r}" for name, value in numbers().items()]
        for name, meaning, both in polynomials():
            parts = []
            for coefficients in both:
                words = [repr(float(value)) for value in reversed(coefficients)]
                rows = [", ".join(words[at : at + 3]) for at in range(0, len(words), 3)]
                parts += [f"  {{{len(words)},\n   {{" + ",\n    ".join(rows) + "}}"]
            c += ["", f"// {meaning}.", f"POLYNOMIALS({name}_series,", ",\n".join(parts) + ")"]
    return {
        ROOT / "python/uopc/_tensor/constants.py": "\n".join([*python, ""]),
        ROOT / "csrc/codegen/math/polynomials.def": "\n".join([*c, ""]),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
