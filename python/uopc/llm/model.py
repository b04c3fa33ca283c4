"""A transformer of the Llama family, which Qwen2 and Qwen3 belong to."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from uopc import Tensor, TinyJit, UOp, Variable, dtypes
from uopc.llm import checkpoint
from uopc.llm.checkpoint import Checkpoint, Config
from uopc.llm.formats import Weight
from uopc.llm.linear import FEW_TOKENS, Layer, QuantizedLinear, layer_of, quantized
from uopc.nn._bytes import Source

__all__ = ["Transformer"]

_FIRST_ROOM, _GROWTH = 512, 4  # of the cache, in positions


class _Block(NamedTuple):
    """A tuple of its weights, so that one recording serves every block."""

    q: Layer
    k: Layer
    v: Layer
    out: Layer
    gate: Layer
    up: Layer
    down: Layer
    attention_norm: Tensor
    feed_norm: Tensor
    q_norm: Tensor | None
    k_norm: Tensor | None

    @classmethod
    def of(cls, weights: dict[str, Weight], prefix: str) -> _Block:
        layers = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
        norms = (
            weights.get(f"{prefix}.{n}_norm.weight") for n in ("attn", "ffn", "attn_q", "attn_k")
        )
        return cls._make(
            [
                layer_of(weights[f"{prefix}.{n}.weight"], weights.get(f"{prefix}.{n}.bias"))
                for n in layers
            ]
            + [norm and norm.copied() for norm in norms]
        )


class _Cache(NamedTuple):
    """Keys and values. A head's int16 codes share a step, which is finer than float16 is."""

    codes: Tensor  # (2, heads, positions, features)
    steps: Tensor  # (2, heads, positions)

    @classmethod
    def of(cls, config: Config, room: int) -> _Cache:
        shape = 2, config.kv_heads, room
        return cls(
            Tensor.empty(*shape, config.head_length, dtype=dtypes.int16),
            Tensor.empty(shape, dtype=dtypes.float32),
        )

    def write(self, start: int | UOp, new: Sequence[Tensor]) -> None:
        for whole, part in zip(self, new, strict=True):
            whole[:, :, start : start + part.shape[2]].assign(part)


