"""Arithmetic, reductions, shapes and indexing, beside ONNX Runtime; and folds beside their ops."""

import zlib

import numpy as np
import optional
import pytest

onnx = optional.package("onnx")

from uopc import Tensor, UOp, Variable  # noqa: E402
from uopc.onnx import InferenceSession  # noqa: E402
from uopc.onnx._graph import Node, Pass  # noqa: E402
from uopc.onnx._table import FOLDS, OPS  # noqa: E402
from uopc.onnx._values import as_tensor, sizes  # noqa: E402
from uopc.ops import sym_infer  # noqa: E402

BIG = 2**63 - 1
NUMBERS = "f4", "f8", "i4", "i8"


def ints(*values):
    return np.array(values, np.int64)


def model_of(kind, inputs, attributes, are_constant=False):
    attributes = dict(attributes)
    while inputs[-1] is None:
        inputs = inputs[:-1]
    opset, count = attributes.pop("opset", 21), attributes.pop("outputs", 1)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    make, outputs = onnx.helper, [f"y{i}" for i in range(count)]
    fed = {} if are_constant else arrays
    graph = make.make_graph(
        [make.make_node(kind, names, outputs, **attributes)],
        kind,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in fed],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", opset)], ir_version=10)
    return model.SerializeToString(), fed


class Draw:
    def __init__(self, name):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def axes(self, x):
        chosen = self.random.permutation(x.ndim)[: self.int(1, x.ndim)]
        return ints(*(axis - self.one(0, x.ndim) for axis in chosen))

    def array(self, types=NUMBERS, shape=None, least=1):
        if shape is None:
            shape = [self.int(least, 5) for _ in range(self.int(1, 3))]
        return np.asarray(self.random.integers(-24, 25, shape) / 4).astype(self.one(*types))

    def beside(self, x):
        """What broadcasts with it, and has no zeros."""
        y = self.array([x.dtype], [self.one(1, n) for n in x.shape[self.int(0, x.ndim) :]])
        return np.where(y == 0, np.ones_like(y), y)

    def indices(self, size, shape):
        return self.random.integers(-size, size, shape)


def unary(d, kind):
    x = d.array(["f4"], [40])
    x[:3] = 0, np.inf, np.nan if kind in ("Sign", "Abs", "Floor", "Round") else -np.inf
    return [x], {}


def binary(d, kind):
    x = d.array(least=0)
    return [x, d.beside(x)], {"fmod": d.int(x.dtype.kind == "f", 1)} if kind == "Mod" else {}


def power(d, kind):
    x = d.array()
    y = abs(d.beside(x)) if x.dtype.kind == "i" else d.beside(x)
    return [x, y.astype(d.one("i8", y.dtype))], {}


def clip(d, kind):
    x = d.array()
    if x.dtype.kind == "f":
        x.flat[0] = d.one(np.inf, -np.inf)
    return [x, *(d.one(None, d.array([x.dtype], ())) for _ in "ab")], {}


def cast(d, kind):
    return [d.array((*NUMBERS, "f2", "?", "i1"))], {"to": d.one(1, 3, 5, 6, 7, 9, 10, 11)}


def reduction(d, kind):
    x = d.array(("f4", "f8") if "Log" in kind or "Prod" in kind else NUMBERS)
    attributes = {"keepdims": d.int(0, 1), "noop_with_empty_axes": d.int(0, 1)}
    return [x, d.one(None, ints(), d.axes(x), d.axes(x))], attributes


def place(d, kind):
    x = d.array(("f4", "i4")) // 3
    return [x], {"axis": d.axis(x), "keepdims": d.int(0, 1), "select_last_index": d.int(0, 1)}


def cumsum(d, kind):
    x = d.array()
    return [x, np.array(d.axis(x))], {"exclusive": d.int(0, 1), "reverse": d.int(0, 1)}


def softmax(d, kind):
    x = d.array(["f4"])
    return [x], {"axis": d.axis(x), "opset": d.one(11, 13)}


