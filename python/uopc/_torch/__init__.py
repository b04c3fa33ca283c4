"""The back end of `torch.compile(model, backend="uopc")`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from uopc._torch._decompositions import decompositions, resizes_kept_whole
from uopc._torch._program import Program


def backend(module: Any, example_inputs: Sequence[Any], **options: object) -> Any:
    """`mode` and `options` tune Inductor, and change nothing here."""
    compiler = aot_autograd(
        fw_compiler=lambda graph_module, _: Program(graph_module),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with resizes_kept_whole(module):
        return compiler(module, example_inputs)
