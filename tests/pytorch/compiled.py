"""Comparing torch.compile's results with eager's."""

import contextlib
import logging

from optional import package

torch = package("torch")


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, backend="uopc", **options)


def assert_same(got, expected, tolerance=1e-4):
    flat = torch.utils._pytree.tree_leaves
    for a, b in zip(flat(got), flat(expected), strict=True):
        if isinstance(b, torch.Tensor):
            scale = (
                float(b.detach().nan_to_num(0, 0, 0).abs().max())
                if b.numel() and b.is_floating_point()
                else 0
            )
            limits = {"rtol": 0, "atol": tolerance * scale + 1e-7 * bool(scale)}
            torch.testing.assert_close(a, b, equal_nan=True, check_stride=True, **limits)
        else:
            assert a == b


@contextlib.contextmanager
def logged():
    """All that the back end says, which is nothing if uopc computes every op."""
    log, handler, lines = logging.getLogger("uopc.torch"), logging.Handler(), []
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield lines
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
