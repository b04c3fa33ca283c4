"""The example models: small with random weights, and with --pretrained the real ones too."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from optional import package

import uopc
from uopc import GlobalCounters, Tensor, _core
from uopc.llm.checkpoint import locate
from uopc.llm.model import Transformer
from uopc.llm.tokenizer import Tokenizer
from uopc.nn.state import get_state_dict, load_state_dict

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
digits, gpt2, resnet = (
    SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    for name in ("digits", "gpt2", "resnet")
)
PROMPT = [3, 1, 4, 1, 5]


def randomized(model, spread):
    random = np.random.default_rng(0)
    weights = {
        name: spread * random.standard_normal(tensor.shape, np.float32)
        for name, tensor in get_state_dict(model).items()
        if tensor.is_floating_point()
    }
    for name, value in weights.items():
        if value.ndim == 1 and name.endswith(("weight", "running_var")):
            weights[name] = 1 + abs(value)
    load_state_dict(model, weights, strict=False, verbose=False)
    return weights


def small_gpt2():
    model = gpt2.GPT2(layers=2, width=16, heads=2, vocabulary=50, context=16)
    return model, randomized(model, 0.5)


def gpt2_logits(weights, tokens):
    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = np.float64(weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)])
    for h in "h.0", "h.1":
        qkv = linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x))
        q, k, v = qkv.reshape(len(x), 3, 2, 8).transpose(1, 2, 0, 3)
        shares = np.tril(np.exp(q @ k.mT / 8**0.5))
        mixed = shares / shares.sum(2, keepdims=True) @ v
        x = x + linear(f"{h}.attn.c_proj", mixed.swapaxes(0, 1).reshape(x.shape))
        y = linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        y = y * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))) / 2
        x = x + linear(f"{h}.mlp.c_proj", y)
    return norm("ln_f", x)[-1] @ weights["wte.weight"].T


def test_gpt2_with_its_cache_gives_what_numpy_gives_without(device):
    (model, weights), tokens = small_gpt2(), list(PROMPT)
    logits = model(Tensor(tokens), model.new_caches(16)).numpy()
    assert_allclose(logits, gpt2_logits(weights, tokens), atol=1e-3)
    for token in model.generate(PROMPT, 11):
        assert token == gpt2_logits(weights, tokens).argmax()
        tokens.append(token)
    assert len(tokens) == 16 and len(set(tokens[5:])) > 2


def test_gpt2_compiles_nothing_as_the_text_grows():
    tokens = small_gpt2()[0].generate(PROMPT, 11, temperature=2.0)
    first = [next(tokens) for _ in range(3)]
    with uopc.profile() as profile:
        assert len({*first, *tokens}) > 3
    assert profile.kernels and not any(row.compile_seconds for row in profile.kernels)


def greedy(model, prompt, count):
    torch, tokens = package("torch"), list(prompt)
    with torch.no_grad():
        for _ in range(count):
            tokens.append(model.eval()(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return tokens[len(prompt) :]


def test_a_small_gpt2_gives_the_tokens_of_transformers():
    torch, transformers = package("torch"), package("transformers")
    model, weights = small_gpt2()
    sizes = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=2, n_head=2)
    theirs = transformers.GPT2LMHeadModel(sizes)
    theirs.transformer.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
    assert list(model.generate(PROMPT, 11)) == greedy(theirs, PROMPT, 11)


@pytest.mark.pretrained
def test_gpt2_gives_the_tokens_of_transformers():
    theirs = package("transformers").GPT2LMHeadModel.from_pretrained(gpt2.REPOSITORY)
    model, words = gpt2.pretrained(), gpt2.tokenizer()
    for text in "The meaning of life is", "A", "In 1905, Einstein wrote four papers. " * 9:
        prompt = list(words.encode(text).ids)
        assert list(model.generate(prompt, 40)) == greedy(theirs, prompt, 40)


def resnet_logits(weights, x, convolve, pool):
    """For arrays of either library."""

    def layer(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        scale, shift, mean, variance = (
            weights[f"{norm}.{part}"][:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        x = convolve(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return (x - mean) / (variance + 1e-5) ** 0.5 * scale + shift

    x = pool(layer(x, "conv1", "bn1", 2).clip(0), 3, stride=2, padding=1)
    for b in [f"layer{stage}.{block}" for stage in "1234" for block in "01"]:
        stride = 2 if f"{b}.downsample.0.weight" in weights else 1
        y = layer(layer(x, f"{b}.conv1", f"{b}.bn1", stride).clip(0), f"{b}.conv2", f"{b}.bn2", 1)
        x = y + (x if stride == 1 else layer(x, f"{b}.downsample.0", f"{b}.downsample.1", 2))
        x = x.clip(0)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def windows(x, size, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def in_numpy(weights, images):
    return resnet_logits(
        weights,
        np.float64(images),
        lambda x, k, **steps: np.einsum("ncyxhw,ochw->noyx", windows(x, k.shape[-1], **steps), k),
        lambda x, size, **steps: windows(x, size, **steps).max((4, 5)),
    )


def in_pytorch(weights, images):
    torch = package("torch")
    weights, ops = {name: torch.tensor(w) for name, w in weights.items()}, torch.nn.functional
    return resnet_logits(weights, torch.tensor(images), ops.conv2d, ops.max_pool2d).numpy()


@pytest.mark.parametrize("reference", [in_numpy, in_pytorch])
def test_a_small_resnet_gives_the_same_logits(reference, device):
    model = resnet.ResNet18(width=2, classes=5)
    weights = randomized(model, 0.2)
    images = np.random.default_rng(1).standard_normal((2, 3, 35, 40), np.float32)
    expected = reference(weights, images)
    assert abs(expected[0] - expected[1]).max() > 0.01
    assert_allclose(model(Tensor(images)).numpy(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.pretrained
def test_resnet_gives_pytorchs_logits():
    download = package("huggingface_hub").hf_hub_download
    weights = package("safetensors.numpy").load_file(
        download(resnet.REPOSITORY, "model.safetensors")
    )
    images = np.stack([resnet.prepared(path) for path in resnet.sample_pictures()])
    assert (
        abs(resnet.pretrained()(Tensor(images)).numpy() - in_pytorch(weights, images)).max() < 1e-3
    )


@pytest.mark.pretrained
def test_smollm2_replies_as_it_does_in_transformers():
    name, messages = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        [{"role": "user", "content": "What is the capital of France?"}],
    )
    model, metadata = Transformer.from_gguf(name)
    tokenizer = Tokenizer.load(locate(name), metadata)
    prompt = tokenizer.chat(messages)
    torch, library = package("torch"), package("transformers")
    theirs = library.AutoTokenizer.from_pretrained(name).apply_chat_template(
        messages, add_generation_prompt=True
    )
    assert prompt == theirs["input_ids"]
    reference = library.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = reference.generate(**theirs.convert_to_tensors("pt", True), max_new_tokens=20)
    reply = expected[0, len(prompt) :].tolist()
    assert list(itertools.islice(model.generate(prompt), len(reply))) == reply
    assert "Paris" in "".join(tokenizer.stream(reply))


def test_digits_are_learned_with_flat_memory():
    package("sklearn")
    Tensor.manual_seed(0)
    model, (training, held_out) = digits.Net(), digits.load()
    used = [
        (GlobalCounters.mem_used, _core.live_nodes()) for _ in digits.train(model, *training, 300)
    ]
    assert digits.accuracy(model, *held_out) >= 0.97
    assert all(max(column[5:]) <= column[4] for column in zip(*used, strict=True))
