"""A jitted function gives what a plain one would, whatever happens to Python's state."""

import abc
import collections
import contextlib
import contextvars
import dataclasses
import datetime
import enum
import functools
import gc
import io
import itertools
import logging
import math
import operator
import os
import random
import runpy
import sys
import threading
import time
import types
import typing
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from replays import Counted

import uopc
from uopc import Context, Device, GlobalCounters, Tensor, TinyJit, Variable, dtypes, nn
from uopc.engine import _purity
from uopc.helpers import BEAM, ContextVar, getenv

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
LEVEL = ContextVar("LEVEL_OF_A_TEST", 1)
GAIN = 1
step = 0


def deferred(function):
    """uopc.jit with no earlier calls, from which it would learn that NumPy is quicker."""
    return lambda *args: uopc.jit(function)(*args)


either_jit = pytest.mark.parametrize(
    ("wrap", "data"), [(TinyJit, Tensor), (deferred, np.asarray)], ids=["TinyJit", "jit"]
)


def settle(jitted, *args):
    for _ in range(5):
        result = jitted(*args)
    return result


def collect(cases):
    def add(function):
        cases.append(function)
        return function

    return add


# Each gives a function that reads a number, and one that sets it.
STATES = []
state = collect(STATES)


@state
def closure_cell():
    value = 1

    def put(new):
        nonlocal value
        value = new

    return lambda: value, put


@state
def global_of_a_helper():
    def helper():
        return sum(GAIN for _ in range(1))

    return lambda: helper(), lambda new: globals().update(GAIN=new)


@state
def shadowed_builtin():
    space = {}
    exec("def get(): return abs(-1)", space)
    return space["get"], lambda new: space.update(abs=lambda _: new)


@state
def module_attribute():
    module = types.ModuleType("settings")
    return lambda: module.gain, lambda new: setattr(module, "gain", new)


@state
def module_attribute_by_a_computed_name():
    space = {"settings": types.ModuleType("settings")}
    exec("def get(name='gain'): return getattr(settings, name)", space)
    return space["get"], lambda new: setattr(space["settings"], "gain", new)


@state
def import_inside():
    def get():
        from settings_of_a_test import gain

        return gain

    module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
    return get, lambda new: setattr(module, "gain", new)


@state
def default():
    def get(value=1):
        return value

    return get, lambda new: setattr(get, "__defaults__", (new,))


@state
def keyword_default():
    def get(*, value=1):
        return value

    return get, lambda new: get.__kwdefaults__.update(value=new)


@state
def function_attribute():
    def get():
        return get.value

    return get, lambda new: setattr(get, "value", new)


@state
def replaced_code():
    def get():
        return 1

    return get, lambda new: setattr(get, "__code__", compiled(new))


@functools.cache
def compiled(value):
    return eval(f"lambda: {value}").__code__


@state
def bound_self_and_property():
    class Holder:
        @property
        def gain(self):
            return self._gain

        def get(self):
            return self.gain

    holder = Holder()
    return holder.get, lambda new: setattr(holder, "_gain", new)


@state
def slot():
    class Base:
        __slots__ = ("__hidden",)

        def get(self):
            return self.__hidden

    class Holder(Base):
        __slots__ = ("other",)

    holder = Holder()
    return holder.get, lambda new: setattr(holder, "_Base__hidden", new)


@state
def attribute_of_a_base_class():
    class Base:
        gain = 1

    class Holder(Base):
        def __call__(self):
            return super().gain

    return Holder(), lambda new: setattr(Base, "gain", new)


@state
def attribute_that_shadows_the_classs():
    class Holder:
        gain = 1

    holder = Holder()

    def put(new):
        vars(holder).clear()
        if new != 1:
            holder.gain = new

    return lambda: holder.gain, put


@state
def attribute_of_a_metaclass():
    class Meta(type):
        gain = 1

    class Holder(metaclass=Meta):
        pass

    return lambda: Holder.gain, lambda new: setattr(Meta, "gain", new)


@state
def changed_class():
    kinds = {n: type("Holder", (), {"gain": n}) for n in range(9)}
    holder = kinds[1]()
    return lambda: holder.gain, lambda new: setattr(holder, "__class__", kinds[new])


def holder_read_by(get):
    holder = type("Holder", (), {})()
    return functools.partial(get, holder), lambda new: setattr(holder, "gain_0", new)


