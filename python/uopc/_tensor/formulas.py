"""Ops that name their axes in a formula."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

from uopc._core import Ops, TensorBase, TensorError
from uopc._tensor.base import T, accumulator, most, result_type
from uopc._tensor.joining import tensors_in
from uopc.dtype import DTypeLike, dtypes, least_upper_dtype, to_dtype

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_FACTORS_COMPARED = 8  # at once, since their pairs grow as the square
_NAME = r"\w+|\.\.\."
_GROUP = re.compile(rf"\((?:[\w\s]|\.\.\.)*\)|{_NAME}|\S")


def _labels(term: str, unnamed: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, which is how they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *map(str, range(unnamed if dots else 0, 0, -1)), *after]


def _cheapest_pair(factors: list[list[str]], sizes: dict[str, int]) -> tuple[int, int]:
    """The leftmost with the fewest products, but one that shares no axis only if none does."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = set(factors[pair[0]]), set(factors[pair[1]])
        return not first & second, math.prod(most(sizes[label]) for label in first | second)

    return min(itertools.combinations(range(len(factors)), 2), key=cost) if factors[2:] else (0, 1)


def _groups(side: str, unnamed: int) -> list[list[str]]:
    groups: list[list[str]] = []
    hidden = [f".{i}" for i in range(unnamed)]
    for token in _GROUP.findall(side):
        names = [name for name in re.findall(_NAME, token) if name != "1"]
        is_valid = re.fullmatch(_NAME, token) or (token[0] == "(" and token[-1] == ")")
        if not is_valid or not all(name == "..." or name.isidentifier() for name in names):
            raise TensorError(f"cannot read {token!r} in {side!r}")
        if token == "...":
            groups += [[name] for name in hidden]
        else:
            groups.append([one for name in names for one in (hidden if name == "..." else [name])])
    return groups


class Formulas(TensorBase):
    @classmethod
    def einsum(
        cls: type[T],
        formula: str,
        *operands: Any,
        dtype: DTypeLike | None = None,
        acc_dtype: DTypeLike | None = None,
    ) -> T:
        """Sums products as NumPy's einsum does, taking first the pair that costs the least."""
        dtype = result_type(dtype, acc_dtype)
        tensors: list[T] = tensors_in(operands[0], operands[1:]) if operands else []
        inputs, arrow, output = "".join(formula.split()).partition("->")
        terms = inputs.split(",")
        shapes = [tensor.shape for tensor in tensors]
        mistake = f"the formula {formula!r} does not suit the shapes {shapes}"
        if len(terms) != len(tensors) or not all(map(_TERM.fullmatch, (*terms, output))):
            raise TensorError(mistake)
        unnamed = [len(s) - len(t.replace("...", "")) for s, t in zip(shapes, terms, strict=True)]
        labels = list(map(_labels, terms, unnamed))
        sizes: dict[str, int] = {}
        for own, shape in zip(labels, shapes, strict=True):
            if len(own) != len(shape):
                raise TensorError(mistake)
            for label, size in zip(own, shape, strict=True):
                if sizes.get(label, 1) == 1:
                    sizes[label] = size
                if size not in (1, sizes[label]) or not size == shape[own.index(label)]:
                    raise TensorError(mistake)
        if not arrow:
            output = "..." + "".join(
                c for c in sorted(inputs) if c.isalpha() and inputs.count(c) == 1
            )
        wanted = _labels(output, max(unnamed))
        if len(set(wanted)) < len(wanted) or not set(wanted) <= set(sizes):
            raise TensorError(mistake)
        result = (
            least_upper_dtype(*{t.dtype for t in tensors}) if dtype is None else to_dtype(dtype)
        )
        if dtype is None and len(tensors) == 1 and dtypes.is_int(result):  # a plain sum
            summed = [axis for axis, label in enumerate(labels[0]) if label not in wanted]
            result = tensors[0]._total_type(Ops.ADD, summed) if summed else result
        wide = result if result is dtypes.bool else accumulator(result)
        factors = [
            tensor.cast(result)._cast(wide)._without_repeats(own)
            for tensor, own in zip(tensors, labels, strict=True)
        ]
        while len(factors) > 1:
            first, second = _cheapest_pair([own for _, own in factors[:_FACTORS_COMPARED]], sizes)
            (right, others), (left, names) = factors.pop(second), factors.pop(first)
            needed = [*wanted, *(label for _, own in factors for label in own)]
            left, names = left._summed_to(names, needed + others)
            right, others = right._summed_to(others, needed + names)
            kept = [label for label in dict.fromkeys(needed) if label in names or label in others]
            order = list(dict.fromkeys(kept + names + others))
            products = left._arranged(names, order) * right._arranged(others, order)
            factors.insert(first, products._summed_to(order, kept))
        total, names = factors[0]
        order = list(dict.fromkeys(wanted + names))
        total = total._arranged(names, order)._reduced(
            Ops.ADD, range(len(wanted), len(order)), False
        )
        return total._cast(result)

    def _summed_to(self: T, labels: list[str], needed: list[str]) -> tuple[T, list[str]]:
        axes = [axis for axis, label in enumerate(labels) if label not in needed]
        kept = [label for label in labels if label in needed]
        return self._reduced(Ops.ADD, axes, False) if axes else self, kept

    def _without_repeats(self: T, labels: list[str]) -> tuple[T, list[str]]:
        for second, label in enumerate(labels):
            if (first := labels.index(label)) < second:
                rest = [other for i, other in enumerate(labels) if i not in (first, second)]
                return self.diagonal(0, first, second)._without_repeats([*rest, label])
        return self, labels

    def _arranged(self: T, labels: list[str], order: list[str]) -> T:
        sizes = dict(zip(labels, self.shape, strict=True))
        moved = self.permute([labels.index(label) for label in order if label in sizes])
        return moved.reshape([sizes.get(label, 1) for label in order])

    def rearrange(self: T, formula: str, **sizes: int) -> T:
        """Splits, reorders and joins axes, as in `"b (h d) ... -> (b h) ... d"` with `h=4`."""
        left, arrow, right = formula.partition("->")
        unnamed = self.ndim - len(_groups(left, 0))
        before, after = _groups(left, unnamed), _groups(right, unnamed)
        names, order = ([name for group in side for name in group] for side in (before, after))
        if (
            not arrow
            or sorted({*names, *sizes}) != sorted(order)
            or len(names) != len(order)
            or ("..." in right) > ("..." in left)
        ):
            raise TensorError(f"each side of {formula!r} must name every axis once")
        mistake = f"the formula {formula!r} with {sizes} does not suit the shape {self.shape}"
        if len(before) != self.ndim:
            raise TensorError(mistake)
        x = self
        try:
            for axis, group in reversed(list(enumerate(before))):
                x = x.unflatten(axis, [sizes.get(name, -1) for name in group])
        except ValueError:
            raise TensorError(mistake) from None
        found = dict(zip(names, x.shape, strict=True))
        x = x.permute([names.index(name) for name in order])
        return x.reshape([math.prod(found[name] for name in group) for group in after])
