"""torch.compile(backend="uopc") behaves as eager PyTorch does."""

import copy
import re
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optional
import pytest
from compiled import assert_same, compiled, logged, torch
from processes import in_new_process, output_of, start_process

import uopc

nn = torch.nn
CALLS = 4  # plain, watched, recorded and replayed


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def said():
    """Eager's results prove nothing if PyTorch computed them. A test clears what it expects."""
    with logged() as lines:
        yield lines
    assert not lines


def with_gradients(model, function, *arguments):
    model.zero_grad()
    y = function(*arguments)
    (y.float() * torch.linspace(1, 2, y.numel()).view(y.shape)).sum().backward()
    return y, [p.grad for p in model.parameters()], list(model.buffers())


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, 2, groups=8), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 4, 1)),
    )


@pytest.fixture
def stages(monkeypatch):
    """Those that the test compiles."""
    from uopc._torch._stage import Stage

    made, start = [], Stage.__init__
    monkeypatch.setattr(Stage, "__init__", lambda s, *a: made.append(s) or start(s, *a))
    return made


def test_importing_uopc_leaves_pytorch_alone():
    assert in_new_process("import sys, uopc, uopc.nn; print('torch' in sys.modules)") == ["False"]


@pytest.mark.parametrize("page", ["README.rst", "docs/pytorch.rst"])
def test_the_examples_run(page):
    text = (Path(__file__).parents[2] / page).read_text()
    blocks = re.findall(r"::\n\n(    import (?:torch|logging)\n(?:\n|    .*\n)+)", text)
    given = "import torch\nmodel, inputs = torch.nn.Linear(3, 2), torch.ones(3)\n"
    check = "print(all(weight.grad is not None for weight in model.parameters()))"
    assert in_new_process(given + textwrap.dedent("".join(blocks)) + check) == ["True"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_changes_weights_and_buffers_as_eager_does(layout):
    ours = convolutions().to(memory_format=layout)
    theirs, step = copy.deepcopy(ours), compiled(ours)
    for _ in range(CALLS):
        x = torch.randn(2, 3, 12, 12).contiguous(memory_format=layout)
        assert_same(with_gradients(ours, step, x), with_gradients(theirs, theirs, x), 1e-3)
        for model in ours, theirs:
            torch.optim.SGD(model.parameters(), 1e-3).step()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_seen(mode):
    model = nn.Linear(40, 50)
    fast, x = compiled(model), torch.randn(3, 40)
    changes = lambda w: w.data.mul_(2), lambda w: setattr(w, "data", torch.randn(50, 40))
    for change in CALLS * changes:
        change(model.weight)
        with mode():
            assert_same(fast(x), model(x))


def test_inputs_may_have_any_strides():
    def function(x):
        return (x * 2 + 1).softmax(-1), x.sum(0)

    fast, whole = compiled(function), torch.randn(8, 6, 4)
    for x in whole.permute(2, 0, 1), whole[1:, ::2], whole[0, 0].expand(3, 5, 4), whole[:0]:
        for _ in range(CALLS):
            assert_same(fast(x), function(x))


def test_results_alias_what_eagers_do():
    def function(x):
        y = x + 1
        return x.t(), y, y[1:, ::2], x + 1, x.clone(), x * 1, torch.zeros(3), torch.zeros(3)

    fast = compiled(function)
    for _ in range(CALLS):
        x = torch.randn(3, 4)
        kept = x.clone()
        got, expected = fast(x), function(kept)
        for results in got, expected:
            for number, result in enumerate(results):
                result += number + 1
        assert_same((x, got), (kept, expected))


def test_a_result_outlasts_later_calls_and_may_be_changed():
    model = nn.Linear(4, 4)
    fast, inputs = compiled(model), torch.randn(2 * CALLS, 3, 4)
    results = [fast(x).mul_(2) for x in inputs]
    assert_same(results, [model(x) * 2 for x in inputs])


def test_mutated_inputs_are_mutated(said):
    def function(x, y):
        before = x * 1
        x[1:].add_(y[:-1])
        y.mul_(x)
        return before + y

    fast = compiled(function)
    for _ in range(CALLS):
        ours = torch.randn(5, 2).t()
        theirs = ours.clone()
        assert_same((fast(ours[0], ours[1]), ours), (function(theirs[0], theirs[1]), theirs))
    assert "mul" not in said.pop()  # PyTorch makes the copies that keep a view's gaps


def test_inputs_are_not_kept():
    fast = compiled(lambda x: x * 2)
    for _ in range(CALLS):
        x = torch.randn(3)
        reference = weakref.ref(x.untyped_storage())
        fast(x)
        del x
    assert reference() is None


def test_one_recording_serves_all_sizes(stages):
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    fast = compiled(model, dynamic=True)
    for batch, length in (2, 5), (3, 7), (4, 6), (2, 9), (5, 33), (3, 4):
        x = torch.randn(batch, length, 16)
        assert_same(with_gradients(model, fast, x), with_gradients(model, model, x))
    assert [stage._replayed.why_not_replayed for stage in stages] == [None, None]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: nn.functional.scaled_dot_product_attention(x[:, :, :1], x, y),
        lambda x, y: x[:, :, ::2] * x[:, :, 1::2],
        lambda x, y: nn.functional.unfold(x, 3),
        lambda x, y: nn.functional.interpolate(x[:, :, 1::2], scale_factor=(2.0, 1.0)) + x,
        lambda x, y: nn.functional.adaptive_avg_pool2d(x.transpose(1, 2), (2, 3)),
        lambda x, y: nn.functional.fold(x.flatten(2), (x.shape[2], 8), (3, 1), padding=(1, 0)),
    ],
    ids=["equal", "even", "long enough", "halved and doubled", "constant", "folded"],
)
def test_sizes_of_which_an_op_needs_to_know_more(function, stages):
    fast = compiled(function, dynamic=True)
    with logged() as lines, torch.fx.experimental._config.patch(use_duck_shape=False):
        for length in 16, 32, 48, 24, 10, 12, 14, 18, 70, 4, 6, 22:
            x, y = torch.randn(2, 3, length, 8), torch.randn(2, 3, length, 8)
            assert_same(fast(x, y), function(x, y))
    assert not lines
    assert {stage._replayed.why_not_replayed for stage in stages} == {None}