for number, reader in enumerate(
    [
        lambda h: getattr(h, "gain_0", 1),
        lambda h: getattr(h, "gain_" + str(0)),
        lambda h: (lambda held, name: getattr(held["h"], name))({"h": h}, "gain_0"),
        lambda h: (lambda find, name: getattr(find("h"), name))(lambda _: h, "gain_0"),
        lambda h: vars(h)["gain_0"],
        lambda h: h.__dict__["gain_0"],
        lambda h: vars(h).get("gain_0", 1),
        lambda h: vars(h).get("gain_" + str(0)),
        lambda h: sum(h.__dict__.values()),
        lambda h: operator.attrgetter("gain_0")(h),
        lambda h: int("{0.gain_0}".format(h)),  # noqa: UP030, UP032
    ]
):
    STATES.append(functools.partial(holder_read_by, reader))
    STATES[-1].__name__ = f"reflection_{number}"


@state
def matched_attribute():
    @dataclasses.dataclass
    class Holder:
        gain: int

    def get():
        match holder:
            case Holder(value):
                return value

    holder = Holder(1)
    return get, lambda new: setattr(holder, "gain", new)


@state
def nested_containers():
    tree = {"a": [({"b": collections.deque([1])},)]}
    queue = tree["a"][0][0]["b"]
    return lambda: tree["a"][0][0]["b"][0], lambda new: queue.__setitem__(0, new)


@state
def length_of_a_list():
    items = []
    return items.__len__, lambda new: items.__setitem__(slice(None), [0] * new)


@state
def member_of_a_set():
    members = set()
    return lambda: max(members), lambda new: (members.clear(), members.add(new))


@state
def order_of_a_dict():
    order = collections.OrderedDict.fromkeys(range(9))

    def put(new):
        for key in sorted(order, key=lambda key: key != new):
            order.move_to_end(key)

    return lambda: next(iter(order)), put


@state
def bound_builtin():
    table = {}
    return functools.partial(table.get, "gain"), lambda new: table.update(gain=new)


@state
def keyword_of_a_partial():
    get = functools.partial(lambda gain: gain, gain=1)
    return get, lambda new: get.keywords.update(gain=new)


@state
def array_changed_in_place():
    array = np.zeros((3, 4), np.int32)
    column = array[:, 2]
    return lambda: int(column[1]), lambda new: array.fill(new)


@state
def array_of_bytes():
    data = bytearray(1)
    return lambda: data[0], lambda new: data.__setitem__(0, new)


@state
def weak_reference():
    holder = type("Holder", (), {})()
    reference = weakref.ref(holder)
    return lambda: reference().gain, lambda new: setattr(holder, "gain", new)


@state
def context_variable():
    variable = contextvars.ContextVar("gain")
    return lambda: variable.get(), variable.set


@state
def setting():
    return lambda: LEVEL.value, lambda new: setattr(LEVEL, "value", new)


@state
def environment():
    return lambda: getenv("GAIN_OF_A_TEST"), lambda new: os.environ.update(GAIN_OF_A_TEST=str(new))


@state
def state_of_an_inner_jit():
    gains = [1]
    inner = TinyJit(lambda: gains[0])
    return lambda: inner(), lambda new: gains.__setitem__(0, new)


@state
def identity_of_equal_lists():
    first = [0]
    lists = [[0] for _ in range(9)]

    def put(new):
        lists[:] = [first if i == new else [0] for i in range(9)]

    return lambda: [item is first for item in lists].index(True), put


@either_jit
@pytest.mark.parametrize("make", STATES, ids=lambda make: make.__name__)
def test_a_change_of_state_is_seen_and_then_replayed(make, wrap, data):
    get, put = make()
    jitted, x = wrap(lambda x: x * get()), data(np.int32([1, 2]))
    for value in (1, 3, 5, 1):
        put(value)
        assert [jitted(x).tolist() for _ in range(4)] == [[value, 2 * value]] * 4
        assert wrap is deferred or jitted.why_not_replayed is None


def test_a_cache_that_is_cleared_is_filled_again():
    gains = [2]
    cached = functools.lru_cache(4)(lambda index: gains[index])
    scale, x = TinyJit(lambda x: x * cached(0)), Tensor([1])
    assert settle(scale, x).item() == 2 and scale.why_not_replayed is None
    gains[0] = 3
    assert scale(x).item() == 2
    cached.cache_clear()
    assert [scale(x).item() for _ in range(4)] == [3] * 4


