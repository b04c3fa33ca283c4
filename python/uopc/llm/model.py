"""A transformer of the Llama family, which Qwen2 and Qwen3 belong to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from uopc import Tensor, TinyJit, UOp, Variable, dtypes
from uopc.llm import checkpoint
from uopc.llm.checkpoint import Checkpoint, Config
from uopc.llm.formats import Weight
from uopc.llm.linear import Linear, QuantizedLinear
from uopc.nn._bytes import Source

SMALLEST_CACHE = 256  # positions; it doubles as needed


def linear(weights: dict[str, Weight], name: str) -> Linear | QuantizedLinear:
    weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
    return (QuantizedLinear if weight.format else Linear)(weight, bias and bias.values().float())


class Norm:
    def __init__(self, weight: Weight, eps: float):
        self.weight, self.eps = weight.values().float().clone().realize(), eps

    def __call__(self, x: Tensor) -> Tensor:
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt().contiguous() * self.weight


class Block:
    def __init__(self, config: Config, weights: dict[str, Weight], prefix: str):
        self.config = config
        self.q, self.k, self.v, self.out = (
            linear(weights, f"{prefix}.attn_{name}") for name in ("q", "k", "v", "output")
        )
        self.gate, self.up, self.down = (
            linear(weights, f"{prefix}.ffn_{name}") for name in ("gate", "up", "down")
        )
        self.attention_norm, self.feed_norm = (
            Norm(weights[f"{prefix}.{name}_norm.weight"], config.norm_eps)
            for name in ("attn", "ffn")
        )
        self.head_norms = [
            Norm(weights[name], config.norm_eps)
            for name in (f"{prefix}.attn_q_norm.weight", f"{prefix}.attn_k_norm.weight")
            if name in weights
        ]

    def _rotated(self, x: Tensor, turns: Tensor) -> Tensor:
        axis = -1 if self.config.rotates_neighbours else -2
        partners = x.unflatten(-1, (-1, 2) if axis == -1 else (2, -1)).flip(axis).flatten(-2)
        return x * turns[0] + partners * turns[1]

    def _attention(self, x: Tensor, turns: Tensor, cache: Tensor, start: int | UOp) -> Tensor:
        count, length = x.shape[0], self.config.head_length
        q, k, v = (layer(x).reshape(count, -1, length) for layer in (self.q, self.k, self.v))
        if self.head_norms:
            q, k = self.head_norms[0](q), self.head_norms[1](k)
        q, k = self._rotated(q, turns) / math.sqrt(length), self._rotated(k, turns)
        end = start + count
        cache[:, :, start:end].assign(k.stack(v).transpose(1, 2).cast(cache.dtype))
        keys, values = cache[:, :, None, :end].float()
        q = q.transpose(0, 1).unflatten(0, (self.config.kv_heads, -1)).contiguous()
        scores = q @ keys.transpose(-1, -2)
        if count > 1:
            is_earlier = Tensor.ones(count, end, dtype=dtypes.bool, device=x.device).tril(start)
            scores = is_earlier.where(scores, -math.inf)
        return (scores.softmax() @ values).permute(2, 0, 1, 3).reshape(count, -1)

    def __call__(self, x: Tensor, turns: Tensor, cache: Tensor, start: int | UOp) -> Tensor:
        x = x + self.out(self._attention(self.attention_norm(x), turns, cache, start))
        h = self.feed_norm(x)
        return x + self.down((self.gate(h).silu() * self.up(h)).contiguous())


class Transformer:
    def __init__(self, source: Checkpoint, max_context: int | None = None):
        config, weights = self.config, _ = source.config, source.weights
        self.max_context = min(max_context or config.context, config.context)
        self.embedding, self.blocks = weights["token_embd.weight"], []
        self.output = linear(weights, "output" if "output.weight" in weights else "token_embd")
        for number in range(config.layers):
            source.release()  # quantised layers have made their own copy
            self.blocks.append(Block(config, weights, f"blk.{number}"))
        self.output_norm = Norm(weights["output_norm.weight"], config.norm_eps)
        source.release()
        # The first of each pair turns backward, which gives its partner's sine the minus sign.
        pairs = Tensor([[-f for f in config.frequencies], config.frequencies])
        self.frequencies = (pairs.T if config.rotates_neighbours else pairs).flatten().realize()
        shape = 2, config.kv_heads, 0, config.head_length
        self.caches = [Tensor.empty(shape, dtype=dtypes.float16) for _ in self.blocks]
        self._state = _State()
        self._step = TinyJit(self.forward)

    @classmethod
    def from_gguf(
        cls, gguf: Source, max_context: int | None = None
    ) -> tuple[Transformer, dict[str, Any]]:
        source = checkpoint.from_gguf(gguf)
        return cls(source, max_context), source.metadata

    def forward(self, tokens: Tensor, start: int | UOp) -> Tensor:
        """The logits that follow the tokens, the first of which is at `start`."""
        positions = Tensor.arange(tokens.shape[0], device=tokens.device) + start
        angles = positions.reshape(-1, 1, 1) * self.frequencies
        x, turns = self.embedding.rows(tokens).float(), angles.cos().stack(angles.sin())
        Tensor.realize(x := x.contiguous(), turns := turns.contiguous())
        for block, cache in zip(self.blocks, self.caches, strict=True):
            x = block(x, turns, cache, start).realize(cache)
        return self.output(self.output_norm(x[-1:]))[0].realize()

    def _make_room(self, kept: int, length: int) -> None:
        if length <= self.caches[0].shape[2]:
            return
        room = min(max(1 << (length - 1).bit_length(), SMALLEST_CACHE), self.max_context)
        for number, old in enumerate(self.caches):
            new = Tensor.empty(*old.shape[:2], room, old.shape[3], dtype=old.dtype)
            new[:, :, :kept].assign(old[:, :, :kept])
            self.caches[number] = new.realize()

    def logits(self, tokens: Sequence[int], chunk_size: int = 512) -> Tensor:
        seen = _SEEN.setdefault(id(self), [])
        start = min(len(seen), len(tokens) - 1)
        if seen[:start] != tokens[:start]:
            start = next(i for i in range(start) if seen[i] != tokens[i])
        del seen[start:]
        self._make_room(start, len(tokens))
        for first in range(start, len(tokens), chunk_size):
            chunk = tokens[first : first + chunk_size]
            if len(chunk) == 1:
                position = Variable("position", 0, self.caches[0].shape[2] - 1).bind(first)
                logits = self._step(Tensor(chunk), position)
            else:
                logits = self.forward(Tensor(chunk), first)
            seen += chunk
        return logits

    def generate(
        self, tokens: Sequence[int], chunk_size: int = 512, temperature: float = 0.0
    ) -> Iterator[int]:
        tokens = list(tokens)
        while len(tokens) <= self.max_context:
            logits = self.logits(tokens, chunk_size)
            chosen = (
                (logits / temperature).softmax().multinomial() if temperature else logits.argmax()
            )
            tokens.append(int(chosen.item()))
            yield tokens[-1]


_SEEN: dict[int, list[int]] = {}
_State = object
