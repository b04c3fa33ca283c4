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
from uopc.llm.linear import Layer, layer_of
from uopc.nn._bytes import Source

FIRST_ROOM, GROWTH = 2048, 4  # of the cache, in positions


class Block(NamedTuple):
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
    def of(cls, weights: dict[str, Weight], prefix: str) -> Block:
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


def normalized(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    if weight is None:
        return x
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt().contiguous() * weight


def rotated(x: Tensor, turns: Tensor, by_neighbours: bool) -> Tensor:
    pairs = (
        x.unflatten(-1, (-1, 2)).flip(-1) if by_neighbours else x.unflatten(-1, (2, -1)).flip(-2)
    )
    return x * turns[0] + pairs.flatten(-2) * turns[1]


def attended(q: Tensor, cache: Tensor, start: int | UOp) -> Tensor:
    """Each of the queries, (tokens, heads, features), sees the cache up to its own position."""
    count = q.shape[0]
    keys, values = cache[:, :, None, : start + count].float()
    q = (q / math.sqrt(q.shape[-1])).transpose(0, 1).unflatten(0, (len(keys), -1)).contiguous()
    scores = q @ keys.transpose(-1, -2)
    if count > 1:
        is_seen = Tensor.ones(scores.shape[-2:], dtype=dtypes.bool, device=q.device).tril(start)
        scores = is_seen.where(scores, -math.inf)
    return (scores.softmax() @ values).permute(2, 0, 1, 3).reshape(count, -1).contiguous()


class Network:
    """The three parts of a forward pass, each replayed on its own."""

    def __init__(self, config: Config):
        self.config = config
        # The first of each pair turns backward, which gives its partner's sine the minus sign.
        pairs = Tensor([[-each for each in config.frequencies], config.frequencies])
        self.frequencies = (pairs.T if config.rotates_neighbours else pairs).flatten().realize()

    @TinyJit
    def embed(self, table: Weight, tokens: Tensor, start: int | UOp) -> tuple[Tensor, Tensor]:
        positions = Tensor.arange(len(tokens), device=tokens.device) + start
        angles = positions.reshape(-1, 1, 1) * self.frequencies
        return table.rows(tokens).float(), angles.cos().stack(angles.sin())

    @TinyJit
    def layer(
        self, block: Block, x: Tensor, turns: Tensor, cache: Tensor, start: int | UOp
    ) -> Tensor:
        config, count = self.config, x.shape[0]
        h = normalized(x, block.attention_norm, config.norm_eps)
        q, k, v = (f(h).reshape(count, -1, config.head_length) for f in (block.q, block.k, block.v))
        q, k = (
            rotated(normalized(heads, weight, config.norm_eps), turns, config.rotates_neighbours)
            for heads, weight in ((q, block.q_norm), (k, block.k_norm))
        )
        cache[:, :, start : start + count].assign(k.stack(v).transpose(1, 2).cast(cache.dtype))
        x = x + block.out(attended(q, cache, start))
        h = normalized(x, block.feed_norm, config.norm_eps)
        return (x + block.down((block.gate(h).silu() * block.up(h)).contiguous())).realize(cache)

    @TinyJit
    def logits(self, output: Layer, norm: Tensor, x: Tensor) -> Tensor:
        return output(normalized(x[-1:], norm, self.config.norm_eps))[0]


class Transformer:
    """Keeps the keys and values of the tokens that it last saw, and reuses those of a prefix."""

    def __init__(self, source: Checkpoint, max_context: int | None = None):
        self.config, weights = source.config, source.weights
        if max_context is not None and max_context < 1:
            raise ValueError(f"max_context must be at least 1, not {max_context}")
        self.max_context = min(max_context or self.config.context, self.config.context)
        self.embedding, self.blocks = weights["token_embd.weight"], []
        self.output = layer_of(weights.get("output.weight", self.embedding))
        self.output_norm = weights["output_norm.weight"].copied()
        for number in range(self.config.layers):
            source.release()  # quantised layers have made their own copy
            self.blocks.append(Block.of(weights, f"blk.{number}"))
        source.release()
        shape = 2, self.config.kv_heads, 0, self.config.head_length
        self._caches = [Tensor.empty(shape, dtype=dtypes.float16) for _ in self.blocks]
        self._network, self._seen = Network(self.config), list[int]()

    @classmethod
    def from_gguf(
        cls, gguf: Source, max_context: int | None = None, realize: bool = False
    ) -> tuple[Transformer, dict[str, Any]]:
        """The model and its metadata, from a GGUF file or whatever `from_pretrained` takes.

        `realize` copies the weights now, after which the file may be written over.
        """
        source = checkpoint.load(gguf, realize)
        return cls(source, max_context), source.metadata

    @classmethod
    def from_pretrained(cls, folder_or_name: Source, max_context: int | None = None) -> Transformer:
        """The model in a folder, or on Hugging Face as `owner/name` or `owner/name/file.gguf`."""
        return cls(checkpoint.load(folder_or_name), max_context)

    def _make_room(self, length: int) -> int:
        for number, old in enumerate(self._caches):
            if (room := old.shape[2]) < length:
                room = min(max(FIRST_ROOM, GROWTH * room, length), self.max_context)
                new = Tensor.empty(*old.shape[:2], room, old.shape[3], dtype=old.dtype)
                new[:, :, : len(self._seen)].assign(old[:, :, : len(self._seen)])
                self._caches[number] = new.realize()
        return int(self._caches[0].shape[2])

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
        vocabulary = range(self.embedding.shape[0])
        if unknown := [t for t in tokens[len(seen) :] if operator.index(t) not in vocabulary]:
            raise ValueError(f"the model has {len(vocabulary)} tokens, and no token {unknown[0]}")
        room = self._make_room(len(tokens))
        for first in range(len(seen), len(tokens), chunk_size):
            chunk = tokens[first : first + chunk_size]
            start = Variable("start", 0, room - 1).bind(first) if len(chunk) == 1 else first
            x, turns = network.embed(self.embedding, Tensor(chunk, dtype=dtypes.int32), start)
            for block, cache in zip(self.blocks, self._caches, strict=True):
                x = network.layer(block, x, turns, cache, start)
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
            if temperature:
                chosen = ((logits - logits.max()) / temperature).softmax().multinomial()
            else:
                chosen = logits.argmax()
            tokens.append(int(chosen.item()))
            yield tokens[-1]