def test_tensors_that_are_rebound_swapped_or_replaced():
    a, b, whole = Tensor([1]), Tensor([10]), Tensor([100, 200])
    held = types.SimpleNamespace(front=a, back=b, view=whole[:1], sized=Tensor([True]))
    total = TinyJit(
        lambda: held.front * 2 + held.back + held.view + held.sized.dtype.itemsize * 1000
    )
    assert settle(total).item() == 1112
    for expected in [1121, 1112] * 3:
        held.front, held.back = held.back, held.front
        assert total().item() == expected
    assert total.why_not_replayed is None
    held.view.replace(Tensor([300]))
    assert total().item() == settle(total).item() == 1312
    held.sized.replace(Tensor([0]))
    assert total().item() == 4312


def test_an_argument_is_told_from_a_tensor_that_is_captured():
    special, other = Tensor([1]), Tensor([1])
    marked = TinyJit(lambda x: x + 10 * (x is special))
    for x, expected in [(other, 1), (special, 11), (other, 1)]:
        assert [marked(x).item() for _ in range(4)] == [expected] * 4
        assert marked.why_not_replayed is None


def test_attributes_and_grads_of_tensors():
    x, weight = Tensor([1.0]), Tensor([1.0], requires_grad=True)
    log = []

    @TinyJit
    def scale(x):
        if weight.grad is not None:
            log.append(weight.grad.item())
        return x * getattr(x, "gain", 1) * getattr(weight, "gain", 1)

    assert scale(x).item() == 1
    weight.grad = Tensor([4.0])
    assert scale(x).item() == 1 and log == [4]
    weight.grad = None
    settle(scale, x)
    weight.gain = 2
    assert scale(x).item() == settle(scale, x).item() == 2
    x.gain = 3
    assert [scale(x).item() for _ in range(3)] == [6] * 3


def test_a_method_that_is_patched_onto_tensor(monkeypatch):
    rectify, x = TinyJit(lambda x: x.relu()), Tensor([-2.0])
    settle(rectify, x)
    slopes = [0.5]
    monkeypatch.setattr(Tensor, "relu", lambda x: x * slopes[0])
    assert rectify(x).item() == settle(rectify, x).item() == -1
    slopes[0] = 2
    assert rectify(x).item() == -4


def test_results_keep_their_classes():
    class Marked(Tensor):
        pass

    both = TinyJit(lambda: (Marked([1]), Tensor([2])))
    assert list(map(type, settle(both))) == [Marked, Tensor] and both.why_not_replayed is None


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: typing.Any


@dataclasses.dataclass
class Mutable:
    value: typing.Any


class Agreeable:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


Named = collections.namedtuple("Named", "value")
PACKAGES = [
    (lambda v: v, lambda p: p),
    (Frozen, lambda p: p.value),
    (Mutable, lambda p: p.value),
    (Agreeable, lambda p: p.value),
    (Named, lambda p: p.value),
    (lambda v: Frozen((Frozen([v]),)), lambda p: p.value[0].value[0]),
    (lambda v: frozenset([v]), lambda p: min(p)),
    (lambda v: {v: None}, lambda p: min(p)),
    (lambda v: {(v,): None}, lambda p: min(p)[0]),
    (lambda v: slice(v), lambda p: p.stop),
]


@pytest.mark.parametrize(("pack", "unpack"), PACKAGES)
def test_equal_arguments_are_told_apart_at_any_depth(pack, unpack):
    describe = TinyJit(lambda package: repr(unpack(package)))
    numbers = 1, 1.0, True, np.float32(1), np.int8(1), 0.0, -0.0, 0j, -0j, np.float16(-0.0), 1 << 70
    for value in numbers:
        assert [describe(pack(value)) for _ in range(3)] == [repr(value)] * 3
        assert describe.why_not_replayed is None


@either_jit
def test_an_argument_that_is_changed_in_place(wrap, data):
    class Plain:
        value = 1

    scale, x = wrap(lambda x, options: x * options.value), data(np.int32([1]))
    for options in (Plain(), Mutable(1), Agreeable(1)):
        for options.value in (2, 3):
            assert [scale(x, options).item() for _ in range(3)] == [options.value] * 3


def counting():
    yield from itertools.count()


