"""The back end against eager, on PyTorch's OpInfo samples and on each core ATen op.

A seeded choice of ops runs by default. `--opinfo float32,int64` runs every op with every sample in
those dtypes: choose ops with -k, or fewer samples with `--opinfo-samples`.
"""

import random

import optional
import pytest

torch = optional.package("torch")
optional.package("expecttest")

from opinfo import Call, NoOracle, compare, handed_back  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

from uopc._torch._table import name_of  # noqa: E402

USUAL_COUNTS = {"float32": 100, "float64": 8, "float16": 8, "bfloat16": 8, "int64": 16, "bool": 10}
USUAL_SAMPLES = 2
OPS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}


def named(reasons):
    return {name: reason for reason, names in reasons.items() for name in names.split()}


# Only their dtypes, shapes and strides are compared.
OTHER_VALUES = named(
    {
        "uninitialised": "empty empty_like empty_permuted empty_strided new_empty "
        "new_empty_strided resize_ resize_as_",
        "random": "bernoulli cauchy exponential geometric log_normal multinomial normal "
        "normal.in_place normal.number_mean rand_like randint randint_like randn randn_like "
        "nn.functional.alpha_dropout nn.functional.dropout nn.functional.dropout2d "
        "nn.functional.dropout3d nn.functional.feature_alpha_dropout.with_train "
        "nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d "
        "nn.functional.rrelu pca_lowrank svd_lowrank uniform",
    }
)
UNSTABLE = "argsort", "msort", "sort", "topk"  # which leave the order of equal values open


def _has_ties(x):
    return len(x.detach().unique()) < x.numel()


def pytest_generate_tests(metafunc):
    if "dtype" not in metafunc.fixturenames:
        return
    asked, cases = metafunc.config.getoption("--opinfo"), []
    for dtype in asked.split(",") if asked else USUAL_COUNTS:
        names = sorted(
            n for n, op in OPS.items() if op.supports_dtype(getattr(torch, dtype), "cpu")
        )
        chosen = names if asked else random.Random(dtype).sample(names, USUAL_COUNTS[dtype])
        cases += [(name, dtype) for name in chosen]
    metafunc.parametrize("name, dtype", cases)


