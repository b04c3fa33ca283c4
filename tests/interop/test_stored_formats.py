"""What version 0.1.0 wrote still opens whole.

The files in stored/ hold what samples() and weights() gave in that version. Never write them again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from optional import package

import uopc
from uopc import Tensor, TinyJit, UOp, Variable, dtypes, nn
from uopc.codegen.kernel import Opt, OptOps
from uopc.nn.state import safe_load
from uopc.ops import Ops, PatternMatcher, UPat, graph_rewrite, symbolic
from uopc.shape.shapetracker import ShapeTracker

STORED = Path(__file__).parents[1] / "stored"
NAMES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"


def weights():
    def extremes(dtype):
        values = [dtypes.min(dtype), dtypes.max(dtype), 0, 1]
        values += [-0.0, 0.1] if dtypes.is_float(dtype) else [1, 0]
        return Tensor(values, "CPU", dtype).reshape(2, 3)

    tensors = {name: extremes(getattr(dtypes, name)) for name in NAMES.split()}
    return tensors | {"scalar": Tensor(0.7, "CPU"), "empty": Tensor.zeros(0, 3, device="CPU")}


def stepped(optimizer):
    (parameter,) = optimizer.params
    with Tensor.train():
        optimizer.zero_grad()
        (parameter * parameter).sum().backward()
        optimizer.step()
    return optimizer


def sine(x):
    return x.src[0].sin()


def samples():
    n, learning = Variable("n", 1, 9), Tensor([1.5, -2.0], "CPU", requires_grad=True)
    (learning * learning).sum().backward()
    tracker = ShapeTracker.from_shape((n, 6)).permute((1, 0)).pad(((1, 0), (0, 0)))
    half = Tensor([1.0, -2.0], "CPU", dtypes.float16)
    return {
        "tensors": weights() | {"learning": learning, "view": Tensor([[1, 2], [3, 4]], "CPU").T},
        "values": [
            dtypes.bfloat16,
            dtypes.float32.vec(4),
            dtypes.int8.ptr(local=True),
            Ops.WMMA,
            (n * 3 + 1) // 2,
            UOp.const(dtypes.float32, 0.1).sqrt(),
            tracker,
            tracker.views[0],
            tracker.to_uop(),
            Opt(OptOps.UPCAST, 0, 4),
            symbolic,
        ],
        "matcher": PatternMatcher([(UPat(Ops.SQRT, name="x"), sine)]) + symbolic,
        "jitted": [TinyJit(Tensor.relu), uopc.jit(np.sqrt)],
        "optimizers": [
            stepped(nn.optim.Adam([Tensor([1.0, -2.0], "CPU")], lr=0.25)),
            stepped(nn.optim.SGD([half], lr=0.125, momentum=0.5)),
        ],
    }


def described(tensors):
    return {
        name: (x.dtype, x.shape, repr(x.tolist()), x.grad is not None and x.grad.tolist())
        for name, x in tensors.items()
    }


@pytest.fixture
def stored():
    return pickle.loads((STORED / "format_1.pickle").read_bytes())


def test_pickled_tensors(stored):
    assert described(stored["tensors"]) == described(samples()["tensors"])
    assert stored["tensors"]["uint64"].tolist() == [[0, 2**64 - 1, 0], [1, 1, 0]]
    assert [name for name, x in stored["tensors"].items() if x.requires_grad] == ["learning"]
    assert {x.device for x in stored["tensors"].values()} == {"CPU"}


def test_pickled_dtypes_graphs_and_views(stored):
    assert stored["values"] == samples()["values"]


def test_a_pickled_matcher(stored):
    x = Variable("x", 0, 9).cast(dtypes.float32)
    assert graph_rewrite((x * 1.0).sqrt(), stored["matcher"]) is x.sin()


def test_pickled_jitted_functions(stored):
    relu, root = stored["jitted"]
    for k in range(1, 5):
        assert relu(Tensor([-k, k])).tolist() == root(np.array([0.0, k * k])).tolist() == [0, k]


def test_pickled_optimizers_go_on_from_where_they_were(stored):
    for old, new in zip(stored["optimizers"], samples()["optimizers"], strict=True):
        found, expected = (stepped(optimizer).params[0].numpy() for optimizer in (old, new))
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


def test_a_safetensors_file():
    package("safetensors")
    assert described(safe_load(STORED / "version_1.safetensors")) == described(weights())