# Each gives a function whose results depend on its earlier calls, the same way every time.
SEQUENCES = []
sequence = collect(SEQUENCES)


@sequence
def numpy_global_generator():
    np.random.seed(0)
    return lambda: np.random.randint(1000)


@sequence
def numpy_generator():
    holder = Mutable(np.random.default_rng(0))
    return lambda: int(holder.value.integers(1000))


@sequence
def python_generator():
    random.seed(0)
    return lambda: random.randrange(1000)


@sequence
def iterator():
    return functools.partial(next, counting())


@sequence
def bound_iterator():
    return itertools.count().__next__


@sequence
def file():
    stream = io.StringIO("314159265358979")
    return lambda: int(stream.read(1))


@sequence
def counter():
    holder = Mutable(0)

    def advance():
        holder.value += 1
        return holder.value // 4

    return advance


@sequence
def counter_of_a_class():
    class Tally:
        count = 0

        def __init__(self):
            type(self).count += 1

    return lambda: Tally().count


@sequence
def toggle():
    flags = [False]
    return lambda: flags.append(not flags.pop()) or int(flags[0])


@sequence
def array_counter():
    tally = np.zeros(1, int)
    return lambda: int(np.add(tally, 1, out=tally)[0])


@sequence
def behind_numpy():
    numbers = itertools.count()
    draw = np.frompyfunc(lambda _: next(numbers), 1, 1)
    return lambda: draw(0)


@sequence
def behind_vectorize():
    items = list(range(99))
    draw = np.vectorize(lambda _: items.pop(), otypes=[int])
    return lambda: int(draw(0))


@sequence
def on_another_thread():
    items = list(range(99))

    def draw():
        (thread := threading.Thread(target=items.pop)).start()
        thread.join()
        return len(items)

    return draw


@either_jit
@pytest.mark.parametrize("make", SEQUENCES, ids=lambda make: make.__name__)
def test_what_changes_with_each_call_is_run_once_for_each(make, wrap, data):
    draw = make()
    expected = [draw() for _ in range(12)]
    draw = make()
    jitted = wrap(lambda x: x + draw())
    assert [jitted(data(np.int32([0]))).item() for _ in range(12)] == expected
    assert wrap is deferred or jitted.why_not_replayed


@pytest.mark.parametrize(
    "read",
    [
        time.perf_counter_ns,
        lambda: time.perf_counter_ns(),
        lambda: next(iter(time.perf_counter_ns, None)),
        lambda: str(datetime.datetime.now()),
        lambda: os.urandom(8),
        lambda: np.random.default_rng().random(),
        lambda: (Tensor.rand(1).realize(), GlobalCounters.kernel_count)[1],
    ],
)
def test_the_world_outside_is_read_anew(read):
    jitted = TinyJit(read)
    assert len({time.sleep(1e-4) or jitted() for _ in range(6)}) == 6


def test_files_are_read_anew(tmp_path):
    name = str(tmp_path / "gain.txt")
    for read in (lambda: int(Path(name).read_text()), lambda: int(np.loadtxt(name))):
        jitted = TinyJit(read)
        for value in (1, 1, 1, 1, 2):
            Path(name).write_text(str(value))
            assert jitted() == value


@either_jit
def test_output_is_neither_lost_nor_doubled(wrap, data, capsys, caplog):
    options = Mutable(False)

    def printing(x):
        if options.value:
            print("called")
        return x + 1

    jitted, x = wrap(printing), data(np.int32([1]))
    settle(jitted, x)
    assert wrap is deferred or jitted.why_not_replayed is None
    options.value = True
    settle(jitted, x)
    assert wrap is deferred or jitted.why_not_replayed == "it calls print()"
    settle(wrap(lambda x: list(map(print, ["called"]))), x)
    settle(wrap(lambda x: print(*["called"], end="\n")), x)
    settle(wrap(lambda x: sys.stdout.write("called\n")), x)
    assert capsys.readouterr().out == "called\n" * 20
    settle(wrap(lambda x: logging.getLogger("test").error("called")), x)
    with pytest.warns(UserWarning, match="called") as caught:
        settle(wrap(lambda x: warnings.warn("called", stacklevel=1)), x)
    assert len(caplog.records) == len(caught) == 5


