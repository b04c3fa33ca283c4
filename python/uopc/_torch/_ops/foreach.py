"""The ops on lists of tensors that optimizers use, each from the op on one tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uopc import Tensor
from uopc._torch._ops import creation, elementwise, reductions
from uopc._torch._ops.operands import operand
from uopc._torch._table import OPS, Like, op


def _for_each(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    def each(likes: Sequence[Like], *arguments: Any) -> list[Tensor]:
        columns = [x if type(x) is list else [x] * len(likes) for x in arguments]
        return [function(*row) for row in zip(likes, *columns, strict=True)]

    return each


def _norm(like: Like, x: Tensor, order: float) -> Tensor:
    return operand(like, x).norm(order)


for _name in (
    "neg abs sign floor ceil round trunc sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p "
    "sin cos tan asin acos atan sinh cosh tanh erf sigmoid"
).split():
    op(f"_foreach_{_name}")(_for_each(OPS[_name].function))

_OF_ONE: dict[str, Callable[..., Tensor]] = {
    "add.List add.Tensor add.Scalar add.ScalarList": elementwise.add,
    "sub.List sub.Scalar sub.ScalarList": elementwise.sub,
    "mul.List mul.Tensor mul.Scalar mul.ScalarList": elementwise.mul,
    "div.List div.Tensor div.Scalar div.ScalarList": elementwise.div,
    "pow.Scalar pow.ScalarList": elementwise.power,
    "pow.List pow.ScalarAndTensor": elementwise.of_operands(Tensor.pow),
    "maximum.List maximum.Scalar maximum.ScalarList": elementwise.clamp,
    "clamp_min.List clamp_min.Scalar clamp_min.ScalarList": elementwise.clamp,
    "minimum.List minimum.Scalar minimum.ScalarList": elementwise.clamp_max,
    "clamp_max.List clamp_max.Scalar clamp_max.ScalarList": elementwise.clamp_max,
    "lerp.List lerp.Scalar lerp.ScalarList": elementwise.lerp,
    "addcmul.Scalar addcmul.ScalarList": elementwise.addcmul,
    "addcdiv.Scalar addcdiv.ScalarList": elementwise.addcdiv,
    "copy": creation.full,
    "zero": creation.blank,
    "max": reductions.largest,
    "norm.Scalar": _norm,
}
for _names, _function in _OF_ONE.items():
    op(" ".join(f"_foreach_{name}" for name in _names.split()))(_for_each(_function))