def test_samples(name, dtype, pytestconfig):
    op, dtype = OPS[name], getattr(torch, dtype)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    has_gradient &= dtype.is_floating_point
    samples = [*enumerate(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))]
    usual = len(samples) if pytestconfig.getoption("--opinfo") else USUAL_SAMPLES
    count = min(pytestconfig.getoption("--opinfo-samples") or usual, len(samples))
    faults, excuses = [], []
    for number, sample in random.Random(name).sample(samples, count):
        is_fixed = name not in OTHER_VALUES and not sample.kwargs.get("dropout_p")
        if name in UNSTABLE and not sample.kwargs.get("stable") and _has_ties(sample.input):
            is_fixed = False
        if "max_unpool2d" in name:  # PyTorch 2.10 traces it with strides that are not eager's
            sample.input = sample.input.detach().contiguous().requires_grad_(has_gradient)
        try:
            compare(Call(op.op, (sample.input, *sample.args), sample.kwargs), is_fixed)
        except NoOracle as excuse:
            excuses.append(str(excuse))
        except Exception as error:
            faults.append(f"sample {number}: {error!r:.300}\n  {sample.summary()}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    if len(excuses) == count:
        pytest.skip(excuses[0] if excuses else "it has no samples")


def _core_arguments():
    """For the core ops that the defaults by type do not suit: their leading arguments."""
    x, image, volume = torch.rand(4, 4), torch.rand(2, 4, 4, 4), torch.rand(1, 2, 4, 4, 4)
    row, ids = torch.rand(4), torch.tensor([2, 0, 3, 2])
    places, small, two, one = ids.repeat(4, 1), torch.rand(2, 4, 2, 2), [2, 2], [1, 1]
    winners = torch.nn.functional.max_pool2d(image, 2, return_indices=True)[1]
    filters, geometry, every = (
        torch.rand(4, 4, 1, 1),
        (one, [0, 0], one, False, [0, 0], 1),
        [True] * 3,
    )
    _, *of_groups = torch.native_group_norm(image, row, row, 2, 4, 16, 2, 1e-5)
    _, *of_layers = torch.native_layer_norm(x, [4], row, row, 1e-5)
    table = {
        "_adaptive_avg_pool2d avg_pool2d max_pool2d_with_indices": (image, [3, 2]),
        "_adaptive_avg_pool2d_backward": (small, image),
        "_adaptive_avg_pool3d avg_pool3d max_pool3d_with_indices": (volume, [3, 2, 1]),
        "adaptive_avg_pool1d avg_pool1d": (x, [3]),
        "avg_pool2d_backward": (small, image, two, two, [0, 0], False, True, None),
        "max_pool2d_with_indices_backward": (small, image, two, two, [0, 0], one, False, winners),
        "_cdist_forward": (x, x + 1, 2.0, None),
        "_embedding_bag": (x, ids, torch.tensor([0, 1])),
        "_fft_c2r": (x.cfloat(), [1], 0, 6),
        "_local_scalar_dense": (row[0],),
        "_native_batch_norm_legit": (image, row, row, row + 1, row + 2, True, 0.1, 1e-5),
        "_native_batch_norm_legit.no_stats": (image, row, row, True, 0.1, 1e-5),
        "_native_batch_norm_legit_no_training": (image, row, row, row + 1, row + 2, 0.1, 1e-5),
        "arange.start_step": (1, 9, 2),
        "as_strided": (x, two, [1, 3], 1),
        "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar": (ids, 6),
        "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor": (ids, ids + 3),
        "bitwise_not": (ids,),
        "bmm": (image[0], image[1]),
        "cat": ([x, x + 1],),
        "clamp": (x, 0.3, 0.6),
        "clamp.Tensor": (x, row),
        "col2im": (x, [3, 3], two, one, [0, 0], one),
        "constant_pad_nd reflection_pad1d": (x, [1, 2]),
        "convolution": (image, filters, row, *geometry),
        "convolution_backward": (image + 1, image, filters, [4], *geometry, every),
        "div.Scalar_mode": (x, 0.3),
        "embedding": (x, ids),
        "embedding_dense_backward": (x, ids, 5, -1, False),
        "empty_strided": (two, [1, 2]),
        "expand": (row, [3, 4]),
        "gather": (x, 1, places),
        "grid_sampler_2d": (image, small, 0, 0, False),
        "index.Tensor": (x, [ids]),
        "index_put": (x, [ids], row),
        "index_select": (x, 1, ids),
        "masked_scatter": (x, x > 0.5, image),
        "native_dropout": (x, 0.5, True),
        "native_group_norm": (image, row, row, 2, 4, 16, 2, 1e-5),
        "native_group_norm_backward": (image + 1, image, *of_groups, row, 2, 4, 16, 2, every),
        "native_layer_norm": (x, [4], row, row, 1e-5),
        "native_layer_norm_backward": (x + 1, x, [4], *of_layers, row, row, every),
        "permute": (x, [1, 0]),
        "reflection_pad2d replication_pad2d": (image, [1, 2, 0, 1]),
        "reflection_pad3d replication_pad3d": (volume, [1, 2, 0, 1, 1, 1]),
        "repeat": (x, two),
        "scatter.src scatter_add": (x, 1, places, x + 1),
        "scatter.value": (x, 1, places, 2),
        "scatter_reduce.two": (x, 1, places, x + 1, "amax"),
        "select_scatter": (x, row, 1, 2),
        "split_with_sizes": (x, [1, 3]),
        "upsample_bilinear2d.vec": (image, [5, 7], False, None),
        "upsample_nearest2d.vec": (image, [5, 7], None),
        "view resize_": (x, [2, 8]),
        "where.self": (x > 0.5, x, row),
    }
    return {name: arguments for names, arguments in table.items() for name in names.split()}


def _core_call(op, given):
    """The results are copied, since a view that is only returned needs no computing."""
    by_type = {"int": 1, "List[int]": [1], "number": 2, "float": 0.5, "bool": False}
    by_type |= {"Optional[List[int]]": [1], "Optional[str]": "floor"}
    arguments, keywords = list(given), {}
    for parameter in op._schema.arguments[len(given) :]:
        if not parameter.has_default_value():
            kind = str(parameter.type)
            keywords[parameter.name] = torch.rand(4, 4) if kind == "Tensor" else by_type[kind]

    def function(*arguments):
        results = op(*arguments[:-1], **arguments[-1])
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, results)

    return Call(function, (*arguments, keywords), {})


def _core_ops():
    for full_name in sorted(torch._C._dispatch_get_all_op_names()):
        if full_name.startswith("aten::") and not full_name.startswith("aten::sym_"):  # only sizes
            name, _, overload = full_name.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            if torch.Tag.core in op.tags:
                yield op


def test_nine_in_ten_core_ops_are_compiled():
    torch.manual_seed(0)
    table, ops, missing = _core_arguments(), [*_core_ops()], {}
    for op in ops:
        name = name_of(op)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        # The bag's other results are eager's notes for its own backward op.
        is_fixed = not (is_random or name.startswith(("empty", "_embedding_bag")))
        with handed_back() as names:
            try:
                compare(_core_call(op, table.get(name, ())), is_fixed)
            except NoOracle as excuse:
                names.add(str(excuse))
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None
        if names := names - {"copy_"}:  # which is how any graph changes its inputs
            missing[name] = names
    print(f"of {len(ops)} ops, these are not compiled: {missing}")
    assert len(ops) > 150 and len(missing) <= len(ops) / 10
