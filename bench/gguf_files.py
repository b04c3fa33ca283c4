"""Makes GGUF files of a Llama from Hugging Face, quantised by llama.cpp."""

from __future__ import annotations

import json
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("UOPC_BENCH_MODELS", Path.home() / ".cache" / "uopc-bench"))


def pairs_side_by_side(weight: np.ndarray, heads: int) -> np.ndarray:
    """A GGUF Llama rotates neighbouring features, and transformers the two halves of a head."""
    return weight.reshape(heads, 2, -1, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


def convert(repository: str, path: Path) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  (NumPy's bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(repository, f"{name}.json")).read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([kinds[number in special] for number in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in load_file(hf_hub_download(repository, "model.safetensors")).items():
        weight = weight.astype(np.float16 if weight.ndim == 2 else np.float32)
        if (layer := name.split(".")[-2]) in heads:
            weight = pairs_side_by_side(weight, heads[layer])
        writer.add_tensor(names.get_name(name, (".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, path: Path, kind: str) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{'ALL' if kind == 'F32' else 'MOSTLY'}_{kind}")
    options.allow_requantize = True
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(path), options):
        raise RuntimeError(f"llama.cpp could not quantise {source} to {kind}")


def gguf_file(repository: str, kind: str, source: str = "F16") -> Path:
    """Made on first use, from the file of the kind `source`."""
    steps = kind if source == "F16" else f"{source}-{kind}"
    path = FOLDER / f"{repository.rpartition('/')[2]}-{steps}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F16":
            convert(repository, partial)
        else:
            quantize(gguf_file(repository, source), partial, kind)
        partial.rename(path)
    return path
