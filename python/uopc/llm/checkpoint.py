"""What a transformer is made from. A setting that it would not follow is refused by name."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from uopc.llm._hub import located, read_json
from uopc.llm.formats import Weight
from uopc.llm.gguf import read_gguf
from uopc.nn._bytes import Source
from uopc.nn._safetensors import safe_load
from uopc.tensor import Tensor

__all__ = ["Checkpoint", "Config", "load", "locate"]

_ARCHITECTURES = "llama", "qwen2", "qwen3"
_GGUF_NAMES = {
    "embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_output",
    "q_norm": "attn_q_norm", "k_norm": "attn_k_norm",
    "gate_proj": "ffn_gate", "up_proj": "ffn_up", "down_proj": "ffn_down",
}  # fmt: skip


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
    metadata: dict[str, Any]  # of the GGUF file, or config.json
    release: Callable[[], None]  # lets the pages that have been read leave the process


class _Settings(dict[str, Any]):
    def positive(self, key: str, default: Any = None, kind: type = int) -> Any:
        if (value := default if self.get(key) is None else self[key]) is None:
            raise ValueError(f"the model's settings lack {key}")
        if type(value) not in (int, kind) or not 0 < value < 2**63:
            raise ValueError(f"{key} must be a positive {kind.__name__}, not {value!r:.100}")
        return value

    def allow(self, key: str, *values: Any) -> Any:
        if (value := self.get(key)) not in values:
            known = ", ".join(repr(value) for value in values if value is not None)
            only = f", only {known}" if known else ""
            raise ValueError(f"{key} = {value!r:.100} is not supported{only}")
        return value


class _Sizes(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_length: int

    def shapes(self, kind: str, vocabulary: int) -> Iterator[tuple[str, tuple[int, ...], bool]]:
        """Each tensor's name and shape, and whether it must be there."""
        layers, width, hidden, heads, kv_heads, length = self
        linears = {"attn_q": (heads * length, width), "attn_output": (width, heads * length)}
        linears |= dict.fromkeys(("attn_k", "attn_v"), (kv_heads * length, width))
        linears |= {
            "ffn_gate": (hidden, width),
            "ffn_up": (hidden, width),
            "ffn_down": (width, hidden),
        }
        norms = {"attn_norm": (width,), "ffn_norm": (width,)}
        if kind == "qwen3":
            norms |= {"attn_q_norm": (length,), "attn_k_norm": (length,)}
        yield "token_embd.weight", (vocabulary, width), True
        yield "output.weight", (vocabulary, width), False
        yield "output_norm.weight", (width,), True
        for number in range(layers):
            for name, shape in (linears | norms).items():
                yield f"blk.{number}.{name}.weight", shape, True
            for name, shape in linears.items():
                is_needed = kind == "qwen2" and name in ("attn_q", "attn_k", "attn_v")
                yield f"blk.{number}.{name}.bias", shape[:1], is_needed

    def check(self, kind: str, weights: dict[str, Weight], spelt: dict[str, str]) -> None:
        if self.heads % self.kv_heads or self.head_length % 2:
            raise ValueError(f"heads must have an even length and equal groups, unlike {self}")
        embedding, left = weights.get("token_embd.weight"), dict(weights)
        vocabulary = len(embedding.data) if embedding and embedding.data.ndim else 0
        for name, shape, is_needed in self.shapes(kind, max(vocabulary, 1)):
            weight, name = left.pop(name, None), spelt.get(name, name)
            if weight is None:
                if is_needed:
                    raise ValueError(f"the model lacks the tensor {name}")
            elif (actual := weight.shape if weight.data.ndim else ()) != shape:
                raise ValueError(f"{name} has the shape {actual}, and the settings say {shape}")
            elif not weight.format and not weight.data.is_floating_point():
                raise ValueError(f"{name} is {weight.data.dtype}, which is not supported")
        for name in left:
            raise ValueError(
                f"the model has the tensor {spelt.get(name, name)}, which {kind} lacks"
            )

    def config(
        self, context: int, eps: float, frequencies: list[float], neighbours: bool
    ) -> Config:
        heads = self.heads, self.kv_heads, self.head_length
        return Config(self.layers, *heads, context, eps, tuple(frequencies), neighbours)


def _frequencies(base: float, length: int, slowing: float) -> list[float]:
    return [base ** (-i / length) / slowing for i in range(0, length, 2)]


