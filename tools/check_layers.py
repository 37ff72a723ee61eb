#!/usr/bin/env python3
"""Checks from the includes that the layers of docs/architecture.md depend only on those below."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom up, each with the public headers that it implements.
LAYERS = {
    "kernels": "dtype error",
    "runtime": "amp context graph ranks",
    "tensor": "tensor",
    "autograd": "autocast autograd",
    "ops": "ops",
    "nn": "nn parameters",
    "optim": "adam",
    "amp": "grad_scaler",
    "io": "batch data safetensors tokenizer transformer_config",
    "train": "train_step",
    "diagnostics": "",
    "models": "generate saved_model tiny_transformer",
    "tools": "halfstep",
}
# io sits beside train, and logs its metrics.
BESIDE = {("io", "halfstep/train_step.h")}
# Models compute with the public API. They may also read files and word their errors.
OPEN_TO_MODELS = ("halfstep/", "models/", "src/io/", "src/tensor/require.h", "src/nn/finite.h")


def layer_of(path: str) -> str:
    first, second, *_ = path.split("/")
    if first == "halfstep":
        return next(layer for layer, headers in LAYERS.items() if Path(second).stem in headers.split())
    return second if first == "src" else first


def fault_of(path: str, included: str, is_ours: bool) -> str | None:
    if path.startswith("halfstep/") and not (included.startswith("halfstep/") or included.isidentifier()):
        return "a public header includes only others, and the standard library"
    if not is_ours:
        return None
    if path.startswith("models/") and not included.startswith(OPEN_TO_MODELS):
        return "models compute with the public API only"
    user, used = layer_of(path), layer_of(included)
    if list(LAYERS).index(used) > list(LAYERS).index(user) and (user, included) not in BESIDE:
        return f"{used} is above {user}"
    return None


def faults() -> Iterator[str]:
    for folder in ("include", "src", "kernels", "models", "tools"):
        for file in sorted((ROOT / folder).rglob("*")):
            if file.suffix not in {".h", ".cpp", ".cuh", ".cu"}:
                continue
            path = file.relative_to(ROOT).as_posix().removeprefix("include/")
            if folder != "kernels" and file.suffix in {".cuh", ".cu"}:
                yield f"{path}: device code belongs in kernels/"
            for bracket, included in re.findall(r'^#include (["<])(.*?)[">]', file.read_text(), re.MULTILINE):
                if fault := fault_of(path, included, bracket == '"'):
                    yield f"{path} includes {included}, but {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
