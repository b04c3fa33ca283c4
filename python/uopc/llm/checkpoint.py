"""What a transformer is made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from uopc.llm.formats import Weight
from uopc.llm.gguf import read_gguf
from uopc.nn._bytes import Source


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    kv_heads: int
    head_length: int
    context: int
    norm_eps: float
    frequencies: tuple[float, ...]  # of the rotary embedding, in radians for each position
    rotates_neighbours: bool  # and not the two halves of a head


class Checkpoint(NamedTuple):
    config: Config
    weights: dict[str, Weight]  # under GGUF's names
    metadata: dict[str, Any]
    release: Callable[[], None]  # lets the pages that have been read leave the process


def from_gguf(source: Source) -> Checkpoint:
    metadata, weights, release = read_gguf(source)
    kind = metadata["general.architecture"]
    own = {key.removeprefix(f"{kind}."): value for key, value in metadata.items()}
    heads = own["attention.head_count"]
    length = own.get("attention.key_length", own["embedding_length"] // heads)
    base = own.get("rope.freq_base", 10000.0)
    config = Config(
        own["block_count"],
        heads,
        own.get("attention.head_count_kv", heads),
        length,
        own["context_length"],
        own["attention.layer_norm_rms_epsilon"],
        tuple(base ** (-i / length) for i in range(0, length, 2)),
        kind == "llama",
    )
    return Checkpoint(config, weights, metadata, release)
