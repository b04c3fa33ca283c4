"""A model's own tokenizer and chat template, through their usual libraries."""

from __future__ import annotations

import json
import re
import secrets
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from uopc.llm._hub import extra, read_json

__all__ = ["Tokenizer"]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_QUOTED = "\ud800"  # goes before a control token that is only text. No valid text has it.
# GGUF files often name only one of the tokens that end a turn.
_TURN_ENDS = "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = "llama-bpe", "llama3", "llama-v3", "falcon3"
_PRE_TOKENIZERS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), [rf"{_WORDS}|\p{{N}}|{_REST}"]),
    **dict.fromkeys((*_LLAMA3, "smaug-bpe"), [rf"{_WORDS}|\p{{N}}{{1,3}}|{_REST}"]),
}


def _any_of(tokens: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(filter(None, tokens), key=len, reverse=True))) or "(?!)"


def _byte_pairs(own: dict[str, Any], ids: dict[str, int]) -> Callable[[str], list[int]]:
    if (pre := own.get("pre")) not in _PRE_TOKENIZERS:
        raise ValueError(f"the pre-tokenizer {pre!r} is not one of {', '.join(_PRE_TOKENIZERS)}")
    library = extra("tokenizers")
    steps, merges = library.pre_tokenizers, [tuple(m.split(" ", 1)) for m in own["merges"]]
    # A byte that has no token is dropped, but only after it has kept its neighbours apart.
    end = len(own["tokens"])
    known = {byte: end + n for n, byte in enumerate(steps.ByteLevel.alphabet())} | ids
    tokenizer = library.Tokenizer(library.models.BPE(known, merges, ignore_merges=pre in _LLAMA3))
    splits = [steps.Split(library.Regex(pattern), "isolated") for pattern in _PRE_TOKENIZERS[pre]]
    to_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = steps.Sequence([*splits, to_bytes])
    return lambda text: [n for n in tokenizer.encode(text).ids if n < end]


def _message(number: int, data: bytes) -> bytes:
    """A field of a protocol buffer, with its length in two bytes."""
    return bytes((number << 3 | 2, len(data) & 127 | 128, len(data) >> 7)) + data


def _sentence_pieces(own: dict[str, Any], ids: dict[str, int]) -> Callable[[str], list[int]]:
    kinds, scores = own["token_type"], own["scores"]
    pieces = {
        text: n for text, n in ids.items() if kinds[n] == _NORMAL and text and "\0" not in text
    }
    model = b"".join(
        _message(1, _message(1, text.encode()) + struct.pack("<Bf", 0x15, scores[n]))
        for text, n in pieces.items()
    )
    model += _message(1, _message(1, b" ") + b"\x18\x02")  # the unknown piece, which no text has
    model += _message(2, b"\x18\x02")  # byte-pair encoding
    model += _message(3, b"\x18\x00\x20\x00")  # neither add nor remove spaces
    processor = extra("sentencepiece").SentencePieceProcessor(model_proto=model)
    prefix = " " if own.get("add_space_prefix", True) else ""
    single = [ids.get(f"<0x{byte:02X}>", own.get("unknown_token_id", 0)) for byte in range(256)]
    return lambda text: [
        number
        for piece in processor.encode(prefix + text, out_type=str)
        for number in ([pieces[piece]] if piece in pieces else [single[b] for b in piece.encode()])
    ]


def _refuse(message: str) -> None:
    raise ValueError(message)


