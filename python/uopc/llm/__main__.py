"""Chats with a language model. Ctrl-C stops a reply, and Ctrl-D leaves."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math
import os
import re
import sys
import time
from collections.abc import Iterator

from uopc.llm.checkpoint import locate
from uopc.llm.model import Transformer
from uopc.llm.tokenizer import Tokenizer

_ESCAPES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")  # which a terminal would obey


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _reply(
    model: Transformer, tokenizer: Tokenizer, prompt: list[int], options: argparse.Namespace
) -> str:
    room, times, pieces = model.max_context - len(prompt), [time.perf_counter()], []
    ending = ""

    def timed() -> Iterator[int]:
        nonlocal ending
        tokens = model.generate(list(prompt), temperature=options.temperature)
        for token in itertools.islice(tokens, min(room, options.max_tokens or room)):
            times.append(time.perf_counter())
            if token in tokenizer.stops:
                return
            yield token
        ending = "; the context is full" if len(times) > room else "; stopped at --max-tokens"

    try:
        for piece in tokenizer.stream(timed()):
            pieces.append(piece)
            print(_ESCAPES.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
        ending = "; interrupted"
    print(flush=True)
    report = f"{len(times) - 1} tokens"
    if len(times) > 1:
        report += f", the first after {times[1] - times[0]:.2f} s"
    if len(times) > 2:
        report += f", then {(len(times) - 2) / (times[-1] - times[1]):.1f} tokens/s"
    _note(f"[{report}{ending}]")
    return "".join(pieces)


def _questions() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield sys.stdin.read().removesuffix("\n")
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() editing and history)
    _note("Ctrl-C stops a reply, /clear starts again, and Ctrl-D leaves.")
    while True:
        try:
            yield input(">>> ")
        except KeyboardInterrupt:
            _note("\n[Ctrl-D leaves]")
        except EOFError:
            return _note("")


def _chat(options: argparse.Namespace) -> None:
    path = locate(options.model)
    model, metadata = Transformer.from_gguf(path, options.max_context)
    tokenizer = Tokenizer.load(path, metadata)
    if not tokenizer.template:
        _note("[the model has no chat template, so it continues each text]")
    opening = [{"role": "system", "content": options.system}] if options.system else []
    messages = opening
    for question in filter(str.strip, _questions()):
        if question.strip() == "/clear" and sys.stdin.isatty():
            messages = opening
            continue
        asked = [*messages, {"role": "user", "content": question}]
        prompt = tokenizer.chat(asked) if tokenizer.template else tokenizer.encode(question)
        if len(prompt) < model.max_context:
            answer = _reply(model, tokenizer, prompt, options)
            messages = [*asked, {"role": "assistant", "content": answer}]
            continue
        problem = f"the prompt has {len(prompt)} tokens, and the context holds {model.max_context}"
        if not sys.stdin.isatty():
            raise ValueError(problem)
        _note(f"[{problem}: say less, or start again with /clear]")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m uopc.llm", description=__doc__)
    add = parser.add_argument
    add(
        "model", help="a GGUF file, a folder, or on Hugging Face owner/name or owner/name/file.gguf"
    )
    add("--system", metavar="TEXT", help="a system message")
    add(
        "--temperature",
        metavar="T",
        type=float,
        default=0.0,
        help="default: 0, the likeliest token",
    )
    add("--max-context", metavar="N", type=int, help="tokens in all (default: the model's limit)")
    add("--max-tokens", metavar="N", type=int, help="tokens in a reply (default: no limit)")
    options = parser.parse_args()
    if any(n is not None and n < 1 for n in (options.max_context, options.max_tokens)):
        parser.error("--max-context and --max-tokens must be at least 1")
    if not 0 <= options.temperature < math.inf:
        parser.error("--temperature must be finite and at least 0")
    for stream in sys.stdin, sys.stdout:
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        _chat(options)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