@either_jit
def test_a_write_that_changed_nothing_is_made_when_it_would(wrap, data):
    status, given = Mutable(False), []

    def mark(x, items):
        status.value = True
        items[:] = [1]
        return x + 1

    jitted, x = wrap(mark), data(np.int32([1]))
    settle(jitted, x, given)
    status.value = False
    given.clear()
    jitted(x, given)
    assert status.value and given == [1]


def test_settings_that_a_function_changes_stay_changed():
    def switch():
        Tensor.training = True

    jitted = TinyJit(switch)
    for _ in range(4):
        with Tensor.train(False):
            jitted()
            assert Tensor.training


def test_a_setting_that_a_function_reads():
    describe = TinyJit(lambda: (BEAM.value, LEVEL.value, Device.DEFAULT, dtypes.default_float))
    before = settle(describe)
    with Context(LEVEL_OF_A_TEST=7, BEAM=2):
        assert describe() == settle(describe) == (2, 7, *before[2:])
    assert describe() == before and describe.why_not_replayed is None


def test_mutable_results_are_new_or_shared_as_in_a_plain_call():
    shared = [1]
    fresh, same = TinyJit(lambda: (np.zeros(1), set())), TinyJit(lambda: shared)
    for _ in range(4):
        array, members = fresh()
        assert not array.any() and not members and same() is shared
        array += 1
        members.add(1)


def test_an_exception_leaves_the_effects_before_it():
    log, total = [], Tensor([0])

    @TinyJit
    def failing():
        log.append(1)
        total.assign(total + 1)
        raise KeyError("as planned")

    for _ in range(4):
        with pytest.raises(KeyError, match="as planned"):
            failing()
    assert len(log) == total.item() == 4 and sys.getprofile() is None


def test_a_profiler_goes_on_working():
    names = []

    def profiler(frame, event, argument):
        names.append((event, frame.f_code.co_name))

    def double(x):
        return x * 2

    jitted = TinyJit(double)
    sys.setprofile(profiler)
    try:
        settle(jitted, Tensor([1]))
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)
    assert names.count(("call", "double")) == names.count(("return", "double")) == 2


@pytest.mark.parametrize("name", ["SGD", "AdamW", "LAMB", "LARS", "Muon"])
def test_a_training_step_replays_and_follows_its_optimizer(name):
    def train(wrap):
        Tensor.manual_seed(0)
        layers = [nn.Linear(3, 4), nn.BatchNorm(4), lambda x: x.dropout(0.25), nn.Linear(4, 1)]
        optimizer = getattr(nn.optim, name)(nn.state.get_parameters(layers), lr=0.05)

        @wrap
        @Tensor.train()
        def update(x):
            optimizer.zero_grad()
            loss = x.sequential(layers).square().mean().backward()
            optimizer.step()
            return loss

        losses = []
        for optimizer.weight_decay, layers[1].eps in (0.0, 1e-5), (2.0, 1e-5), (2.0, 0.5):
            for done in range(4):
                optimizer.lr = 0.05 / (1 + done)
                losses.append(update(Tensor.randn(5, 3)).item())
            assert wrap is not TinyJit or update.why_not_replayed is None
        return losses

    np.testing.assert_allclose(train(TinyJit), train(lambda update: update), rtol=1e-3)


def test_the_examples_replay():
    gpt2, resnet, digits = (
        runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("gpt2", "resnet", "digits")
    )
    model = gpt2["GPT2"](2, 8, 2, 11, 16)
    caches = model.new_caches(8)
    model(Tensor([1]), caches)  # the caches start out undefined
    advance = TinyJit(lambda token, start: model(token, caches, start).softmax().multinomial())
    for start in range(1, 4):
        advance(Tensor([1]), Variable("position", 1, 7).bind(start))
    assert advance.why_not_replayed is None
    for net, shape in (resnet["ResNet18"](2, 3), (1, 3, 8, 8)), (digits["Net"](2), (1, 1, 8, 8)):
        jitted = TinyJit(net)
        for _ in range(3):
            jitted(Tensor.ones(shape))
        assert jitted.why_not_replayed is None


class Mode(enum.Enum):
    FAST = 2


class Rank(enum.IntEnum):
    LOW = 2


class Boxed(typing.Generic[typing.AnyStr]):
    value = 2


class Layer(abc.ABC):
    @abc.abstractmethod
    def gain(self): ...


