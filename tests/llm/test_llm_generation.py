"""generate(), and the cache of keys and values behind it."""

from itertools import islice

import numpy as np
import pytest
from language_models import as_gguf, numpy_logits, random_model, write_gguf
from numpy.testing import assert_allclose

from uopc import Tensor
from uopc.llm import model as module
from uopc.llm.model import Transformer

TOKENS = np.random.default_rng(3).integers(0, 96, 60).tolist()


@pytest.fixture
def load(tmp_path):
    def loaded(form="F32", context=None):
        config, weights = random_model()
        path = write_gguf(tmp_path / f"{form}.gguf", *as_gguf(config, weights, form), "llama")
        loaded.expected = lambda tokens: numpy_logits(config, weights, tokens)
        return Transformer.from_gguf(path, context)[0]

    return loaded


def assert_near(logits, expected, share=1e-3):
    assert_allclose(logits.numpy(), expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("chunk_size", [1, 7, 512])
def test_whatever_was_seen_before(load, chunk_size, monkeypatch, device):
    monkeypatch.setattr(module, "_FIRST_ROOM", 4)
    model = load()
    for tokens in TOKENS[:3], TOKENS[:4], TOKENS[:20], TOKENS[:9], TOKENS[:5] + TOKENS[9:], [7]:
        assert_near(model.logits(tokens, chunk_size), load.expected(tokens))


def test_a_quantised_prompt_agrees_with_a_token_at_a_time(load):
    assert_near(load("Q4_0").logits(TOKENS), load("Q4_0").logits(TOKENS, 1).numpy(), 0.02)


def test_the_likeliest_tokens_until_the_context_is_full(load):
    prompt, expected = TOKENS[:5], TOKENS[:5]
    generated = list(load(context=12).generate(prompt))
    while len(expected) < 12:
        expected.append(int(load.expected(expected).argmax()))
    assert prompt == TOKENS[:5] and prompt + generated == expected


def test_two_generators_take_turns(load):
    model, prompts = load(), (TOKENS[:4], TOKENS[4:9])
    alone = [list(islice(model.generate(prompt), 6)) for prompt in prompts]
    pairs = islice(zip(*map(model.generate, prompts), strict=True), 6)
    assert list(map(list, zip(*pairs, strict=True))) == alone


def test_a_temperature(load):
    model = load()

    def drawn(seed, temperature):
        Tensor.manual_seed(seed)
        return list(islice(model.generate(TOKENS[:4], temperature=temperature), 12))

    assert drawn(0, 5.0) == drawn(0, 5.0) != drawn(1, 5.0)
    assert drawn(0, 1e-30) == drawn(0, 1e-60) == drawn(0, 0.0)


@pytest.mark.parametrize(
    "tokens, options, message",
    [
        ([], {}, "the prompt has 0 tokens"),
        (TOKENS[:13], {}, "the prompt has 13 tokens, and the context is 1 to 12"),
        ([1, 96], {}, "no token 96"),
        ([-1], {}, "no token -1"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"temperature": np.nan}, "temperature"),
        ([1], {"chunk_size": 0}, "chunk_size"),
    ],
)
def test_a_bad_request_leaves_the_model_usable(load, tokens, options, message):
    model = load(context=12)
    with pytest.raises(ValueError, match=message):
        next(model.generate(tokens, **options))
    assert_near(model.logits(TOKENS[:6]), load.expected(TOKENS[:6]))
