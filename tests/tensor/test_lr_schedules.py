"""Learning-rate schedules: against PyTorch's, replayed, and restored."""

import pytest
from numpy.testing import assert_allclose
from optional import package
from replays import Counted

from uopc import Tensor, TinyJit
from uopc.nn import optim
from uopc.nn.optim import lr_scheduler
from uopc.nn.state import get_state_dict, load_state_dict

CYCLE = {"total_steps": 21, "cycle_momentum": False}
SCHEDULES = {
    "step": lambda m, o: m.StepLR(o, 3, 0.5),
    "exponential": lambda m, o: m.ExponentialLR(o, 0.9),
    "milestones": lambda m, o: m.MultiStepLR(o, [2, 7, 7], 0.3),
    "constant": lambda m, o: m.ConstantLR(o, 0.25, 4),
    "linear": lambda m, o: m.LinearLR(o, 0.1, 0.9, 6),
    "cosine": lambda m, o: m.CosineAnnealingLR(o, 8, 0.01),
    "lambda": lambda m, o: m.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "cycle": lambda m, o: m.OneCycleLR(o, 0.7, **CYCLE),
    "phases": lambda m, o: m.OneCycleLR(
        o, 0.7, anneal_strategy="linear", three_phase=True, **CYCLE
    ),
    "warm-up": lambda m, o: m.SequentialLR(
        o, [m.LinearLR(o, 0.1, total_iters=5), m.CosineAnnealingLR(o, 15)], [5]
    ),
}
each_schedule = pytest.mark.parametrize("name", SCHEDULES)


def sgd(lr=0.5, device=None):
    return optim.SGD([Tensor([1.0], device)], lr)


def pytorchs():
    torch = package("torch")
    return torch.optim.lr_scheduler, torch.optim.SGD([torch.ones(1)], 0.5)


def rates(schedule, count=20, step=None):
    found = schedule.get_last_lr()
    for _ in range(count):
        (step or schedule.step)()
        found = found + schedule.get_last_lr()
    return found


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@each_schedule
def test_rates_are_pytorchs(name):
    make = SCHEDULES[name]
    expected = rates(make(*pytorchs()))
    assert_allclose(rates(make(lr_scheduler, sgd())), expected, rtol=2e-6, atol=1e-12)


@each_schedule
def test_a_replay_gives_the_same_rates(name, device):
    plain, jitted = (SCHEDULES[name](lr_scheduler, sgd(device=device)) for _ in range(2))
    step = Counted(TinyJit, lambda: jitted.step())
    assert rates(jitted, step=step) == rates(plain)
    assert step.runs == 20 if name == "lambda" else step.runs <= 3


@each_schedule
def test_a_state_dict_holds_the_place(name):
    first, second = (SCHEDULES[name](lr_scheduler, sgd()) for _ in range(2))
    rates(first, 7)
    load_state_dict(second, get_state_dict(first), verbose=False)
    assert rates(second, 8) == rates(first, 8)


def test_a_schedule_goes_on_from_a_rate_that_was_set():
    schedule = lr_scheduler.ExponentialLR(optimizer := sgd(), 0.5)
    assert rates(schedule, 2) == [0.5, 0.25, 0.125]
    optimizer.lr = 4
    assert rates(schedule, 2) == [4, 2, 1]


def test_two_schedules_multiply():
    optimizer = sgd(1)
    both = lr_scheduler.ExponentialLR(optimizer, 0.5), lr_scheduler.StepLR(optimizer, 2, 0.25)
    found = rates(both[1], 4, lambda: [each.step() for each in both])
    assert found == [1, 2**-1, 2**-4, 2**-5, 2**-8]


def test_each_of_a_group_keeps_its_own_rate():
    schedule = lr_scheduler.StepLR(optim.OptimizerGroup(sgd(1), sgd(8)), 1, 0.5)
    assert rates(schedule, 2) == [1, 8, 0.5, 4, 0.25, 2]


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "max", "cooldown": 2}, {"threshold": 1, "threshold_mode": "abs", "min_lr": 0.1}],
)
def test_plateaus_are_pytorchs(options):
    def run(module, optimizer):
        schedule = module.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, **options)
        metrics = [5, 4, 4, 4.5, 3.5, 6, 6, float("nan"), 6, 2, 2, 2, 2, 2]
        return [schedule.step(metric) or schedule.get_last_lr() for metric in metrics]

    assert_allclose(run(lr_scheduler, sgd()), run(*pytorchs()), rtol=1e-6)


def test_a_plateau_is_found_in_a_replay():
    schedule = lr_scheduler.ReduceLROnPlateau(sgd(1), factor=0.5, patience=1)
    step = Counted(TinyJit, lambda loss: schedule.step(loss))
    assert rates(schedule, 6, lambda: step(Tensor([3.0]))) == [1, 1, 1, 0.5, 0.5, 0.25, 0.25]
    assert step.runs <= 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m, o: m.StepLR(o, 0), "step_size"),
        (lambda m, o: m.ExponentialLR(o, -1), "gamma"),
        (lambda m, o: m.CosineAnnealingLR(o, 2.5), "T_max"),
        (lambda m, o: m.OneCycleLR(o, 0.1), "total_steps"),
        (lambda m, o: m.OneCycleLR(o, [0.1, 0.2], 5), "2 items for 1"),
        (lambda m, o: m.OneCycleLR(o, 0.1, 5, cycle_momentum=True), "cycle_momentum"),
        (lambda m, o: m.SequentialLR(o, [m.StepLR(o, 1)], [3]), "milestone"),
        (lambda m, o: m.SequentialLR(o, [m.StepLR(sgd(), 1)], []), "another optimizer"),
        (lambda m, o: m.ReduceLROnPlateau(o).step(Tensor.ones(2)), "one number"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(lr_scheduler, sgd())
