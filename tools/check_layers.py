#!/usr/bin/env python3
"""Checks from the includes that the layers of docs/architecture.md depend only on those below."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent

# Each stands only on what the families share, and so never on another.
FAMILIES = sorted({folder.name for folder in (ROOT / "models").glob("*/")} - {"shared", "loading"})


class Layer(NamedTuple):
    stands_on: str
    public_headers: str = ""


LAYERS = {
    "kernels": Layer("", "dtype error"),
    "base": Layer("kernels", "amp log"),
    "runtime": Layer("base", "device"),
    "distributed": Layer("runtime", "ranks"),
    "tensor": Layer("distributed", "batch context graph precision tensor"),
    "autograd": Layer("tensor", "autocast autograd"),
    "ops": Layer("autograd", "attention linear losses ops"),
    "nn": Layer(
        "ops", "backbone kv_cache lora nn parameters quantization scope transformer_config transformer_layers"
    ),
    "generation": Layer("nn", "generate"),
    "optim": Layer("nn", "adam optimizer update_rule"),
    "amp": Layer("optim", "grad_scaler"),
    "formats": Layer("base"),
    "jinja": Layer("formats"),
    "tokenizer": Layer("jinja", "tokenizer"),
    "data": Layer("tokenizer tensor", "data dataset records safetensors"),
    "train": Layer("amp data", "train_step"),
    "models/shared": Layer("generation data", "tiny_transformer"),
    **{f"models/{family}": Layer("models/shared", family) for family in FAMILIES},
    "models/loading": Layer(" ".join(f"models/{family}" for family in FAMILIES), "saved_model"),
    "library": Layer("models/loading train", "halfstep"),
    "run": Layer("library", "inference run task"),
    "tools": Layer("run"),
}
# Models compute with the public API, as a user's would. They may also read files, word their errors,
# put off drawing the weights that they are about to load, and check those.
OPEN_TO_MODELS = (
    "halfstep/",
    "models/",
    "src/base/",
    "src/formats/",
    "src/tokenizer/tokenizer_files.h",
    "src/nn/initialization.h",
    "src/ops/finite.h",
)
# Any other folder of kernels/ is for one generation of GPU, and stands on kernels/cuda.
PORTABLE_KERNELS = ("kernels/cpu/", "kernels/cuda/")


def gpu_folder_of(path: str) -> str | None:
    match = re.match(r"kernels/\w+/", path)
    return match[0] if match and match[0] not in PORTABLE_KERNELS else None


def layer_of(path: str) -> str:
    first, second, *_ = path.split("/")
    if first == "halfstep":
        return next(
            name for name, layer in LAYERS.items() if Path(second).stem in layer.public_headers.split()
        )
    if first == "models":
        return f"models/{second}"
    return second if first == "src" else first


def may_use(user: str, used: str) -> bool:
    return user == used or any(may_use(below, used) for below in LAYERS[user].stands_on.split())


def fault_of(path: str, included: str, is_ours: bool) -> str | None:
    if path.startswith("halfstep/") and not (included.startswith("halfstep/") or included.isidentifier()):
        return "a public header includes only others, and the standard library"
    if not is_ours:
        return None
    if path.startswith("models/") and not included.startswith(OPEN_TO_MODELS):
        return "models compute with the public API only"
    if (folder := gpu_folder_of(included)) and not path.startswith(folder):
        return f"{folder} is reached only through the tables of kernels"
    user, used = layer_of(path), layer_of(included)
    return None if may_use(user, used) else f"{used} is not below {user}"


def faults() -> Iterator[str]:
    for folder in ("include", "src", "kernels", "models", "run", "tools"):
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
