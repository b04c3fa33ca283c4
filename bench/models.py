"""What running a model again costs, and GPT-2's first token and memory, beside tinygrad.

Both libraries run the same Python. GPT-2 runs in a new process with empty caches, and its weights
are downloaded on first use.
"""

from __future__ import annotations

import importlib
import operator
import sys
from functools import partial

from networks import example
from report import command_line, report
from timing import Array, Run, Timed, Workload, timed
from transformer import TRANSFORMER
from workloads import Call, computation, tensors_of

PROMPT = [464, 3616, 286, 1204, 318]  # "The meaning of life is"


def under_tiny_jit(name: str, workload: Workload, arguments: int) -> Workload:
    """The inputs after the first few are weights, which the function finds for itself."""

    def program(call: Call, *arrays: Array) -> Run:
        tensors, function = tensors_of(call.library, *arrays), call.function
        given, weights = tensors[:arguments], tensors[arguments:]
        jit = importlib.import_module(call.library).TinyJit
        return partial(jit(lambda *given: function(*given, *weights).realize()), *given)

    sides = {side: partial(program, call) for side, call in workload.sides.items()}
    return workload._replace(name=name, sides=sides, checked_runs=4)


def first_token(name: str) -> Run:
    library = importlib.import_module(name)
    sys.modules["uopc"] = library  # for the example to import
    model = example("gpt2")["pretrained"]()
    library.Tensor.realize(*library.nn.state.get_parameters(model))
    library.Device[library.Device.DEFAULT].synchronize()

    def run() -> Timed:
        tokens = model.generate(PROMPT, 40)
        first = timed(tokens.__next__)
        if name == "uopc":  # so that the peak is that of a whole run
            list(tokens)
        return first

    return run


ADD = computation("a + b, 64 elements", [(64,)] * 2, operator.add).beside("tinygrad")
FIRST_TOKEN = Workload(
    "GPT-2, first token",
    {name: partial(first_token, name) for name in ("uopc", "tinygrad")},
    reference="tinygrad",
    how="cold",
    tolerance=0,
)
WORKLOADS = [
    TRANSFORMER._replace(name="transformer again, no TinyJit"),
    under_tiny_jit("transformer under TinyJit", TRANSFORMER, arguments=1),
    under_tiny_jit(f"TinyJit call: {ADD.name}", ADD, arguments=2),
    FIRST_TOKEN,
]

if __name__ == "__main__":
    from uopc.nn.state import get_parameters

    results = report(WORKLOADS, command_line(__doc__).parse_args())
    weights = sum(weight.nbytes() for weight in get_parameters(example("gpt2")["GPT2"]()))
    for side, measured in results.get(FIRST_TOKEN.name, {}).items():
        print(f"{side}'s process peaks at {measured.peak_bytes / weights:.2f} of GPT-2's weights.")
