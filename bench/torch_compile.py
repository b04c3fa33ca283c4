"""Unchanged models of transformers and timm under torch.compile, beside eager and Inductor.

Each side has a process of its own, with empty caches. The weights are random. Dropout is off, so
that the sides can be compared. A training step is the loss, its gradients and a step of SGD.
"""

from __future__ import annotations

import sys
from functools import partial
from statistics import geometric_mean
from typing import Any

from report import chosen, command_line, duration, our_folder, print_setting, print_table
from timing import Address, Pace, Run, Workload, measure

TOKENS = 128
SMOLLM = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
WHISPER_TINY = {"d_model": 384, "encoder_attention_heads": 6, "decoder_attention_heads": 6}
# The class of transformers and how its configuration differs from the default, or a name of timm.
MODELS: dict[str, tuple[str, dict[str, Any]] | str] = {
    "BERT": ("BertForMaskedLM", {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}),
    "GPT-2": ("GPT2LMHeadModel", {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "Llama": ("LlamaForCausalLM", SMOLLM | {"tie_word_embeddings": True}),
    "T5": ("T5ForConditionalGeneration", {"dropout_rate": 0.0, "decoder_start_token_id": 0}),
    "Whisper": ("WhisperForConditionalGeneration", WHISPER_TINY),
    "ViT": "vit_small_patch16_224",
    "ResNet-50": "resnet50",
    "MobileNet": "mobilenetv3_large_100",
}


def built(name: str, is_training: bool) -> tuple[Any, dict[str, Any], Any]:
    """The model, its arguments, and the labels if it does not take them."""
    import timm
    import torch
    import transformers

    torch.manual_seed(0)
    if isinstance(recipe := MODELS[name], str):
        batch = 8 if is_training else 1
        model, images = timm.create_model(recipe), torch.rand(batch, 3, 224, 224)
        return model.train(is_training), {"x": images}, torch.randint(1000, (batch,))
    kind = getattr(transformers, recipe[0])
    model = kind(kind.config_class(**recipe[1], use_cache=False)).train(is_training)
    ids = torch.randint(1000, (2 if is_training else 1, TOKENS))
    arguments = {"input_ids": ids}
    if name == "Whisper":
        ids, arguments = ids[:1, :16], {"input_features": torch.rand(1, 80, 3000)}
    if is_training or model.config.is_encoder_decoder:
        arguments["labels" if is_training else "decoder_input_ids"] = ids
    return model, arguments, None


def program(backend: str, name: str, is_training: bool) -> Run:
    import torch

    model, arguments, labels = built(name, is_training)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    compiled = []

    def forward() -> Any:
        if not compiled:  # inside the first result, since it imports the back end
            compiled.append(model if backend == "eager" else torch.compile(model, backend=backend))
        return compiled[0](**arguments)

    @torch.no_grad()
    def infer() -> Any:
        return forward().logits if labels is None else forward()

    def train() -> Any:
        optimizer.zero_grad()
        y = forward()
        loss = y.loss if labels is None else torch.nn.functional.cross_entropy(y, labels)
        loss.backward()
        optimizer.step()
        return loss, next(p.grad for p in model.parameters() if p.grad is not None)

    return train if is_training else infer


SIDES = "uopc", "eager", "inductor", "aot_eager"
WORKLOADS = [
    Workload(
        f"{name}, {'training' if is_training else 'inference'}",
        {side: partial(program, side, name, is_training) for side in SIDES},
        reference="eager",
        how="apart",
        tolerance=2e-2 if is_training else 1e-4,  # a ReLU near 0 may go either way
    )
    for is_training in (False, True)
    for name in MODELS
]

if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    names, rows, ratios = chosen([w.name for w in WORKLOADS], options), [], {}
    print_setting()
    for workload in (w for w in WORKLOADS if w.name in names):
        addresses = {s: Address("torch_compile", workload.name, s, our_folder()) for s in SIDES}
        ours, eager, inductor, plain = measure(
            workload, addresses, Pace(options.rounds, 0.5, least_runs=2)
        ).values()
        ratio = min(eager.seconds, inductor.seconds) / ours.seconds
        ratios.setdefault(workload.name.split()[-1], []).append(ratio)
        steady = (duration(side.seconds) for side in (ours, eager, inductor))
        first = (f"{side.first_seconds:.2f} s" for side in (ours, plain, inductor))
        rows.append([workload.name, *steady, f"{ratio:.2f}", *first])
        print(*rows[-1], file=sys.stderr, flush=True)
    firsts = "first: uopc", "aot_eager", "Inductor"
    print_table(["workload", "uopc", "eager", "Inductor", "ratio", *firsts], rows)
    for mode, found in ratios.items():
        print(f"geometric mean for {mode}: {geometric_mean(found):.2f}")
