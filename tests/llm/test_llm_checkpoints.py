"""Small random models from folders and GGUF files, against NumPy and transformers."""

import json
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from language_models import LLAMA3, as_gguf, numpy_logits, random_model, save_folder, write_gguf
from optional import package

from uopc.llm.checkpoint import load, locate
from uopc.llm.model import Transformer

TOKENS = np.random.default_rng(1).integers(0, 96, 40).tolist()
MODELS = {
    "llama": {},
    "llama3": {"rope_scaling": LLAMA3, "tie_word_embeddings": True},
    "biased": {
        "rope_scaling": {"type": "linear", "factor": 4.0},
        "attention_bias": True,
        "mlp_bias": True,
    },
    "qwen2": {"kind": "qwen2", "sliding_window": 8, "use_sliding_window": False},
    "qwen3": {"kind": "qwen3", "tie_word_embeddings": True},
}
FILES = [(name, "F32") for name in MODELS] + [
    ("llama", "F16"),
    ("qwen2", "BF16"),
    ("llama3", "Q8_0"),
    ("biased", "Q4_0"),
    ("llama", "Q4_K"),
    ("qwen2", "Q5_K"),
    ("qwen3", "Q6_K"),
]
# The cache has 16 bits, and quantised layers round a prompt's inputs to 8.
PLAIN, QUANTISED = 0.002, 0.02


def distance(logits, expected):
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


def in_transformers(folder):
    torch, library = package("torch"), package("transformers")
    model = library.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, model(torch.tensor([TOKENS])).logits[0, -1].detach().numpy()


def gguf_model(folder, name, form):
    config, weights = random_model(width=256 if "K" in form else 64, **MODELS[name])
    path = write_gguf(folder / "m.gguf", *as_gguf(config, weights, form), config["model_type"])
    return path, config, weights


@pytest.mark.parametrize("name", MODELS)
def test_a_folder_against_numpy(name, tmp_path):
    config, weights = random_model(**MODELS[name])
    model = Transformer.from_pretrained(save_folder(tmp_path, config, weights))
    for count in 39, 40:  # a prompt, and then a step
        expected = numpy_logits(config, weights, TOKENS[:count])
        assert distance(model.logits(TOKENS[:count]).numpy(), expected) < PLAIN


@pytest.mark.parametrize("name, form", FILES)
def test_a_file_against_numpy(name, form, tmp_path):
    path, config, weights = gguf_model(tmp_path, name, form)
    model, metadata = Transformer.from_gguf(path)
    assert metadata["general.architecture"] == config["model_type"]
    logits, limit = model.logits(TOKENS).numpy(), QUANTISED if "Q" in form else PLAIN
    assert distance(logits, numpy_logits(config, weights, TOKENS)) < limit
    for mistake in {"rope_theta": 10000.0}, {"rms_norm_eps": 1e-5}:
        assert distance(logits, numpy_logits(config | mistake, weights, TOKENS)) > 1.5 * limit


@pytest.mark.parametrize("name, form", FILES)
def test_a_file_against_transformers(name, form, tmp_path):
    path, config, weights = gguf_model(tmp_path, name, form)
    expected = in_transformers(save_folder(tmp_path, config, weights))[1]
    logits = Transformer.from_gguf(path)[0].logits(TOKENS).numpy()
    assert distance(logits, expected) < (QUANTISED if "Q" in form else PLAIN)


@pytest.mark.parametrize("name", [*MODELS, "mistral"])
def test_what_transformers_saves_in_shards_of_bfloat16(name, tmp_path):
    config, weights = random_model(**MODELS.get(name, {"kind": name}))
    weights = {name: value.astype(ml_dtypes.bfloat16) for name, value in weights.items()}
    theirs, expected = in_transformers(save_folder(tmp_path, config, weights))
    theirs.bfloat16().save_pretrained(tmp_path / "saved", max_shard_size="40KB")
    assert len(list(tmp_path.glob("saved/*.safetensors"))) > 2
    model, metadata = Transformer.from_gguf(str(tmp_path / "saved"))
    assert metadata["model_type"] == config["model_type"]
    assert distance(model.logits(TOKENS).numpy(), expected) < PLAIN


def test_both_spellings_of_the_rope_settings_agree(tmp_path):
    config, weights = random_model(rope_scaling=LLAMA3)
    old = load(save_folder(tmp_path, config, weights)).config
    config["rope_parameters"] = config.pop("rope_scaling") | {
        "rope_theta": config.pop("rope_theta")
    }
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert load(save_folder(tmp_path, config, weights)).config == old


def test_a_sliding_window_limits_the_context(tmp_path):
    for settings in {"kind": "mistral"}, {"kind": "qwen2", "use_sliding_window": True}:
        folder = save_folder(tmp_path, *random_model(sliding_window=16, **settings))
        assert Transformer.from_pretrained(folder).max_context == 16
    metadata, tensors = as_gguf(*random_model())
    path = write_gguf(
        tmp_path / "m.gguf", metadata | {"llama.attention.sliding_window": 16}, tensors
    )
    assert Transformer.from_gguf(path)[0].max_context == 16


def test_realized_weights_outlast_their_file(tmp_path):
    config, weights = random_model(width=256)
    path = write_gguf(tmp_path / "m.gguf", *as_gguf(config, weights))
    model, size = Transformer.from_gguf(path, realize=True)[0], path.stat().st_size
    assert size > 1 << 22  # a smaller one is copied anyway
    path.write_bytes(bytes(size))
    assert distance(model.logits(TOKENS).numpy(), numpy_logits(config, weights, TOKENS)) < PLAIN


