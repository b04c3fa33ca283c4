"""Derives python/uopc/_tensor/constants.py in 60 digits, with mpmath and no machine arithmetic.

python tools/derive_constants.py > python/uopc/_tensor/constants.py
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import mpmath
from mpmath import mpf

HEADER = '''"""The constants of formulas. tools/derive_constants.py writes this file.

A polynomial has its coefficients for float32 and then those for float64, highest power first.
"""

Polynomial = tuple[tuple[float, ...], tuple[float, ...]]
'''
PRECISIONS = 24, 53
NORMAL_TAIL_SHIFT = 4

Curve = Callable[[mpf], mpf]
Coefficients = Sequence[mpf]


def series(term: Callable[[int], mpf], *degrees: int) -> list[Coefficients]:
    return [[term(k) for k in range(degree, -1, -1)] for degree in degrees]


def tanh_fraction(depth: int) -> tuple[Coefficients, Coefficients]:
    """Lambert's continued fraction of tanh(x) / x, as two polynomials in x squared."""
    above, below = [0], [1]  # lowest power first
    for odd in range(2 * depth - 1, 0, -2):
        terms = zip([*below, 0], [0, *above, 0], strict=False)
        above, below = below, [odd * own + other for own, other in terms]
    return tuple([mpf(c) / below[0] for c in reversed(part) if c] for part in (above, below))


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


def erf_near_zero(degree: int, bits: int) -> Coefficients:
    def curve(square: mpf) -> mpf:
        return 2 / mpmath.sqrt(mpmath.pi) * mpmath.hyp1f1(0.5, 1.5, -square)

    return fit(curve, curve, mpf(0), mpf(1), degree, bits)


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
        "NORMAL_TAIL_SHIFT": NORMAL_TAIL_SHIFT,
    }


def polynomials() -> Iterator[tuple[str, str, Sequence[Coefficients]]]:
    factorial = mpmath.factorial
    above, below = zip(tanh_fraction(5), tanh_fraction(9), strict=True)
    yield "EXPM1", "expm1(x) / x, for |x| < 1/2", series(lambda k: 1 / factorial(k + 1), 7, 14)
    yield (
        "ATAN",
        "atan(x) / x in x**2, for |x| < sqrt(2) - 1",
        series(lambda k: mpf(-1) ** k / (2 * k + 1), 9, 20),
    )
    yield (
        "SINH",
        "sinh(x) / x in x**2, for |x| < 1",
        series(lambda k: 1 / factorial(2 * k + 1), 5, 9),
    )
    yield "COSH", "cosh(x) in x**2, for |x| < 1", series(lambda k: 1 / factorial(2 * k), 6, 10)
    yield "TANH_ABOVE", "The numerator of tanh(x) / x in x**2, for |x| < 5/8", above
    yield "TANH_BELOW", "Its denominator", below
    yield "ERF", "erf(x) / x in x**2, for |x| < 1", [erf_near_zero(6, 24), erf_near_zero(12, 53)]
    yield (
        "ERF_TAIL",
        "log(erfc(x)) in x - 1, from 1 to where erf(x) rounds to 1",
        [erf_tail(4, 6, 24), erf_tail(6, 17, 53)],
    )
    yield (
        "NORMAL_TAIL",
        "P(X > x) exp(x**2 / 2) (x + s) in (x - s) / (x + s), where s is NORMAL_TAIL_SHIFT",
        [normal_tail(15, 9, 24), normal_tail(39, 21, 53)],
    )


def rounded(value: mpf | int, bits: int = 53) -> str:
    with mpmath.workprec(bits):
        return repr(value if isinstance(value, int) else float(+value))


def table() -> str:
    lines = [HEADER]
    with mpmath.workdps(60):
        lines += [f"{name} = {rounded(value)}" for name, value in numbers().items()]
        lines += ["", "# fmt: off"]
        for name, meaning, both in polynomials():
            lines += [f"# {meaning}.", f"{name}: Polynomial = ("]
            for coefficients, bits in zip(both, PRECISIONS, strict=True):
                words = [rounded(value, bits) for value in coefficients]
                rows = [", ".join(words[at : at + 3]) for at in range(0, len(words), 3)]
                lines += ["    (" + ",\n     ".join(rows) + "),"]
            lines += [")"]
    return "\n".join([*lines, "# fmt: on", ""])


if __name__ == "__main__":
    print(table(), end="")
