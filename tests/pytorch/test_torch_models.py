"""Models of transformers and timm, made small, compile whole."""

import copy

import pytest
from compiled import assert_same, compiled, logged, torch
from optional import package

transformers, timm = package("transformers"), package("timm")

WIDTHS = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 99}
WHISPER = {"d_model": 32, "max_source_positions": 10, "num_mel_bins": 8, "vocab_size": 99}
for part in "encoder", "decoder":
    WHISPER |= {f"{part}_layers": 1, f"{part}_attention_heads": 4, f"{part}_ffn_dim": 40}
LANGUAGE = {
    "BertForMaskedLM": WIDTHS | {"intermediate_size": 40},
    "GPT2LMHeadModel": WIDTHS,
    "LlamaForCausalLM": WIDTHS | {"intermediate_size": 40, "num_key_value_heads": 2},
    "T5ForConditionalGeneration": WIDTHS | {"d_ff": 40, "d_kv": 8, "num_decoder_layers": 1},
    "WhisperForConditionalGeneration": WHISPER,
}
VISION = {
    "vit_tiny_patch16_224": {"depth": 1, "img_size": 64},
    "resnet50": {"layers": (1, 1, 1, 1), "zero_init_last": False},
    "mobilenetv3_small_050": {},
}


def compare(model, loss_of, tolerance):
    twin = copy.deepcopy(model)
    with logged() as lines:
        losses = loss_of(compiled(model)), loss_of(twin)
        for loss in losses:
            loss.backward()
    assert not lines
    assert_same(*losses)
    gradients = (
        torch.cat([p.grad.flatten() for p in m.parameters() if p.grad is not None])
        for m in (model, twin)
    )
    assert_same(*gradients, tolerance)
    assert_same(list(model.buffers()), list(twin.buffers()), tolerance)


@pytest.mark.parametrize("name", LANGUAGE)
def test_transformers(name):
    torch.manual_seed(0)
    kind, tokens = getattr(transformers, name), ("bos", "eos", "pad", "decoder_start")
    options = LANGUAGE[name] | {f"{token}_token_id": 0 for token in tokens}
    model, ids = kind(kind.config_class(**options)).eval(), torch.randint(1, 99, (2, 7))
    arguments = {"input_ids": ids, "attention_mask": torch.arange(7) < torch.tensor([[7], [5]])}
    if "Whisper" in name:
        arguments = {"input_features": torch.randn(2, 8, 20)}
    compare(model, lambda m: m(**arguments, labels=ids).loss, 1e-4)


@pytest.mark.parametrize("name", VISION)
def test_timm(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name, **VISION[name]), torch.randn(4, 3, 64, 64)
    labels = torch.randint(1000, (4,))
    compare(model, lambda m: torch.nn.functional.cross_entropy(m(images), labels), 1e-2)