def _from_gguf(source: Source) -> Checkpoint:
    metadata, weights, release = read_gguf(source)
    kind = _Settings(metadata).allow("general.architecture", *_ARCHITECTURES)
    own = _Settings({key.removeprefix(f"{kind}."): value for key, value in metadata.items()})
    for key in "expert_count", "attention.scale", "attention.max_alibi_bias", "attention.clamp_kqv":
        own.allow(key, None, 0)
    for key in "attention.causal", "rope.scaling.attn_factor":
        own.allow(key, None, 1)
    width, heads = own.positive("embedding_length"), own.positive("attention.head_count")
    length = own.positive("attention.key_length", width // heads)
    own.allow("rope.dimension_count", None, length)
    layers, hidden = own.positive("block_count"), own.positive("feed_forward_length")
    sizes = _Sizes(
        layers, width, hidden, heads, own.positive("attention.head_count_kv", heads), length
    )
    is_scaled = own.allow("rope.scaling.type", None, "none", "linear") != "none"
    factors = weights.pop("rope_freqs.weight", None)
    sizes.check(kind, weights, {})
    key = "rope.scaling.factor" if "rope.scaling.factor" in own else "rope.scale_linear"
    slowing = own.positive(key, kind=float) if is_scaled and own.get(key) else 1
    frequencies = _frequencies(own.positive("rope.freq_base", 10000, float), length, slowing)
    if factors:
        divisors = factors.values().float().numpy()
        if divisors.shape != (length // 2,) or not (divisors > 0).all():
            raise ValueError(f"rope_freqs.weight must be {length // 2} positive numbers")
        frequencies = (frequencies / divisors).tolist()
    context = own.positive("context_length")
    if own.get("attention.sliding_window"):  # which changes nothing until it is full
        context = min(context, own.positive("attention.sliding_window"))
    eps = own.positive("attention.layer_norm_rms_epsilon", kind=float)
    config = sizes.config(context, eps, frequencies, kind == "llama")
    return Checkpoint(config, weights, metadata, release)


def _settings(path: Path) -> tuple[_Settings, _Settings]:
    """Those of a config.json, and those of its rotary embedding, which transformers 5 has moved."""
    own = _Settings(read_json(path))
    own.allow("model_type", *_ARCHITECTURES, "mistral")
    own.allow("hidden_act", None, "silu", "swish")
    own.allow("quantization_config", None)
    own.allow("rope_interleaved", None, False)
    scaling = own.get("rope_scaling") or own.get("rope_parameters") or {}
    if not isinstance(scaling, dict) or any(isinstance(v, dict) for v in scaling.values()):
        raise ValueError(f"the rope parameters {scaling!r:.200} are not supported")
    rope = _Settings({**own, "rope_type": scaling.get("type"), **scaling})
    rope.allow("rope_type", None, "default", "linear", "llama3")
    rope.allow("partial_rotary_factor", None, 1)
    return own, rope


def _scaled_frequencies(rope: _Settings, length: int) -> list[float]:
    base = rope.positive("rope_theta", 10000, float)
    factor = 1 if rope["rope_type"] in (None, "default") else rope.positive("factor", kind=float)
    if rope["rope_type"] != "llama3":
        return _frequencies(base, length, factor)
    # Pairs that turn few times in the original context are slowed, and those that turn often not.
    few, many = (rope.positive(f"{end}_freq_factor", kind=float) for end in ("low", "high"))
    turns = rope.positive("original_max_position_embeddings") / math.tau

    def kept(count: float) -> float:
        return 1 if count >= many else 0 if count <= few else float((count - few) / (many - few))

    return [
        f * (k := kept(f * turns)) + f * (1 - k) / factor for f in _frequencies(base, length, 1)
    ]


def _gguf_name(name: str) -> str:
    match = re.fullmatch(
        r"(?:model\.)?(?:layers\.(\d+)\.(?:self_attn\.|mlp\.)?)?(\w+)(\.\w+)", name
    )
    if not match or match[2] not in _GGUF_NAMES:
        return name
    return (f"blk.{match[1]}." if match[1] else "") + _GGUF_NAMES[match[2]] + match[3]


def _from_folder(folder: Path) -> Checkpoint:
    own, rope = _settings(folder / "config.json")
    files = [folder / "model.safetensors", folder / "model.safetensors.index.json"]
    if not (file := next(filter(Path.exists, files), None)):
        raise FileNotFoundError(f"{folder} has neither {files[0].name} nor {files[1].name}")
    tensors, kind = safe_load(file), own["model_type"]
    # Old checkpoints store the frequencies, which follow from the settings.
    spelt = {_gguf_name(name): name for name in tensors if not name.endswith("rotary_emb.inv_freq")}
    if not own.get("tie_word_embeddings") and "output.weight" not in spelt:
        raise ValueError("the model lacks lm_head.weight, and tie_word_embeddings is not set")
    if own.get("tie_word_embeddings") and "output.weight" in spelt:  # either name may be stored
        spelt.setdefault("token_embd.weight", spelt["output.weight"])
    weights = {name: Weight(tensors[stored]) for name, stored in spelt.items()}
    width, heads = own.positive("hidden_size"), own.positive("num_attention_heads")
    length = own.positive("head_dim", 128 if kind == "qwen3" else width // heads)
    layers, hidden = own.positive("num_hidden_layers"), own.positive("intermediate_size")
    sizes = _Sizes(layers, width, hidden, heads, own.positive("num_key_value_heads", heads), length)
    sizes.check(kind, weights, spelt)
    context = own.positive("max_position_embeddings")
    if own.get("sliding_window", True) and (kind == "mistral" or own.get("use_sliding_window")):
        context = min(context, own.positive("sliding_window", 4096))
    eps = own.positive("rms_norm_eps", 1e-6, float)
    config = sizes.config(context, eps, _scaled_frequencies(rope, length), False)
    return Checkpoint(config, weights, dict(own), lambda: None)


def locate(name: str | os.PathLike[str]) -> Path:
    """The GGUF file or the folder that a path or a Hugging Face name means. It may download it."""
    return located(name, _settings)


def load(source: Source, realize: bool = False) -> Checkpoint:
    """From whatever `locate` takes, or a GGUF file's bytes. `realize` copies the weights now."""
    found = source if isinstance(source, Tensor) else locate(source)
    loaded = (
        _from_folder(found) if isinstance(found, Path) and found.is_dir() else _from_gguf(found)
    )
    if realize:
        for name, weight in loaded.weights.items():
            loaded.weights[name] = Weight(weight.data.clone().realize(), weight.format)
            loaded.release()
    return loaded
