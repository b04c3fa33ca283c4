"""Programs in the style that scientists write NumPy, with what makes their arguments.

Each maker takes a scale, so that the tests can run them small.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Maker = Callable[[np.random.Generator, Callable[[int], int]], tuple[Any, ...]]
PROGRAMS: dict[str, tuple[Callable[..., Any], Maker]] = {}


def given(maker: Maker) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        PROGRAMS[function.__name__] = function, maker
        return function

    return register


def arguments(name: str, scale: float = 1) -> tuple[Any, ...]:
    return PROGRAMS[name][1](np.random.default_rng(0), lambda size: max(int(size * scale), 6))


# Stencils


@given(lambda r, n: (r.random((n(600), n(600))), n(60)))
def heat(u, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = old[1:-1, 1:-1] + 0.1 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - 4 * old[1:-1, 1:-1]
        )
    return u


@given(lambda r, n: (r.random((n(400), n(400))), r.random((n(400), n(400))), n(50)))
def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return a


@given(lambda r, n: (r.random((n(70), n(70), n(70))), n(30)))
def wave_3d(u, steps):
    before, after = u.copy(), np.zeros(u.shape)
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        laplacian = (
            (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])
            - 6 * centre
        )
        after[1:-1, 1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1, 1:-1] + 0.1 * laplacian
        before, u, after = u, after, before
    return u


@given(lambda r, n: (*r.random((3, n(400), n(500))), n(40)))
def maxwell(ex, ey, hz, steps):
    for t in range(steps):
        ey[0, :] = np.sin(0.1 * t)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


def periodic_laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


@given(lambda r, n: (r.random((n(256), n(256))), r.random((n(256), n(256))) / 4, n(60)))
def gray_scott(u, v, steps):
    for _ in range(steps):
        reaction = u * v * v
        u = u + 0.16 * periodic_laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * periodic_laplacian(v) + reaction - 0.095 * v
    return u + v


@given(lambda r, n: (r.integers(0, 2, (n(1000), n(1000)), np.uint8), n(30)))
def life(cells, steps):
    for _ in range(steps):
        p = np.pad(cells, 1)
        rows = p[:-2] + p[1:-1] + p[2:]
        count = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - cells
        cells = ((count == 3) | ((cells == 1) & (count == 2))).astype(np.uint8)
    return cells


def relax_pressure(p, source, h, sweeps):
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = (
            old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        ) / 4 - h**2 / 4 * source[1:-1, 1:-1]
        p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
        p[0, :], p[-1, :] = p[1, :], 0


def advected(f, u, v, h, dt, viscosity):
    c = f[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (c - f[1:-1, :-2]) + v[1:-1, 1:-1] * (c - f[:-2, 1:-1])
    spread = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * c
    return c - dt / h * carried + viscosity * dt / h**2 * spread


@given(lambda r, n: (n(161), n(20)))
def cavity(size, steps):
    h, dt = 2 / (size - 1), 1e-4
    u, v, p, source = (np.zeros((size, size)) for _ in range(4))
    for _ in range(steps):
        source[1:-1, 1:-1] = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (
            2 * h * dt
        )
        relax_pressure(p, source, h, 20)
        next_u = advected(u, u, v, h, dt, 0.1) - dt / (2 * h) * (p[1:-1, 2:] - p[1:-1, :-2])
        next_v = advected(v, u, v, h, dt, 0.1) - dt / (2 * h) * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[1:-1, 1:-1], v[1:-1, 1:-1] = next_u, next_v
        u[-1, :] = 1
    return u


# Whole arrays


@given(lambda r, n: (r.random((n(700), 3)), np.zeros((n(700), 3)), r.random(n(700)), 5))
def n_body(position, velocity, mass, steps):
    for _ in range(steps):
        apart = position[None, :, :] - position[:, None, :]
        pull = mass * ((apart**2).sum(-1) + 0.01) ** -1.5
        velocity += 1e-3 * (apart * pull[:, :, None]).sum(1)
        position += 1e-3 * velocity
    return position


@given(lambda r, n: (r.random((n(20000), 8)), 16, 8))
def k_means(points, count, steps):
    centres = points[:count].copy()
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = members.mean(axis=0)
    return centres


def normal_cdf(d):
    k = 1 / (1 + 0.2316419 * np.abs(d))
    series = k * (
        0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
    )
    tail = np.exp(-0.5 * d * d) / np.sqrt(2 * np.pi) * series
    return np.where(d > 0, 1 - tail, tail)


@given(lambda r, n: (*r.uniform(5, 30, (2, n(500_000))), r.uniform(0.2, 5, n(500_000)), 0.02, 0.3))
def black_scholes(price, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return price * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d1 - spread)


@given(lambda r, n: (n(400), n(40)))
def mandelbrot(size, steps):
    x, y = np.meshgrid(np.linspace(-2, 0.6, size), np.linspace(-1.3, 1.3, size))
    a, b, counts = np.zeros_like(x), np.zeros_like(x), np.zeros(x.shape, int)
    for _ in range(steps):
        inside = a * a + b * b < 4
        a, b = np.where(inside, a * a - b * b + x, a), np.where(inside, 2 * a * b + y, b)
        counts += inside
    return counts


@given(lambda r, n: (r.standard_normal((n(20000), 50)), r.integers(0, 2, n(20000)), n(30)))
def logistic_regression(x, y, steps):
    weights = np.zeros(x.shape[1])
    for _ in range(steps):
        gradient = x.T @ (1 / (1 + np.exp(-x @ weights)) - y) / len(y)
        if np.linalg.norm(gradient) < 1e-9:
            break
        weights -= 0.5 * gradient
    return weights


@given(lambda r, n: (r.standard_normal((n(3000), n(400))),))
def correlation(data):
    data -= data.mean(axis=0)
    deviation = data.std(axis=0)
    deviation[deviation < 0.1] = 1
    data /= deviation * np.sqrt(len(data))
    return data.T @ data


@given(lambda r, n: (r.standard_normal((n(250), n(8000))),))
def monte_carlo(shocks):
    paths = 100 * np.exp(np.cumsum(1e-4 + 0.01 * shocks, axis=0))
    return np.maximum(paths.mean(axis=0) - 100, 0) * (paths.max(axis=0) < 130)


@given(lambda r, n: (r.random((n(256), n(256))), n(20)))
def spectral_diffusion(u, steps):
    k = np.fft.fftfreq(len(u)) * 2 * np.pi
    decay = np.exp(-0.1 * (k[:, None] ** 2 + k**2))
    for _ in range(steps):
        u = np.fft.ifft2(np.fft.fft2(u + 0.1 * (u - u**3)) * decay).real
    return u


# Sparse products


def sparse_rows(r, rows, each):
    return np.arange(rows + 1) * each, r.integers(0, rows, rows * each), r.random(rows * each)


@given(lambda r, n: (*sparse_rows(r, n(5000), 20), r.random(n(5000))))
def sparse_by_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


@given(lambda r, n: (r.integers(0, n(50_000), (n(50_000), 16)), n(20)))
def page_rank(sources, steps):
    count = len(sources)
    degree = np.maximum(np.bincount(sources.ravel(), minlength=count), 1)
    rank = np.full(count, 1 / count)
    for _ in range(steps):
        rank = 0.15 / count + 0.85 * (rank / degree)[sources].sum(axis=1)
    return rank


# Dynamic programming


@given(lambda r, n: (r.integers(1, 1000, (n(350), n(350)), np.int32),))
def shortest_paths(path):
    for k in range(len(path)):
        path[:] = np.minimum(path, path[:, k, None] + path[k, :])
    return path


@given(lambda r, n: (r.integers(0, 4, n(200)), r.integers(0, 4, n(200))))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), int)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, change)
    return table


# Factorisations as loops


def dominant(r, size):
    a = r.random((size, size))
    return a @ a.T + size * np.eye(size)


@given(lambda r, n: (dominant(r, n(500)),))
def lu(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


@given(lambda r, n: (dominant(r, n(150)),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return np.tril(a)