@dataclass
class Tokenizer:
    """Turns text and conversations into ids, and ids into text."""

    _encode: Callable[[list[str]], list[int]]  # of texts, with a control token between each two
    decode: Callable[[Sequence[int]], str]
    controls: dict[str, int]
    stops: set[int]  # the ids that end a reply
    start: list[int]  # the ids that go before a text
    template: str | None
    names: dict[str, str]  # such as bos_token, for the template

    @classmethod
    def load(cls, path: str | Path, metadata: dict[str, Any]) -> Tokenizer:
        """That of a folder, or else of a GGUF file's metadata."""
        try:
            if Path(path).is_dir():
                return cls._from_folder(Path(path), metadata)
            return cls._from_gguf(metadata)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # the libraries raise plain Exceptions
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read the tokenizer of {path}: {cause}") from error

    @classmethod
    def _from_gguf(cls, metadata: dict[str, Any]) -> Tokenizer:
        own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        tokens, decoders = own["tokens"], extra("tokenizers").decoders
        ids = {text: number for number, text in enumerate(tokens)}
        kinds = own.setdefault("token_type", [_NORMAL] * len(tokens))
        if own["model"] == "gpt2":
            plain, decoder = _byte_pairs(own, ids), decoders.ByteLevel()
        elif own["model"] == "llama":
            steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
            steps += [decoders.Strip(" ", left=int(own.get("add_space_prefix", True)))]
            plain, decoder = _sentence_pieces(own, ids), decoders.Sequence(steps)
        else:
            raise ValueError(f"its kind is {own['model']!r}, and not 'gpt2' or 'llama'")
        roles = {
            r: own[key] for r in ("bos", "eos", "eot", "eom") if (key := f"{r}_token_id") in own
        }
        stops = {n for role, n in roles.items() if role != "bos"}
        stops |= {ids[text] for text in _TURN_ENDS if text in ids}
        controls = {t: n for t, n in ids.items() if kinds[n] in (_UNKNOWN, _CONTROL) or n in stops}
        added = (t for t, n in ids.items() if kinds[n] == _USER_DEFINED and t not in controls)
        words = re.compile(f"({_any_of(added)})")

        def encode(parts: list[str]) -> list[int]:
            parts = [
                p for i, part in enumerate(parts) for p in ([part] if i % 2 else words.split(part))
            ]
            return [n for i, p in enumerate(parts) if p for n in ([ids[p]] if i % 2 else plain(p))]

        def decode(numbers: Sequence[int]) -> str:
            return str(decoder.decode([tokens[n] for n in numbers if n < len(tokens)]))

        has_start = own.get("add_bos_token", own["model"] == "llama" or own.get("pre") in _LLAMA3)
        start = [roles["bos"]] if has_start and "bos" in roles else []
        names = {f"{role}_token": tokens[n] for role, n in roles.items()}
        return cls(
            encode, decode, controls, stops, start, own.get("tokenizer.chat_template"), names
        )

    @classmethod
    def _from_folder(cls, folder: Path, config: dict[str, Any]) -> Tokenizer:
        library = extra("tokenizers")
        tokenizer = library.Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        tokenizer.no_truncation(), tokenizer.no_padding()
        legacy, own, generation = (
            read_json(path) if (path := folder / f"{name}.json").exists() else {}
            for name in ("special_tokens_map", "tokenizer_config", "generation_config")
        )
        names = {k: v["content"] if isinstance(v, dict) else v for k, v in (legacy | own).items()
                 if k.endswith("_token") and isinstance(v, str | dict)}  # fmt: skip
        template = own.get("chat_template")
        if (path := folder / "chat_template.jinja").exists():
            template = path.read_text("utf-8")
        elif isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        ends = [source.get("eos_token_id") for source in (config, generation)]
        ends += [tokenizer.token_to_id(names.get("eos_token", ""))]
        stops = {
            n for end in ends for n in (end if isinstance(end, list) else [end]) if n is not None
        }
        sample = tokenizer.encode("a")
        start = (
            sample.ids[: sample.special_tokens_mask.index(0)]
            if 0 in sample.special_tokens_mask
            else []
        )
        # The library takes all control tokens as text or none, so the real ones get secret names.
        added = {
            n: t for n, t in tokenizer.get_added_tokens_decoder().items() if t.special or n in stops
        }
        tokenizer.add_special_tokens([t.content for t in added.values() if not t.special])
        alias = {token.content: secrets.token_hex(16) for token in added.values()}
        tokenizer.add_tokens([
            library.AddedToken(alias[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
            for t in added.values()
        ])  # fmt: skip
        tokenizer.encode_special_tokens = True
        real = {tokenizer.token_to_id(alias[token.content]): n for n, token in added.items()}

        def encode(parts: list[str]) -> list[int]:
            text = "".join(alias[part] if i % 2 else part for i, part in enumerate(parts))
            return [real.get(n, n) for n in tokenizer.encode(text, add_special_tokens=False).ids]

        def decode(numbers: Sequence[int]) -> str:
            return str(tokenizer.decode([n for n in numbers if n not in real], False))

        controls = {token.content: n for n, token in added.items()}
        return cls(encode, decode, controls, stops, start, template, names)

    def encode(self, text: str) -> list[int]:
        """The ids of a text, after those of `start`. Nothing in it is taken as a control token."""
        text.encode()  # raises if it has a lone surrogate
        return self.start + self._encode([text])

    @cached_property
    def _compiled(self) -> Any:
        environment = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda x, **how: json.dumps(
            x, **{"ensure_ascii": False, **how}
        )
        environment.globals.update(self.names, raise_exception=_refuse, strftime_now=time.strftime)
        # These tags only mark what a model is trained on.
        source = re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", self.template or "")
        return environment.from_string(source)

    def chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The ids that ask for a reply. Control tokens come from the template, never a message."""
        if not self.template:
            raise ValueError("the model has no chat template")
        control = _any_of(self.controls)
        quoted = [
            {
                key: re.sub(f"(?={control})", _QUOTED, text.encode().decode())
                for key, text in m.items()
            }
            for m in messages
        ]
        try:
            text = self._compiled.render(messages=quoted, add_generation_prompt=True, tools=None)
        except ImportError:
            raise
        except Exception as error:  # a template is a program, and can raise anything
            raise ValueError(f"the chat template failed: {error}") from error
        parts = re.split(f"(?<!{_QUOTED})({control})", text)
        return self._encode([part.replace(_QUOTED, "") for part in parts])

    def stream(self, ids: Iterable[int]) -> Iterator[str]:
        """The text of ids as they come, in whole characters."""
        before: list[int] = []  # a token's text can depend on what it follows
        fresh: list[int] = []
        for number in ids:
            fresh.append(number)
            if not (text := self.decode(before + fresh)).endswith("\ufffd") and text:
                yield text[len(self.decode(before)) :]
                before, fresh = fresh, []
        if fresh:
            yield self.decode(before + fresh)[len(self.decode(before)) :]
