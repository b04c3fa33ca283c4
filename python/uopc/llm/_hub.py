"""Finds the file or folder that a model's name stands for."""

from __future__ import annotations

import glob
import importlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from uopc.nn._bytes import bytes_of, reading

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?:/(.+\.gguf))?")
_FILES = ["model*.safetensors", "model.safetensors.index.json", "generation_config.json"]
_FILES += [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]


def extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{error}: this needs `pip install 'uopc[llm]'`") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, "JSON") as file:
        if not isinstance(contents := json.loads(bytes_of(file).tobytes()), dict):
            raise ValueError("it is not an object")
    return contents


def _download(repository: str, patterns: list[str]) -> Path:
    download = extra("huggingface_hub").snapshot_download
    try:
        return Path(download(repository, allow_patterns=patterns))
    except Exception as error:  # the classes are those of whichever HTTP library it uses
        raise OSError(f"{repository} is not here, and cannot be downloaded: {error}") from error


def located(name: str | os.PathLike[str], check: Callable[[Path], object]) -> Path:
    """A GGUF file or a folder with a config.json, which `check` sees before weights are fetched."""
    path = Path(name).expanduser()
    if not path.exists() and isinstance(name, str) and (match := _NAME.fullmatch(name)):
        repository, file = match.groups()
        if file:
            splits = re.sub(r"-\d{5}(?=-of-\d{5}\.gguf$)", "-?????", glob.escape(file))
            path = _download(repository, [splits]) / file
        elif (config := _download(repository, ["config.json"]) / "config.json").exists():
            check(config)
            path = _download(repository, _FILES)
        else:
            raise FileNotFoundError(f"{name} has no config.json: name a file, as {name}/FILE.gguf")
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {os.fspath(name)}")
    if not path.is_dir() or (path / "config.json").exists():
        return path
    files = [f for f in path.glob("*.gguf") if not re.search(r"-(?!00001)\d{5}-of-", f.name)]
    if len(files) != 1:
        raise FileNotFoundError(f"{path} has no config.json, and {len(files)} GGUF files, not one")
    return files[0]