def changed(entries, changes):
    return {key: value for key, value in (entries | changes).items() if value is not None}


@pytest.mark.parametrize(
    "settings, tensors, cause",
    [
        ({"llama.expert_count": 8}, {}, "expert_count = 8 is not supported"),
        ({"llama.rope.scaling.type": "yarn"}, {}, "'yarn' is not supported"),
        ({"llama.rope.scaling.attn_factor": 1.5}, {}, "attn_factor = 1.5"),
        ({"llama.rope.dimension_count": 8}, {}, "dimension_count = 8 is not supported, only 16"),
        ({"llama.attention.causal": False}, {}, "causal = False"),
        ({"llama.block_count": None}, {}, "lack block_count"),
        ({"llama.block_count": 2**32 - 1}, {}, "lacks the tensor blk.2.attn_q.weight"),
        ({"llama.block_count": 1}, {}, "has the tensor blk.1."),
        ({"llama.attention.head_count": 0}, {}, "head_count must be a positive int, not 0"),
        ({"llama.attention.head_count_kv": [2, 1]}, {}, r"not \[2, 1\]"),
        ({"llama.attention.head_count_kv": 3}, {}, "equal groups"),
        ({"llama.attention.key_length": 2**30}, {}, "attn_q.weight has the shape"),
        ({"llama.rope.freq_base": float("nan")}, {}, "freq_base must be a positive float"),
        ({}, {"token_embd.weight": None}, "lacks the tensor token_embd.weight"),
        (
            {},
            {"blk.1.ffn_up.weight": np.ones((3, 64))},
            r"\(3, 64\), and the settings say \(128, 64",
        ),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(16)}, "attn_q_norm.weight, which llama lacks"),
        ({}, {"output_norm.weight": np.ones(64, np.int8)}, "output_norm.weight is dtypes"),
        ({}, {"rope_freqs.weight": np.zeros(8)}, "8 positive numbers"),
    ],
)
def test_a_file_that_would_run_wrongly_is_refused(settings, tensors, cause, tmp_path):
    parts = map(changed, as_gguf(*random_model()), (settings, tensors))
    with pytest.raises(ValueError, match=cause):
        load(write_gguf(tmp_path / "m.gguf", *parts))


def test_an_unknown_architecture_is_named(tmp_path):
    with pytest.raises(ValueError, match="'mamba' is not supported, only 'llama', 'qwen2'"):
        load(write_gguf(tmp_path / "m.gguf", architecture="mamba"))


@pytest.mark.parametrize(
    "settings, tensors, cause",
    [
        ({"model_type": "qwen3_moe"}, {}, "'qwen3_moe' is not supported"),
        ({"model_type": "qwen2"}, {}, "lacks the tensor blk.0.attn_q.bias"),
        ({"model_type": "qwen3"}, {}, "lacks the tensor blk.0.attn_q_norm.weight"),
        ({"hidden_act": "gelu"}, {}, "'gelu' is not supported"),
        ({"quantization_config": {"quant_method": "awq"}}, {}, "awq"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, {}, "'yarn' is not supported"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, {}, "'dynamic' is not supported"),
        ({"rope_parameters": {"full_attention": {}}}, {}, "full_attention"),
        ({"partial_rotary_factor": 0.5}, {}, "partial_rotary_factor = 0.5"),
        ({"hidden_size": "64"}, {}, "hidden_size must be a positive int"),
        ({}, {"lm_head.weight": None}, "tie_word_embeddings is not set"),
        ({}, {"score.weight": np.ones(1)}, "has the tensor score.weight"),
        ({}, {"model.norm.weight": np.ones(())}, r"model.norm.weight has the shape \(\)"),
    ],
)
def test_a_folder_that_would_run_wrongly_is_refused(settings, tensors, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(save_folder(tmp_path, *map(changed, random_model(), (settings, tensors))))


def test_what_a_folder_lacks_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no config.json, and 0 GGUF files"):
        load(tmp_path)
    write_gguf(tmp_path / "m.gguf", *as_gguf(*random_model()), split_max_tensors=12)
    assert locate(tmp_path).name == "m-00001-of-00002.gguf"
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match="config.json as JSON"):
        load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(random_model()[0]))
    with pytest.raises(FileNotFoundError, match="neither model.safetensors"):
        load(tmp_path)


def test_a_name_fetches_only_what_is_needed(tmp_path, monkeypatch):
    asked = []

    def download(repository, allow_patterns):
        asked.append((repository, sorted(p.name for a in allow_patterns for p in tmp_path.glob(a))))
        return tmp_path

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=download))
    config, weights = random_model()
    write_gguf(tmp_path / "m.gguf", *as_gguf(config, weights), split_max_tensors=12)
    splits = sorted(path.name for path in tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="name a file, as a/b/FILE.gguf"):
        load("a/b")
    for name in "models/typo.gguf", "./a/b", "typo", tmp_path / "typo":
        with pytest.raises(FileNotFoundError, match="there is no file or folder"):
            load(name)
    assert load(f"a/b/{splits[0]}").config.rotates_neighbours
    save_folder(tmp_path, config | {"model_type": "t5"}, weights)
    with pytest.raises(ValueError, match="'t5' is not supported"):
        load("a/b")
    save_folder(tmp_path, config, weights)
    assert Transformer.from_pretrained("a/b", 50).max_context == 50
    files = [], splits, ["config.json"], ["config.json"], ["model.safetensors"]
    assert asked == [("a/b", names) for names in files]
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"uopc\[llm\]"):
        load("a/b")