class Doubling(Layer, typing.Generic[typing.AnyStr]):
    def __init__(self):
        self.noise, self.log, self.lock = np.random.default_rng(), [], threading.Lock()

    def gain(self):
        return self.cached

    @functools.cached_property
    def cached(self):
        return 2

    @classmethod
    def made(cls):
        return cls.fixed()

    @staticmethod
    def fixed():
        return 2


@contextlib.contextmanager
def two():
    yield 2


def within_a_context():
    with two() as value, np.errstate(all="ignore"), Context(NO_GRAD=1):
        return value


def with_annotations():
    def inner(value: list[int] | None) -> typing.Optional[int]:  # noqa: UP045
        return typing.cast(int, value[0])

    return inner([2])


@functools.singledispatch
def dispatched(value):
    return 2


DOUBLING, BOXED = Doubling(), Boxed()


@either_jit
@pytest.mark.parametrize(
    "gain",
    [
        lambda: math.floor(math.sqrt(2 * math.pi)),
        lambda: int(np.float32(2.5)) * np.dtype("i1").itemsize,
        lambda: int(np.prod(np.arange(1, 3)) * np.linspace(0, 1, 3).max() + np.finfo("f").tiny),
        lambda: functools.reduce(operator.mul, itertools.chain([1], [2])),
        lambda: functools.partial(max, 1)(2),
        lambda: Frozen(2).value * Named(1).value,
        lambda: dataclasses.replace(Frozen(1), value=2).value,
        lambda: 2 * len(dataclasses.fields(Mutable(2))),
        lambda: Mode.FAST.value * (Mode(2) is Mode.FAST),
        lambda: int(Rank.LOW),
        lambda: math.gcd(4, 6),
        lambda: DOUBLING.gain() * isinstance(DOUBLING, Layer),
        lambda: DOUBLING.made() * isinstance([], collections.abc.Sequence),
        lambda: getattr(DOUBLING, "missing", 2) if not hasattr(DOUBLING, "absent") else 0,
        lambda: len(f"{1:02d}") * len(sorted({"a": 1}.items())) * collections.Counter("a")["a"],
        lambda: dtypes.int16.itemsize * (Device.DEFAULT != ""),
        lambda: dispatched(1),
        lambda: BOXED.value,
        lambda: 2 + len(nn.state.get_parameters(list(map(Frozen, [1])))),
        within_a_context,
        with_annotations,
    ],
)
def test_ordinary_python_replays(gain, wrap, data):
    jitted = wrap(lambda x: x * gain())
    assert settle(jitted, data(np.int32([3]))).item() == 6
    assert wrap is deferred or jitted.why_not_replayed is None


def test_state_that_a_function_does_not_name_may_change():
    class Trainer:
        def __init__(self):
            self.weight, self.step, self.losses = Tensor([1.0]), 0, []
            self.optimizer = nn.optim.SGD([self.weight])
            self.random = np.random.default_rng(0)

        @TinyJit
        @Tensor.train()
        def update(self):
            self.optimizer.zero_grad()
            loss = self.weight.square().sum().backward()
            self.optimizer.step()
            return loss

    global step
    trainer = Trainer()
    for step in range(5):
        trainer.step = step
        trainer.losses.append(trainer.update().item() + trainer.random.random())
    assert trainer.update.why_not_replayed is None


def test_state_that_alternates_has_a_recording_for_each():
    options, x = Mutable(0), Tensor([1])
    shift = Counted(TinyJit, lambda x: x + options.value)
    for options.value in [0, 1, 2] * 20:
        assert shift(x).item() == 1 + options.value
    assert shift.runs == 6


def test_a_long_cycle_of_states_or_keys_comes_to_be_replayed():
    options, x = Mutable(0), Tensor([1])
    by_state, by_key = TinyJit(lambda x: (x + 1, options.value)), TinyJit(lambda x, n: (x + 1, n))
    for _ in range(60):
        replayed = 0
        for options.value in range(20):
            assert by_state(x)[1] == by_key(x, options.value)[1] == options.value
            replayed += (by_state.why_not_replayed, by_key.why_not_replayed) == (None, None)
    assert replayed == 20


