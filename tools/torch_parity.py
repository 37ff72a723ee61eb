#!/usr/bin/env python3
"""Train in Halfstep and in PyTorch from the same weights and batches, and compare the losses.

PyTorch runs in true fp32. At every step, Halfstep's loss must be within 1e-4 of it in fp32, and
within 2% in fp16 and bf16. Muon computes in bf16 whatever the precision, so with it the limit in fp32
is 0.03%. Needs torch, safetensors and pyyaml, and `tools/run build`.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import load_file
from timing import output_of, set_flags
from torch import Tensor

Config = dict[str, Any]
Weights = dict[str, Tensor]

FP32_TOLERANCE = 1e-4
HALF_TOLERANCE = 0.02
MUON_TOLERANCE = 3e-4
ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
    "swiglu": lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}


def rope(x: Tensor, base: float) -> Tensor:
    length, size = x.shape[-2:]
    angles = torch.outer(torch.arange(length), base ** (-torch.arange(0, size, 2) / size)).to(x.device)
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


def attention(model: Config, qkv: Tensor) -> Tensor:
    counts = [model["heads"], model["kv_heads"], model["kv_heads"]]
    q, k, v = qkv.unflatten(-1, (sum(counts), -1)).transpose(1, 2).split(counts, 1)
    if model["position"] == "rope":
        q, k = rope(q, model["rope_base"]), rope(k, model["rope_base"])
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=model["causal"], enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2)


def transformer_loss(model: Config, weights: Weights, ids: Tensor, targets: Tensor) -> Tensor:
    def linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(name: str, x: Tensor) -> Tensor:
        shape, gain, eps = x.shape[-1:], weights[f"{name}.weight"], model["norm_eps"]
        if model["norm"] == "rmsnorm":
            return F.rms_norm(x, shape, gain, eps)
        return F.layer_norm(x, shape, gain, weights.get(f"{name}.bias"), eps)

    x = F.embedding(ids, weights["tokens.weight"])
    if model["position"] == "learned":
        x = x + weights["positions.weight"][: ids.shape[1]]
    for block in (f"blocks.{i}" for i in range(model["layers"])):
        qkv = linear(f"{block}.attn.qkv", norm(f"{block}.norm1", x))
        x = x + linear(f"{block}.attn.proj", attention(model, qkv))
        hidden = linear(f"{block}.mlp.up", norm(f"{block}.norm2", x))
        x = x + linear(f"{block}.mlp.down", ACTIVATIONS[model["activation"]](hidden))
    logits = linear("tokens" if model["tie_embeddings"] else "head", norm("norm", x))
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def learning_rate(config: Config, steps_taken: int) -> float:
    lr: float = config["optimizer"]["lr"]
    schedule = config["schedule"]
    warmup: int = schedule["warmup_steps"]
    if steps_taken < warmup:
        return lr * (steps_taken + 1) / warmup
    steps, start = config["train"]["steps"], warmup
    if schedule["kind"] == "wsd":
        length = math.ceil(steps / 5) if schedule["decay_steps"] == "auto" else schedule["decay_steps"]
        start = max(warmup, steps - length)
    done = max(steps_taken - start, 0) / (steps - start)
    left = {"constant": 1, "linear": 1 - done, "wsd": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return float(schedule["min_lr"] + left[schedule["kind"]] * (lr - schedule["min_lr"]))


def split_fused(model: Config, weights: Weights) -> dict[str, list[Tensor]]:
    """Each weight as the separate matrices that a model in transformers has."""

    def shares(name: str) -> list[int]:
        if name.endswith("qkv.weight"):
            return [model["heads"], model["kv_heads"], model["kv_heads"]]
        return [1, 1] if name.endswith("up.weight") and model["activation"] == "swiglu" else [1]

    return {
        name: [
            part.clone()
            for part in weight.split([len(weight) * s // sum(shares(name)) for s in shares(name)])
        ]
        for name, weight in weights.items()
    }


def make_optimizers(settings: Config, parts: dict[str, list[Tensor]]) -> list[torch.optim.Optimizer]:
    def decay(weight: Tensor) -> float:
        decays = settings["decay"] == "all" or weight.dim() >= 2
        return float(settings["weight_decay"]) if decays else 0.0

    for_adam: list[Config] = []
    for_muon: list[Config] = []
    for name, tensors in parts.items():
        is_muons = settings["kind"] == "muon" and name.startswith("blocks.") and tensors[0].dim() == 2
        group = {"params": [w.requires_grad_() for w in tensors], "weight_decay": decay(tensors[0])}
        (for_muon if is_muons else for_adam).append(group)
    beta1, beta2 = map(float, settings["betas"])
    adam = torch.optim.AdamW(for_adam, betas=(beta1, beta2), eps=settings["eps"])
    if not for_muon:
        return [adam]
    options = {key: settings[key] for key in ("momentum", "nesterov")}
    return [adam, torch.optim.Muon(for_muon, adjust_lr_fn="match_rms_adamw", **options)]


def torch_losses(config: Config, initial_weights: Path) -> list[float]:
    device, data = config["device"], config["data"]
    parts = split_fused(config["model"], load_file(initial_weights, device=device))
    leaves = [part for tensors in parts.values() for part in tensors]
    optimizers = make_optimizers(config["optimizer"], parts)
    tokens = torch.tensor(list(Path(data["path"]).read_bytes()), device=device)
    sequences = tokens.unfold(0, data["seq_len"] + 1, data["seq_len"])
    batch_size = data["batch_size"] * config["train"]["grad_accum"]
    losses = []
    for step in range(config["train"]["steps"]):
        rows = step * batch_size + torch.arange(batch_size, device=device)
        batch = sequences[rows % len(sequences)]
        weights = {name: torch.cat(tensors) for name, tensors in parts.items()}
        loss = transformer_loss(config["model"], weights, batch[:, :-1], batch[:, 1:])
        loss.backward()
        if config["optimizer"]["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(leaves, config["optimizer"]["clip_norm"])
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(config, step)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def run_halfstep(args: argparse.Namespace, out_dir: Path, *overrides: str) -> list[float]:
    # Batches in order and no dropout: all that the two frameworks cannot draw alike.
    same_inputs = [
        f"data.path={args.text}",
        "data={shuffle: false, val_fraction: 0, tokenizer: byte}",
        "model.dropout=0",
    ]
    keys = [*args.set, *same_inputs, f"train.out_dir={out_dir}", f"train.steps={args.steps}", *overrides]
    output_of([str(args.train), "--config", args.config, *set_flags(keys)])
    lines = map(json.loads, (out_dir / "metrics.jsonl").read_text().splitlines())
    return [math.inf if line["loss"] is None else line["loss"] for line in lines if "loss" in line]


def write_sample_text(path: Path) -> Path:
    generator = random.Random(0)
    words = ["".join(generator.choices("etaoinshrdlucmfw", k=generator.randint(1, 9))) for _ in range(500)]
    path.write_text(" ".join(generator.choices(words, k=20000)))
    return path


def compare(args: argparse.Namespace, folder: Path) -> bool:
    ours = {p: run_halfstep(args, folder / p, f"amp.precision={p}") for p in ("fp32", "fp16", "bf16")}
    run_halfstep(args, folder / "initial", "train.steps=0")
    config = yaml.safe_load((folder / "fp32" / "config.yaml").read_text())
    theirs = torch_losses(config, folder / "initial/checkpoints/step-0/model.safetensors")
    print(f"{config['device']}, PyTorch {torch.__version__}: loss {theirs[0]:.5f} to {theirs[-1]:.5f}")

    passed = True
    for precision, losses in ours.items():
        exact = precision == "fp32" and config["optimizer"]["kind"] != "muon"
        errors = [abs(a - b) / (1 if exact else b) for a, b in zip(losses, theirs, strict=True)]
        limit = FP32_TOLERANCE if exact else MUON_TOLERANCE if precision == "fp32" else HALF_TOLERANCE
        within = all(error <= limit for error in errors)  # NaN fails
        kind = "absolute" if exact else "relative"
        verdict = "ok" if within else "FAILED"
        print(f"{precision}: largest {kind} difference {max(errors):.1e}, limit {limit:.0e}: {verdict}")
        passed &= within
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", default=Path(__file__).parents[1] / "build/bin/train")
    parser.add_argument("--config", default="tiny.yaml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--text", type=Path, help="the text to train on; by default, made-up words")
    args = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    with tempfile.TemporaryDirectory() as name:
        args.text = args.text or write_sample_text(Path(name) / "sample.txt")
        sys.exit(0 if compare(args, Path(name)) else 1)


if __name__ == "__main__":
    main()
