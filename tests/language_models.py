"""Small random language models, their files, and what NumPy makes of them."""

import json

import gguf
import numpy as np
import safetensors.numpy
from gguf import GGMLQuantizationType as Type

# Where each format has its float16 scales, and a size for them that gives values near 0.05.
K_SCALES = {
    "Q4_K": ((0, 2e-4), (2, 1.5e-3)),
    "Q5_K": ((0, 1e-4), (2, 1.5e-3)),
    "Q6_K": ((208, 4e-5),),
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def write_gguf(path, metadata=(), tensors=(), architecture="llama", **options):
    """A tensor is an array, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in dict(metadata).items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif isinstance(value, tuple):
            writer.add_key_value(key, *value)
        else:
            is_count = type(value) is int and value >= 0
            kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, tensor in dict(tensors).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_model(kind="llama", width=64, vocabulary=96, **settings):
    """The config.json and the weights, as Hugging Face names them."""
    config = {
        "model_type": kind,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": width // (2 if kind == "qwen3" else 4),
        "max_position_embeddings": 128,
        "rms_norm_eps": 0.002,
        "rope_theta": 500.0,
        "tie_word_embeddings": False,
        **settings,
    }
    length, random = config["head_dim"], np.random.default_rng(0)
    shapes = {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = vocabulary, width
    linears = {
        "self_attn.q_proj": (4 * length, width),
        "self_attn.k_proj": (2 * length, width),
        "self_attn.v_proj": (2 * length, width),
        "self_attn.o_proj": (width, 4 * length),
        "mlp.gate_proj": (2 * width, width),
        "mlp.up_proj": (2 * width, width),
        "mlp.down_proj": (width, 2 * width),
    }
    norms = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    if kind == "qwen3":
        norms |= {"self_attn.q_norm": (length,), "self_attn.k_norm": (length,)}
    biased = 3 if kind == "qwen2" else 7 if config.get("mlp_bias") else 0
    for layer in "model.layers.0", "model.layers.1":
        shapes |= {f"{layer}.{name}.weight": shape for name, shape in (linears | norms).items()}
        shapes |= {f"{layer}.{name}.bias": linears[name][:1] for name in list(linears)[:biased]}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name, value in weights.items():
        value *= value.shape[1] ** -0.5 if value.ndim == 2 else 0.3
        value += "norm" in name
    return config, weights


def save_folder(folder, config, weights):
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def frequencies(config):
    """Without scaling, and with it."""
    plain = config["rope_theta"] ** -np.arange(0, 1, 2 / config["head_dim"])
    scaling = config.get("rope_scaling", {"factor": 1})
    slow = plain / scaling["factor"]
    if scaling != LLAMA3:
        return plain, slow
    share = np.interp(32 * plain / (2 * np.pi), (1, 4), (0, 1))
    return plain, share * plain + (1 - share) * slow


def _encoded(value, form):
    if form not in K_SCALES:
        return gguf.quants.quantize(value, Type[form])
    # The package cannot quantise to these, so their blocks are random.
    size = gguf.GGML_QUANT_SIZES[Type[form]][1]
    random = np.random.default_rng(value.view(np.uint32)[0, 0])
    blocks = random.integers(0, 256, (value.size // 256, size), np.uint8)
    for start, scale in K_SCALES[form]:
        blocks[:, start : start + 2] = np.float16([scale]).view(np.uint8)
    return blocks.reshape(len(value), -1)


def as_gguf(config, weights, form="F32"):
    """The metadata and the tensors. `weights` get the values that those stand for."""
    kind, length = config["model_type"], config["head_dim"]
    metadata = {
        "block_count": 2,
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": length,
        "attention.value_length": length,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": config["rope_theta"],
    }
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], 2)
    tensors = {}
    if config.get("rope_scaling") == LLAMA3:
        tensors["rope_freqs.weight"] = np.float32(np.divide(*frequencies(config)))
    elif scaling := config.get("rope_scaling"):
        metadata |= {"rope.scaling.type": "linear", "rope.scaling.factor": scaling["factor"]}
    for name, value in weights.items():
        own = form if value.ndim == 2 else "F32"
        data = _encoded(value, own)
        weights[name] = gguf.quants.dequantize(data, Type[own])
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data[np.arange(len(data)).reshape(-1, 2, length // 2).mT.ravel()]
        tensors[names.get_name(name, (".weight", ".bias"))] = data, Type[own]
    return {f"{kind}.{key}": value for key, value in metadata.items()}, tensors


def numpy_logits(config, weights, tokens):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        size = np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / size * weights[f"{name}.weight"]

    def rotated(x):
        first, second = np.split(x, 2, -1)
        turns = np.exp(1j * np.outer(range(len(tokens)), frequencies(config)[1]))
        turned = (first + 1j * second) * turns
        return np.concatenate([turned.real, turned.imag], -1)

    x, length = np.float64(weights["model.embed_tokens.weight"][tokens]), config["head_dim"]
    for layer in "model.layers.0", "model.layers.1":
        h, own = norm(f"{layer}.input_layernorm", x), f"{layer}.self_attn"
        q, k, v = (
            linear(f"{own}.{n}_proj", h).reshape(len(x), -1, length).swapaxes(0, 1) for n in "qkv"
        )
        if config["model_type"] == "qwen3":
            q, k = norm(f"{own}.q_norm", q), norm(f"{own}.k_norm", k)
        shares = np.tril(np.exp(rotated(q) @ rotated(k).repeat(2, 0).mT / length**0.5))
        mixed = shares / shares.sum(2, keepdims=True) @ v.repeat(2, 0)
        x = x + linear(f"{own}.o_proj", mixed.swapaxes(0, 1).reshape(len(x), -1))
        h = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = linear(f"{layer}.mlp.gate_proj", h), linear(f"{layer}.mlp.up_proj", h)
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear(
        "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head", norm("model.norm", x)
    )[-1]