def test_sizes_that_come_64_times_in_a_row_get_kernels_of_their_own(stages, monkeypatch):
    fast, are_plain = compiled(lambda x: x * 2, dynamic=True), []
    fast(torch.ones(3))
    replayed = stages[0]._replayed

    def spy(inputs, orders, atoms, seed):
        are_plain.append(type(atoms[0]) is int)
        return replayed(inputs, orders, atoms, seed)

    monkeypatch.setattr(stages[0], "_replayed", spy)
    for x in map(torch.randn, [5] * 68 + [6, 3]):
        assert_same(fast(x), x * 2)
    assert are_plain == [False] * 64 + [True] * 4 + [False, True]


@pytest.mark.parametrize("tuning", [{"mode": "max-autotune"}, {"options": {"shape_padding": True}}])
def test_inductors_settings_change_nothing(tuning):
    x = torch.randn(3)
    assert_same(compiled(lambda x: x * 2, **tuning)(x), x * 2)


def test_numbers_that_vary():
    def function(x, count, scale):
        return x[:, : count // 2].sum(1) * scale + count, x.shape[0] * count

    fast = compiled(function)
    for rows, count, scale in (2, 4, 0.5), (3, 6, 1.5), (5, 9, -2.0), (4, 2, 3.0), (7, 8, 0.1):
        x = torch.randn(rows, 10)
        assert_same(fast(x, count, scale), function(x, count, scale))


def test_shapes_that_depend_on_data(said):
    def function(x):
        chosen = x[x > 0] * 2
        return chosen.sum() + x * x.max().item(), chosen

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        fast = compiled(function, fullgraph=True)
        for x in torch.randn(CALLS, 9):
            assert_same(fast(x), function(x))
    assert "sum" not in said.pop()


def test_autocast():
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4))
    fast, x = compiled(model), torch.randn(5, 8)
    got, expected = (
        with_gradients(model, torch.autocast("cpu")(f), x) for f in (fast, model.forward)
    )
    assert_same(got, expected, 3e-2)
    assert got[0].dtype is torch.bfloat16


