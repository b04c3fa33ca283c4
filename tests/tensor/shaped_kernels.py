"""Custom kernels in tinygrad 0.14's words. Each case has the kernel, the first value of each
tensor, and what NumPy says of the leading ones afterwards."""

import importlib

import numpy as np

A = (np.arange(12, dtype=np.float32).reshape(3, 4) * 7 % 11 - 4) / 2
B = np.arange(20, dtype=np.float32).reshape(4, 5) % 7 - 2
PICKS = np.array([2, 0, 2, 1], np.int32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def cases(package):
    ops, dtype = (importlib.import_module(f"{package}.{name}") for name in ("uop.ops", "dtype"))
    UOp, Ops, AxisType, dtypes = ops.UOp, ops.Ops, ops.AxisType, dtype.dtypes
    info = ops.KernelInfo(name="kernel", opts_to_apply=())
    found = {}

    def case(*given, gives):
        return lambda kernel: found.setdefault(kernel.__name__, (kernel, given, gives))

    def reduced(size, number):
        return UOp.range(size, number, axis_type=AxisType.REDUCE)

    def each(function):
        def kernel(out, a):
            out, a = out.flatten(), a.flatten()
            i = UOp.range(out.numel(), 0)
            return out[i].store(function(a, i)).end(i).sink(arg=info)

        return kernel

    flat, at = A.ravel(), np.arange(12)
    for name, function, expected in [
        ("arithmetic", lambda a, i: 1 - a[i] * a[i].load() / 4, 1 - flat * flat / 4),
        (
            "functions",
            lambda a, i: a[i].tanh().exp() + a[i].relu() ** 2,
            np.exp(np.tanh(flat)) + flat.clip(0) ** 2,
        ),
        (
            "promotion",
            lambda a, i: i * 2.5 + i / 8 + a[i].cast(dtypes.int) * i,
            at * 2.625 + np.trunc(flat) * at,
        ),
        ("flooring", lambda a, i: a[(i - 5) % 12] + (i - 5) // 3, np.roll(flat, 5) + (at - 5) // 3),
        (
            "choice",
            lambda a, i: ((i > 2) & i.ne(7)).where(a[i], 0.25),
            np.where((at > 2) & (at != 7), flat, 0.25),
        ),
        (
            "constants",
            lambda a, i: UOp.const(0.5) * a[i] + UOp.const(3, dtypes.float),
            flat / 2 + 3,
        ),
        ("cast_on_store", lambda a, i: i, at),
        ("valid", lambda a, i: a[(i - 1).valid(i > 0)], np.r_[0, flat[:-1]]),
        ("flip", lambda a, i: a.reshape(3, 4).flip(1).flatten()[i], A[:, ::-1].ravel()),
        ("transpose", lambda a, i: a.reshape(3, -1).T.reshape(2, 6)[i // 6][i % 6], A.T.ravel()),
        ("pad", lambda a, i: a[2:11].pad(((1, 2),))[i], np.pad(flat[2:11], (1, 2))),
    ]:
        found[name] = each(function), (ones(3, 4), A), [expected.reshape(3, 4)]

    @case(ones(3, 4), ones(3, 4), A, gives=[A + 1, A * 2])
    def two_outputs(c, d, a):
        i, j = UOp.range(a.shape[0], 0, AxisType.GLOBAL), UOp.range(a.size(1), 1, AxisType.GLOBAL)
        stores = c[i, j].store(a[i, j] + 1), d.index(i, j).store(a[i][j] * 2)
        return UOp.group(*stores).end(i, j).sink(arg=info)

    @case(ones(1), A, gives=[A.sum(keepdims=True)[0]])
    def total(out, a):
        k = reduced(a.numel(), 0)
        out = out[0].set(0.0)
        return out[0].set(out.after(k)[0] + a.flatten()[k], end=k).sink(arg=info)

    @case(ones(1), gives=[ones(1) * 32])
    def doubling(out):
        k = reduced(5, 0)
        return out[0].set(out.after(k)[0] * 2, end=k).sink(arg=info)

    @case(ones(3, 5), A, B, gives=[A @ B])
    def gemm(c, a, b):
        i, j, k = UOp.range(3, 0, AxisType.LOOP), UOp.range(5, 1), reduced(4, 2)
        c = c[i, j].set(0.0)
        c = c[i, j].set(c.after(k)[i, j] + a[i, k] * b[k, j], end=k)
        return c.end(i, j).sink(arg=info)

    @case(ones(3, 5), A, B, gives=[A @ B])
    def gemm_by_reduce(c, a, b):
        i, j, k = UOp.range(3, 0), UOp.range(5, 1), reduced(4, 2)
        product = (a[i, k] * b[k, j]).reduce(k, arg=Ops.ADD)
        return c[i, j].store(product).end(i, j).sink(arg=info)

    @case(ones(3), A, gives=[A[:, 1:].sum(1)])
    def slice_sum(out, a):
        i, k = UOp.range(3, 0), reduced(3, 1)
        sums = UOp.placeholder((1,), dtypes.float, 0, addrspace=dtype.AddrSpace.REG)
        sums = sums.after(i)[0].set(0)
        sums = sums[0].set(sums.after(k)[0] + a[i, 1:][k], end=k)
        return out[i].set(sums[0], end=i).sink(arg=info)

    @case(ones(3, 4), A, gives=[np.exp(A) / np.exp(A).sum(1, keepdims=True)])
    def softmax(out, a):
        i, j, k, m = UOp.range(3, 0), UOp.range(4, 1), reduced(4, 2), reduced(4, 3)
        top = a[i, k].reduce(k, arg=Ops.MAX)
        whole = (a[i, m] - top).exp().reduce(m, arg=Ops.ADD)
        return out[i, j].store((a[i, j] - top).exp() / whole).end(i, j).sink(arg=info)

    @case(ones(12), flat, gives=[flat.cumsum()])
    def running_sum(out, a):
        k = reduced(11, 0)
        out = out[0].set(a[0])
        return out[k + 1].set(out.after(k)[k] + a[k + 1], end=k).sink(arg=info)

    @case(ones(3, dtype=np.int32), PICKS, gives=[np.bincount(PICKS)])
    def histogram(out, picks):
        i, k = UOp.range(3, 0), reduced(4, 1)
        out = out[i].set(0, end=i)
        return out[picks[k]].set(out.after(k)[picks[k]] + 1, end=k).sink(arg=info)

    @case(ones(4), gives=[np.array([5, 9, 5, 5])])
    def overwriting(out):
        i = UOp.range(4, 0)
        return out[1].set(3.0)[i].set(5.0, end=i)[1].set(9.0).sink(arg=info)

    @case(ones(4), A, gives=[A[1] * 2])
    def two_passes(out, a):
        i, j = UOp.range(4, 0), UOp.range(4, 1)
        filled = out.after(out[i].store(a[..., i][1]).end(i))
        return UOp.sink(filled[j].store(filled[j] * 2).end(j), arg=info)

    return found