def test_state_that_always_changes_is_seldom_watched_and_never_recorded(monkeypatch):
    options, x = Mutable(0), Tensor([1])
    jitted = TinyJit(lambda x: (x + 1, options.value))
    asked = []  # each watch asks once about the one function that runs
    ask = _purity.trust_function
    monkeypatch.setattr(_purity, "trust_function", lambda *a: asked.append(a) or ask(*a))
    for options.value in range(1000):
        assert jitted(x)[1] == options.value
    assert 10 < sum(name == "<lambda>" for _, name in asked) < 80
    assert jitted.jit_cache == [] and jitted.why_not_replayed == "options.value has changed"
    for _ in range(33):
        jitted(x)
    assert jitted.why_not_replayed is None


def test_the_reason_names_the_state():
    model = Mutable([{"norm": nn.LayerNorm(2)}])
    jitted, x = TinyJit(lambda x: model.value[0]["norm"](x)), Tensor([1.0, 2.0])
    reasons = [(jitted(x), jitted.why_not_replayed)[1] for _ in range(3)]
    assert reasons == ["these arguments or settings are new", "it was being recorded", None]
    model.value[0]["norm"].eps = 0.1
    jitted(x)
    assert jitted.why_not_replayed == "model.value[0]['norm'].eps has changed"


def test_state_that_is_too_large_or_circular():
    ring, many = [1], list(range(300_000))
    ring.append(ring)
    chain = functools.reduce(lambda rest, _: [rest], range(20_000), [])
    small, large = TinyJit(lambda: ring[1][0] + len(chain)), TinyJit(lambda: many[-1])
    assert settle(small) == 2 and small.why_not_replayed is None
    settle(large)
    many[-1] = 0
    assert large() == 0 and "too many" in large.why_not_replayed


def test_guards_keep_nothing_alive():
    def build():
        class Model:
            def __init__(self):
                self.weights, self.table = [Tensor(np.ones(1000, np.float32))], np.ones(1000, "f")

            def __call__(self, x):
                return x + self.weights[0] * Tensor(self.table).shape[0]

        return Model()

    models, x = [build()], Tensor([1.0]).realize()
    captured, given = TinyJit(lambda x: models[0](x)), TinyJit(lambda x, m: m.value(x))
    settle(captured, x), settle(given, x, Frozen(models[0]))
    assert captured.why_not_replayed is given.why_not_replayed is None
    parts = models[0], models[0].weights[0], models[0].table, type(models[0])
    references = list(map(weakref.ref, parts))
    del parts
    models.clear()
    assert [reference() for reference in references[:3]] == [None] * 3
    gc.collect()
    assert references[3]() is None


def test_watching_and_checking_leak_nothing():
    options, x = Mutable(np.zeros(2)), Tensor([1]).realize()

    def use():
        jitted = TinyJit(lambda x, key: x + int(options.value[0]) * key.value)
        settle(jitted, x, Frozen(1))
        settle(TinyJit(lambda: time.time()))

    def blocks_after(count):
        for _ in range(count):
            use()
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return sys.getallocatedblocks()

    before = blocks_after(20)
    assert blocks_after(100) - before < 50


def test_state_that_is_reached_through_text_or_an_arrays_base():
    template, whole = "{0.gain}", np.zeros(4)
    holder, part = type("Holder", (), {})(), whole[:2]
    holder.gain = 1
    readers = [
        lambda: int(template.format(holder)),
        lambda: float(part.base[3]),
        lambda: len(str(part / 3 + 1 / 3)),
    ]
    functions = [TinyJit(lambda x, read=read: x + read()) for read in readers]
    for _ in range(3):
        for function in functions:
            function(Tensor(0.0))
    holder.gain = whole[3] = 7
    with np.printoptions(precision=2):
        assert [f(Tensor(0.0)).item() for f in functions] == [read() for read in readers]


def test_a_file_that_an_extension_reads(tmp_path):
    path = str(tmp_path / "w.safetensors")
    scale = TinyJit(lambda x: x * nn.state.safe_load(path)["w"])
    for value in 1, 1, 1, 5:
        nn.state.safe_save({"w": Tensor([value])}, path)
        assert scale(Tensor([2])).item() == 2 * value


def test_reading_an_enum_guards_no_other_attribute():
    config = type("Config", (), {})()
    kinds = enum.Enum("Kind", "ONE TWO")
    config.kind = kinds.ONE
    scale = TinyJit(lambda x: x * config.kind.value)
    for config.step in range(4):
        scale(Tensor([3]))
    assert scale.why_not_replayed is None
    config.kind = kinds.TWO
    assert scale(Tensor([3])).item() == 6
