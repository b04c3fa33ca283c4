"""Prints a digest of each op's results on CPU, which must be the same on every processor.

diff <(python tests/machine/bits.py) <(tests/aarch64 tests/machine/bits.py)
"""

import hashlib

import numpy as np

from uopc import Tensor, dtypes

FLOATS = dtypes.half, dtypes.bfloat16, dtypes.float, dtypes.double
INTEGERS = dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.uint32, dtypes.int64
OF_ONE_FLOAT = """exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh asinh
acosh atanh erf sigmoid gelu silu softplus sqrt rsqrt cbrt reciprocal round floor ceil trunc abs
sign"""
OF_TWO = "add sub mul div maximum minimum fmod __floordiv__ __mod__ __lt__ __le__ __eq__"
OF_TWO_FLOATS = "pow atan2 hypot logaddexp copysign"
OF_INTEGERS = "__lshift__ __rshift__ idiv saturating_add saturating_sub halving_add absd"
COUNT = 1003


def drawn(dtype, seed):
    """Half are any bits at all, and half are small. No other library's arithmetic makes them."""
    random = np.random.default_rng(seed)
    words = np.frombuffer(random.bytes(COUNT * dtype.itemsize), f"u{dtype.itemsize}")
    small = random.integers(-(2**20), 2**20, COUNT) / 2**17
    return Tensor(words, "CPU").bitcast(dtype).cat(Tensor(small, "CPU").cast(dtype)).realize()


def show(label, result):
    if dtypes.is_float(result.dtype):
        values = result.double().numpy()
        array = np.where(np.isnan(values), np.nan, values)  # a NaN's payload and sign are free
    else:
        array = result.numpy()
    print(label, hashlib.sha256(array.tobytes()).hexdigest()[:16])


for dtype in (*FLOATS, *INTEGERS):
    x, y = drawn(dtype, 0), drawn(dtype, 1)
    is_float = dtypes.is_float(dtype)
    for name in (OF_ONE_FLOAT if is_float else "clz ctz popcount abs").split():
        show(f"{dtype} {name}", getattr(x, name)())
    for name in f"{OF_TWO} {OF_TWO_FLOATS if is_float else OF_INTEGERS}".split():
        show(f"{dtype} {name}", getattr(x, name)(y))
    for to in (*FLOATS, *INTEGERS, dtypes.uint64, dtypes.bool, *dtypes.fp8s):
        show(f"{dtype} to {to}", x.cast(to))
Tensor.manual_seed(0)
show("rand", Tensor.rand(COUNT, device="CPU"))
show("randn", Tensor.randn(COUNT, device="CPU"))