def test_dropout_follows_pytorchs_seed():
    def function(x):
        return nn.functional.dropout(x, 0.25), nn.functional.dropout(x, 0.25)

    fast, x = compiled(function), torch.ones(10_000, requires_grad=True)

    def drawn(seed):
        torch.manual_seed(seed)
        return torch.stack([y for _ in range(CALLS) for y in fast(x)])

    first = drawn(1)
    assert first.equal(drawn(1)) and not first.equal(drawn(2))
    assert len(first.unique(dim=0)) == 2 * CALLS
    assert_same(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs((first == 0).float().mean() - 0.25) < 0.01
    assert_same(torch.autograd.grad(first[0].sum(), x)[0], first[0].detach())


def test_checkpointed_dropout_is_the_same_both_times(said):
    def function(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: nn.functional.dropout(x * x, 0.5) * x, x, use_reentrant=False
        )

    x = torch.ones(100, requires_grad=True)
    y = compiled(function)(x)
    assert_same(torch.autograd.grad(y.sum(), x)[0], 3 * y.detach())
    assert "rng_state" in said.pop() and "rng_state" in said.pop()


def test_an_op_that_uopc_lacks_runs_in_pytorch(said):
    def function(x):
        return torch.fft.rfft(x * 2).abs().lgamma().sum(0) + x[0, :4]

    fast, x = compiled(function), torch.randn(3, 6)
    with uopc.profile() as profile:
        for _ in range(CALLS):
            assert_same(fast(x), function(x))
    line = said.pop()
    assert "_fft_r2c" in line and "sum" not in line
    assert profile.kernels


def test_an_op_that_declines_runs_in_pytorch(said):
    def function(term, x):
        return torch.addmm(term, x.view(x.shape[0] * 2, 2), x[:2], alpha=0).relu()

    fast = compiled(function, dynamic=True)
    for rows in range(3, 3 + CALLS):
        arguments = torch.randn(4), torch.randn(rows, 4)
        assert_same(fast(*arguments), function(*arguments))
    assert said[-1] == "PyTorch runs these ops: addmm"
    said.clear()


@pytest.mark.parametrize(
    "function",
    [
        lambda table, ids: nn.functional.embedding(ids, table),
        lambda table, ids: table.index_select(0, ids),
        lambda table, ids: table[ids * 2],
        lambda table, ids: nn.functional.cross_entropy(table[:2], ids),
    ],
)
def test_what_eager_refuses_is_refused(function, said):
    fast, table, good = compiled(function), torch.randn(5, 5), torch.tensor([0, 2])
    for bad in CALLS * [torch.tensor([0, 5]), torch.tensor([-3, 0])]:
        with pytest.raises((IndexError, RuntimeError)) as eager:
            function(table, bad)
        with pytest.raises(eager.type):
            fast(table, bad)
        said.clear()
        assert_same(fast(table, good), function(table, good))


def test_threads_may_share_a_compiled_model():
    model = nn.Sequential(nn.Linear(256, 256), nn.Tanh()).requires_grad_(False)
    fast, inputs = compiled(model), torch.randn(40, 64, 256)
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), [*map(model, inputs)])


def test_kernels_run_on_pytorchs_threads():
    optional.linux("/proc")
    source = """
        import os, torch

        torch.set_num_threads(2)
        x = torch.rand(512, 512)
        function = lambda x: (x @ x).exp2().softmax(0)
        expected = function(x / 16)
        import uopc

        torch.compile(function, backend="aot_eager")(x)
        before = len(os.listdir("/proc/self/task"))
        got = torch.compile(function, backend="uopc")(x / 16)
        torch.testing.assert_close(got, expected)
        assert len(os.listdir("/proc/self/task")) == before
    """
    in_new_process(source, UOPC_THREADS="2")


def test_distributed_data_parallel(tmp_path):
    source = """
        import copy, os, torch

        rank = int(os.environ["RANK"])
        torch.distributed.init_process_group("gloo", os.environ["STORE"], rank=rank, world_size=2)
        torch.manual_seed(0)
        layers = (torch.nn.Linear(600, 600) for _ in range(3))
        alone = torch.nn.Sequential(*(part for x in layers for part in (x, torch.nn.Tanh())))
        shared = copy.deepcopy(alone)
        spread = torch.nn.parallel.DistributedDataParallel(shared, bucket_cap_mb=1)
        fast = torch.compile(spread, backend="uopc")
        for batch in torch.randn(4, 2, 3, 600):
            for model, function, x in (shared, fast, batch[rank]), (alone, alone, batch):
                model.zero_grad()
                function(x).square().mean().backward()
                torch.optim.SGD(model.parameters(), 0.5).step()
        torch.testing.assert_close(shared.state_dict(), alone.state_dict())
        torch.distributed.destroy_process_group()
    """
    store = f"file://{tmp_path}/store"
    first, second = (start_process(source, RANK=rank, STORE=store) for rank in "01")
    try:
        output_of(first)
        output_of(second)
    finally:
        second.kill()


def test_pytorchs_spellings_of_resizes_are_lifted_only_while_one_is_compiled(monkeypatch):
    from uopc._torch._program import Program

    kernels = torch.ops.aten.upsample_bilinear2d.vec.py_kernels
    before, seen, start = dict(kernels), [], Program.__init__

    def spy(program, module):
        seen.append((kernels == before, "upsample_bilinear2d" in str(module.graph)))
        start(program, module)

    def resize(x):
        return nn.functional.interpolate(x, scale_factor=2, mode="bilinear")

    monkeypatch.setattr(Program, "__init__", spy)
    x = torch.randn(1, 2, 3, 4)
    for function in lambda x: x * 2, resize:
        assert_same(compiled(function)(x), function(x))
    assert seen == [(True, False), (False, True)] and kernels == before
    monkeypatch.setattr(Program, "__init__", lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(resize)(x)
    assert kernels == before


def test_a_resize_to_a_size_that_varies_may_be_in_an_inner_graph():
    def function(x, size):
        return torch.utils.checkpoint.checkpoint(
            lambda x: nn.functional.interpolate(x, (size, size), mode="bilinear").square().sum(),
            x,
            use_reentrant=False,
        )

    fast, x = compiled(function), torch.randn(1, 2, 3, 4, requires_grad=True)
    for size in 5, 7, 9:
        assert_same(*(torch.autograd.grad(f(x, size), x) for f in (fast, function)))