def _normalized(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    if weight is None:
        return x
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt().contiguous() * weight


def _rotated(x: Tensor, turns: Tensor, by_neighbours: bool) -> Tensor:
    pairs = (
        x.unflatten(-1, (-1, 2)).flip(-1) if by_neighbours else x.unflatten(-1, (2, -1)).flip(-2)
    )
    return x * turns[0] + pairs.flatten(-2) * turns[1]


def _attended(q: Tensor, cache: _Cache, start: int | UOp) -> Tensor:
    """Each of the queries, (tokens, heads, features), sees the cache up to its own position."""
    count = q.shape[0]
    keys, values = cache.codes[:, :, None, : start + count].float()
    key_steps, value_steps = cache.steps[:, :, None, None, : start + count]
    q = (q / math.sqrt(q.shape[-1])).transpose(0, 1).unflatten(0, (len(keys), -1)).contiguous()
    # Each reduction names the terms that it hides, so that its loop can leave them out.
    is_seen = Tensor.ones(count, start + count, dtype=dtypes.bool, device=q.device)
    is_seen = is_seen.tril(start) if isinstance(start, int) else is_seen  # or it is one token
    scores = is_seen.where(q @ keys.transpose(-1, -2) * key_steps, -math.inf)
    weights = (scores - is_seen.where(scores, -math.inf).max(-1, keepdim=True)).exp()
    terms = (weights * value_steps).unsqueeze(-2) * values.transpose(-1, -2).unsqueeze(-3)
    mixed = is_seen.unsqueeze(-2).where(terms, 0).sum(-1)
    mixed = (mixed * is_seen.where(weights, 0).sum(-1, keepdim=True).reciprocal()).contiguous()
    return mixed.permute(2, 0, 1, 3).reshape(count, -1).contiguous()


class _Network:
    """The three parts of a forward pass, each replayed on its own."""

    def __init__(self, config: Config):
        self.config = config
        # The first of each pair turns backward, which gives its partner's sine the minus sign.
        pairs = Tensor([[-each for each in config.frequencies], config.frequencies])
        self.frequencies = (pairs.T if config.rotates_neighbours else pairs).flatten().realize()

    @TinyJit
    def embed(
        self, table: Weight | QuantizedLinear, tokens: Tensor, start: int | UOp
    ) -> tuple[Tensor, Tensor]:
        positions = Tensor.arange(len(tokens), device=tokens.device) + start
        angles = positions.reshape(-1, 1, 1) * self.frequencies
        return table.rows(tokens).float(), angles.cos().stack(angles.sin())

    @TinyJit
    def layer(
        self,
        block: _Block,
        x: Tensor,
        turns: Tensor,
        cache: _Cache,
        start: int | UOp,
        is_read: bool,
    ) -> Tensor:
        config, count = self.config, x.shape[0]
        h = _normalized(x, block.attention_norm, config.norm_eps)
        q, k, v = (f(h).reshape(count, -1, config.head_length) for f in (block.q, block.k, block.v))
        q, k = (
            _rotated(_normalized(heads, weight, config.norm_eps), turns, config.rotates_neighbours)
            for heads, weight in ((q, block.q_norm), (k, block.k_norm))
        )
        cache.write(start, quantized(k.stack(v).transpose(1, 2).contiguous(), 2**15 - 1))
        if not is_read:
            return x.realize(*cache)
        x = x + block.out(_attended(q, cache, start))
        h = _normalized(x, block.feed_norm, config.norm_eps)
        return (x + block.down((block.gate(h).silu() * block.up(h)).contiguous())).realize(*cache)

    @TinyJit
    def logits(self, output: Layer, norm: Tensor, x: Tensor) -> Tensor:
        return output(_normalized(x[-1:], norm, self.config.norm_eps))[0]


class Transformer:
    """Keeps the keys and values of the tokens that it last saw, and reuses those of a prefix."""

    def __init__(self, source: Checkpoint, max_context: int | None = None):
        self.config, weights = source.config, source.weights
        if max_context is not None and max_context < 1:
            raise ValueError(f"max_context must be at least 1, not {max_context}")
        self.max_context = min(max_context or self.config.context, self.config.context)
        table = weights["token_embd.weight"]
        self.vocabulary, self.blocks = table.shape[0], []
        self.output = layer_of(weights.get("output.weight", table))
        self.embedding: Weight | QuantizedLinear = table
        if isinstance(self.output, QuantizedLinear) and "output.weight" not in weights:
            self.embedding = self.output  # so that the table is in memory only once
        self.output_norm = weights["output_norm.weight"].copied()
        for number in range(self.config.layers):
            source.release()  # quantised layers have made their own copy
            self.blocks.append(_Block.of(weights, f"blk.{number}"))
        source.release()
        self._caches = [_Cache.of(self.config, 0) for _ in self.blocks]
        self._is_quantized = any(weight.format for weight in weights.values())
        self._network, self._seen = _Network(self.config), list[int]()

    @classmethod
    def from_gguf(
        cls, gguf: Source, max_context: int | None = None, realize: bool = False
    ) -> tuple[Transformer, dict[str, Any]]:
        """The model and its metadata, from a GGUF file or whatever `from_pretrained` takes.

        `realize` copies the weights now, instead of reading them from the mapped file.
        """
        source = checkpoint.load(gguf, realize)
        return cls(source, max_context), source.metadata

    @classmethod
    def from_pretrained(cls, folder_or_name: Source, max_context: int | None = None) -> Transformer:
        """The model in a folder, or on Hugging Face as `owner/name` or `owner/name/file.gguf`."""
        return cls(checkpoint.load(folder_or_name), max_context)

    def _make_room(self, length: int) -> int:
        for number, old in enumerate(self._caches):
            if (room := old.steps.shape[2]) < length:
                room = max(_FIRST_ROOM, _GROWTH * room, 2 << length.bit_length())
                new = _Cache.of(self.config, min(room, self.max_context))
                new.write(0, [part[:, :, : len(self._seen)] for part in old])
                Tensor.realize(*new)
                self._caches[number] = new
        return int(self._caches[0].steps.shape[2])

    def logits(self, tokens: Sequence[int], chunk_size: int = 512) -> Tensor:
        """Those of the token that follows. At most `chunk_size` tokens are taken in one pass."""
        tokens, seen, network = list(tokens), self._seen, self._network
        if not 0 < len(tokens) <= self.max_context:
            raise ValueError(
                f"the prompt has {len(tokens)} tokens, and the context is 1 to {self.max_context}"
            )
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
        del seen[len(tokens) - 1 :]
        if seen != tokens[: len(seen)]:
            del seen[next(i for i, token in enumerate(seen) if token != tokens[i]) :]
        for token in tokens[len(seen) :]:
            if not 0 <= operator.index(token) < self.vocabulary:
                raise ValueError(f"the model has {self.vocabulary} tokens, and no token {token}")
        room = self._make_room(len(tokens))
        while (first := len(seen)) < len(tokens):
            end = len(tokens)
            # Many tokens at once are rounded coarsely, which hurts most in the last, and in the
            # first, which all others attend to. So those go alone.
            if self._is_quantized and end - first > FEW_TOKENS:
                end = end - 1 if first else 1
            chunk = tokens[first : min(first + chunk_size, end)]
            start = Variable("start", 0, room - 1).bind(first) if len(chunk) == 1 else first
            x, turns = network.embed(self.embedding, Tensor(chunk, dtype=dtypes.int32), start)
            for block, cache in zip(self.blocks, self._caches, strict=True):
                # Of a run of tokens before the end, the last block keeps only keys and values.
                is_read = block is not self.blocks[-1] or len(chunk) in (1, len(tokens) - first)
                x = network.layer(block, x, turns, cache, start, is_read)
            seen += chunk
        logits: Tensor = network.logits(self.output, self.output_norm, x)
        return logits

    def generate(
        self, tokens: Sequence[int], chunk_size: int = 512, temperature: float = 0.0
    ) -> Iterator[int]:
        """Yields tokens until the context is full: the likeliest, or with a temperature, draws."""
        if not 0 <= temperature < math.inf:
            raise ValueError(f"the temperature cannot be {temperature}")
        tokens = list(tokens)
        while True:
            logits = self.logits(tokens, chunk_size)
            if len(tokens) == self.max_context:
                return
            if temperature > 1e-30:  # below which float32 could not divide by it
                chosen = ((logits - logits.max()) / temperature).softmax().multinomial()
            else:
                chosen = logits.argmax()
            tokens.append(int(chosen.item()))
            yield tokens[-1]