def top_k(d, kind):
    axis = d.axis(x := d.array() // 2)
    return [x, ints(d.int(0, x.shape[axis]))], {"axis": axis, "largest": d.int(0, 1), "outputs": 2}


def unique(d, kind):
    x = d.array(("f4", "i8")) // 6
    return [x], {"sorted": d.int(0, 1), "outputs": 4, **d.one({}, {"axis": d.axis(x)})}


def slice_(d, kind):
    axes = d.axes(x := d.array(least=0))
    starts = ints(*(d.one(d.int(-7, 7), d.int(-2, 2), BIG, -BIG) for _ in axes))
    ends = ints(*(d.one(d.int(-7, 7), d.int(-2, 2), BIG - 1, -BIG) for _ in axes))
    return [x, starts, ends, axes, ints(*(d.one(1, 1, 2, -1, -3) for _ in axes))], {}


def pad(d, kind):
    axes, mode = d.axes(x := d.array(shape=(5, 6, 7))), d.one("constant", "edge", "reflect", "wrap")
    pads = ints(*(d.int(-1, 9 if mode == "wrap" else 2) for _ in (*axes, *axes)))
    return [x, pads, d.one(None, d.array([x.dtype], ())), axes], {"mode": mode}


def split(d, kind):
    x = d.array(shape=(7, 8))
    if d.int(0, 1):
        return [x], {"axis": d.axis(x), "num_outputs": 3, "outputs": 3}
    return [x, ints(2, 0, 5)], {"outputs": 3}


def reshaping(d, kind):
    x = d.array(shape=(2, 1, 3, 1))
    return {
        "Reshape": ([x, d.one(ints(0, -1), ints(-1), ints(3, 0, 2))], {}),
        "Squeeze": ([x, d.one(None, ints(-1), ints(3, 1))], {}),
        "Unsqueeze": ([x, d.one(ints(-1, 0), ints(4), ints(3, -5))], {}),
        "Flatten": ([x], {"axis": d.int(-4, 4)}),
        "Transpose": ([x], d.one({}, {"perm": d.random.permutation(4).tolist()})),
        "Expand": ([x, d.one(ints(4), ints(2, 1, 3, 1, 1), ints(0))], {}),
        "Tile": ([x, d.random.integers(0, 3, 4)], {}),
        "Concat": ([x, x + 1], {"axis": d.axis(x)}),
        "Where": ([d.array(["?"], (3, 4)), x, d.beside(x)], {}),
        "Trilu": ([x.reshape(2, 3), np.array(d.int(-3, 3))], {"upper": d.int(0, 1)}),
        "NonZero": ([x // 4 if x.dtype != "f8" else x > 0], {}),
        "Compress": ([x, d.array(shape=[2]) > 0], d.one({}, {"axis": -2})),
    }[kind]


def gather(d, kind):
    axis = d.axis(x := d.array())
    return [x, d.indices(x.shape[axis], d.one((), (3,), (2, 2), (0,)))], {"axis": axis}


def by_elements(d, kind):
    axis = d.axis(x := d.array())
    indices = d.indices(x.shape[axis], [d.int(1, n) for n in x.shape])
    if kind == "GatherElements":
        return [x, indices], {"axis": axis}
    attributes = {"axis": axis, "reduction": d.one("add", "mul", "max", "min")}
    return [x, indices, d.array([x.dtype], indices.shape)], attributes


def by_tuples(d, kind):
    x, depth = d.array(shape=(3, 4, 5)), d.int(1, 2)
    indices = d.indices(3, (3, 2, depth))
    if kind == "GatherND":
        return [x, indices], {"batch_dims": d.int(0, 1)}
    updates = d.array([x.dtype], (3, 2, *x.shape[depth:]))
    return [x, indices, updates], {"reduction": d.one("add", "mul", "max", "min")}


def range_(d, kind):
    start = d.array(shape=())
    return [start, d.array([start.dtype], ()), d.beside(start)], {}


def one_hot(d, kind):
    x = d.array(["i8"])
    return [x, np.array(4), d.array(["f4"], [2])], {"axis": d.int(-x.ndim - 1, x.ndim)}


DRAWS = {
    kind: function
    for function, kinds in {
        unary: "Sign Abs Neg Floor Ceil Round Sqrt Erf Relu Elu Selu HardSigmoid Softplus",
        binary: "Add Sub Mul Div Mod Min Max Equal Less GreaterOrEqual",
        power: "Pow",
        clip: "Clip",
        cast: "Cast",
        reduction: "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2"
        " ReduceSumSquare ReduceLogSum ReduceLogSumExp",
        place: "ArgMax ArgMin",
        cumsum: "CumSum",
        softmax: "Softmax LogSoftmax Hardmax",
        top_k: "TopK",
        unique: "Unique",
        slice_: "Slice",
        pad: "Pad",
        split: "Split",
        reshaping: "Reshape Squeeze Unsqueeze Flatten Transpose Expand Tile Concat Where Trilu"
        " NonZero Compress",
        gather: "Gather",
        by_elements: "GatherElements ScatterElements",
        by_tuples: "GatherND ScatterND",
        range_: "Range",
        one_hot: "OneHot",
    }.items()
    for kind in kinds.split()
}


@pytest.mark.parametrize("kind", DRAWS)
def test_beside_onnx_runtime(kind):
    onnxruntime, d = optional.package("onnxruntime"), Draw(kind)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for _ in range(8):
        inputs, attributes = DRAWS[kind](d, kind)
        model, fed = model_of(kind, inputs, attributes)
        wanted = onnxruntime.InferenceSession(model, options).run(None, fed)
        for are_constant in False, True:
            model, fed = model_of(kind, inputs, attributes, are_constant)
            for x, y in zip(InferenceSession(model).run(None, fed), wanted, strict=True):
                assert (x.shape, x.dtype) == (y.shape, y.dtype), (inputs, attributes)
                np.testing.assert_allclose(x, y, 1e-5, 1e-6, err_msg=f"{inputs} {attributes}")


def applied(kind, *inputs, **attributes):
    names = tuple("" if x is None else f"x{i}" for i, x in enumerate(inputs))
    node = Node(kind, "", OPS[kind].function, names, ("y",), attributes)
    return Pass(Tensor.empty(0).device).apply(node, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("kind", [kind for kind in DRAWS if kind in FOLDS])
def test_a_fold_gives_what_its_op_does(kind):
    d = Draw(f"fold {kind}")
    for _ in range(12):
        (first, *rest), attributes = DRAWS[kind](d, kind)
        folded = applied(kind, first, *rest, **attributes)
        for x, y in zip(folded, applied(kind, Tensor(first), *rest, **attributes), strict=True):
            np.testing.assert_array_equal(np.asarray(x), np.asarray(y), strict=True)


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less"])
def test_folds_of_expressions(kind):
    n = Variable("n", 1, 100)
    for other in -BIG, -(2**31), -7, -1, 0, 1, 3, 101, 2**30, 2**32 + 5, BIG:
        for value in 1, 5, 100:
            for step in 1, -1:
                inputs = [sizes([n.bind(value), n.bind(value) - 6, 4]), ints(other)][::step]
                plain = [Tensor(x) for x in (ints(value, value - 6, 4), ints(other))][::step]
                (found,), (wanted,) = applied(kind, *inputs), applied(kind, *plain)
                assert as_tensor(found, wanted.device).tolist() == wanted.tolist(), (other, step)


def test_shape_arithmetic_stays_known():
    n = Variable("n", 1, 100).bind(7)
    (shape,) = applied("Shape", Tensor.zeros(n, 12))
    (total,) = applied("ReduceProd", shape, keepdims=0)
    (length,) = applied("Div", total, np.array(12))
    (first,) = applied("Gather", shape, np.array(0))
    assert length.item() == first.item() == n
    assert applied("Equal", shape, np.array(-1))[0].tolist() == [False, False]
    assert applied("Slice", Tensor.zeros(50), ints(0), shape[:1])[0].shape == (n,)


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_slices_of_a_length_that_varies(step):
    n, d = Variable("n", 1, 9), Draw(f"slices {step}")
    for _ in range(15):
        x, bounds = ints(*range(d.int(1, 9))), [d.one(BIG, -BIG, *range(-4, 5)) for _ in "ab"]
        rest = [*map(ints, (*bounds, 0, step))]
        (found,) = applied("Slice", Tensor(x).reshape(n.bind(len(x))), *rest)
        (wanted,), (length,) = applied("Slice", x, *rest), found.shape
        assert (sym_infer(length, {n: len(x)}) if isinstance(length, UOp) else length) == len(
            wanted
        )
        assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("kind", "inputs", "error"),
    [
        ("Gather", [ints(1, 2), ints(2)], IndexError),
        ("GatherND", [ints([1, 2], [3, 4]), ints([0, 2])], IndexError),
        ("ScatterND", [ints([1, 2], [3, 4]), ints([0, 2]), ints(5)], IndexError),
        ("Reshape", [ints(1, 2), ints(-2)], ValueError),
        ("Squeeze", [ints(1, 2), ints(0)], ValueError),
        ("Slice", [ints(1, 2), ints(0), ints(1), ints(0), ints(0)], ValueError),
        ("Expand", [ints(1, 2), ints(3)], ValueError),
    ],
)
@pytest.mark.parametrize("are_constant", [False, True])
def test_bad_input_is_refused(kind, inputs, error, are_constant):
    model, fed = model_of(kind, inputs, {}, are_constant)
    with pytest.raises(error):
        InferenceSession(model).run(None, fed)


@pytest.mark.parametrize(
    ("kind", "rest", "attributes"),
    [
        ("LogSoftmax", [], {"opset": 13}),
        ("Pow", [np.array(2.0)], {}),
        ("Pad", [ints(0, 5, 1, -1)], {"mode": "reflect"}),
        ("CumSum", [np.array(1)], {"exclusive": 1, "reverse": 1}),
        ("ScatterND", [ints([1, 2], [0, -1]), np.array([2.0, 3.0])], {"reduction": "mul"}),
    ],
)
def test_gradients(kind, rest, attributes):
    def loss(x):
        return applied(kind, x, *rest, **attributes)[0].sin().sum()

    x, direction = np.random.default_rng(0).standard_normal((2, 2, 4))
    leaf = Tensor(x, dtype="float64", requires_grad=True)
    loss(leaf).backward()
    ahead, behind = (loss(Tensor(x + h * direction, dtype="float64")).item() for h in (1e-6, -1e-6))
    assert (leaf.grad.numpy() * direction).sum() == pytest.approx((ahead - behind) / 2e-6, 1e-5)
