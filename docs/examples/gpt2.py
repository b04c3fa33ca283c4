"""Continues a text with GPT-2, keeping the keys and values of the tokens so far.

pip install 'uopc[examples]' && python gpt2.py "The meaning of life is"
"""

import argparse

from uopc import Tensor, TinyJit, Variable, nn

REPOSITORY = "openai-community/gpt2"


class Projection:
    """A linear layer whose weight is (inputs, outputs), as GPT-2's files have it."""

    def __init__(self, inputs: int, outputs: int):
        self.weight, self.bias = Tensor.normal(inputs, outputs, std=0.02), Tensor.zeros(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight, self.bias)


class Block:
    def __init__(self, width: int):
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        self.mlp = {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}

    def __call__(self, x: Tensor, cache: Tensor, start) -> Tensor:
        count, heads = x.shape[0], cache.shape[1]
        qkv = self.attn["c_attn"](self.ln_1(x)).reshape(count, 3, heads, -1).permute(1, 2, 0, 3)
        cache[:, :, start : start + count].assign(qkv[1:])
        seen = cache[:, :, : start + count]
        mixed = qkv[0].scaled_dot_product_attention(seen[0], seen[1], is_causal=count > 1)
        x = x + self.attn["c_proj"](mixed.transpose(0, 1).reshape(x.shape))
        return x + self.mlp["c_proj"](self.mlp["c_fc"](self.ln_2(x)).gelu())


class GPT2:
    def __init__(self, layers=12, width=768, heads=12, vocabulary=50257, context=1024):
        self.heads = heads
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h, self.ln_f = [Block(width) for _ in range(layers)], nn.LayerNorm(width)

    def new_caches(self, length: int) -> list[Tensor]:
        """For each block: (keys or values, head, position, feature)."""
        shape = 2, self.heads, length, self.wte.weight.shape[1] // self.heads
        return [Tensor.empty(shape) for _ in self.h]

    def __call__(self, tokens: Tensor, caches: list[Tensor], start=0) -> Tensor:
        """The logits of the next token, after a whole prompt or after one token at `start`."""
        if tokens.shape[0] > 1 and not (isinstance(start, int) and start == 0):
            raise ValueError("after the prompt, tokens must come one at a time")
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[0]]
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, cache, start)
        return (self.ln_f(x[-1:]) @ self.wte.weight.T)[0]

    def generate(self, prompt: list[int], count: int, temperature: float = 0.0):
        """Yields `count` tokens: the likeliest, or with a temperature, random ones."""
        length, context = len(prompt) + count, self.wpe.weight.shape[0]
        if not prompt or length > context:
            raise ValueError(f"{len(prompt)} tokens and {count} more do not fit in 1 to {context}")
        caches = self.new_caches(length)

        def next_token(tokens: Tensor, start) -> Tensor:
            logits = self(tokens, caches, start)
            if temperature:
                return (logits / temperature).softmax().multinomial()
            return logits.argmax().reshape(1)

        # The position is a Variable, so that one recording serves them all.
        replay, position = TinyJit(next_token), Variable("position", 1, length)
        token = next_token(Tensor(prompt), 0)
        for start in range(len(prompt), length):
            yield token.item()
            if start + 1 < length:
                token = replay(token, position.bind(start))


def pretrained() -> GPT2:
    from huggingface_hub import hf_hub_download

    model, path = GPT2(), hf_hub_download(REPOSITORY, "model.safetensors")
    nn.state.load_state_dict(model, nn.state.safe_load(path), verbose=False)
    return model


def tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


if __name__ == "__main__":
    from tqdm import tqdm

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--count", type=int, default=40, help="of new tokens")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    options, words = parser.parse_args(), tokenizer()
    prompt = list(words.encode(options.prompt).ids)
    tokens = pretrained().generate(prompt, options.count, options.temperature)
    print(words.decode(prompt + list(tqdm(tokens, total=options.count, unit="token"))))
