#!/usr/bin/env python3
"""Time PyTorch on Llama-style workloads; print one JSON line.

    llama_peer.py qwen05:fp8:best

A case is WORKLOAD:PRECISION:MODE.
  precision  bf16 (autocast over fp32 weights), fp8 (torchao's tensorwise recipe, in the blocks)
  mode       best: torch.compile, fused AdamW and the whole step in one CUDA graph
Each block is compiled by itself. It takes the branch that is still to be added, so that the add
fuses with the norm as it would in a whole-model compile.
"""

import argparse
import json
from dataclasses import replace

import shapes
import torch
import torch.nn.functional as F
from timing import add_peer_flags, await_turn
from torch import Tensor, nn
from torch_peer import Step, captured, median_ms, training_step


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, s: shapes.Llama) -> None:
        super().__init__()
        self.size = s.width // s.heads
        self.parts = [s.width, s.kv_heads * self.size, s.kv_heads * self.size]
        self.norm1, self.norm2 = nn.RMSNorm(s.width, 1e-5), nn.RMSNorm(s.width, 1e-5)
        self.qkv = nn.Linear(s.width, sum(self.parts), bias=False)
        self.proj = nn.Linear(s.width, s.width, bias=False)
        self.up = nn.Linear(s.width, 2 * s.mlp, bias=False)
        self.down = nn.Linear(s.mlp, s.width, bias=False)

    def forward(self, x: Tensor, branch: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        x = x + branch
        q, k, v = (p.unflatten(-1, (-1, self.size)) for p in self.qkv(self.norm1(x)).split(self.parts, -1))
        q, k, v = (p.transpose(1, 2) for p in (rope(q, cos, sin), rope(k, cos, sin), v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.norm2(x)).chunk(2, -1)
        return x, self.down(F.silu(gate) * value)


class Llama(nn.Module):
    def __init__(self, s: shapes.Llama) -> None:
        super().__init__()
        self.tokens = nn.Embedding(s.vocab, s.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(s) for _ in range(s.layers))
        self.norm = nn.RMSNorm(s.width, 1e-5)
        size = s.width // s.heads
        angle = torch.arange(s.seq)[:, None, None] * 1e4 ** (-torch.arange(0, size, 2) / size)
        self.cos, self.sin = angle.cos(), angle.sin()

    @torch.compile(dynamic=False)
    def loss(self, x: Tensor, branch: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(self.norm(x + branch), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(ids).float()
        branch = torch.zeros_like(x, dtype=torch.bfloat16)
        for block in self.blocks:
            x, branch = block(x, branch, self.cos, self.sin)
        return self.loss(x, branch, targets)


def build(s: shapes.Llama, precision: str) -> Step:
    with torch.device("cuda"):
        model = Llama(s)
        ids, targets = torch.randint(s.vocab, (2, s.batch, s.seq))
        if precision == "fp8":
            from torchao.float8 import convert_to_float8_training

            convert_to_float8_training(model.blocks)
    for block in model.blocks:
        block.compile(dynamic=False)
    return captured(training_step(model, (ids, targets), "bf16", "graph", clip=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case")
    parser.add_argument("--seconds", type=float, default=2, help="timed seconds")
    add_peer_flags(parser)
    args = parser.parse_args()
    workload, precision, mode = args.case.split(":")
    if mode != "best":
        parser.error("the mode must be best")
    # The blocks share one compiled graph, and little memory is left when many cases warm at once.
    s = replace(shapes.LLAMAS[workload], layers=2) if args.warm else shapes.LLAMAS[workload]
    torch.manual_seed(0)
    step = build(s, precision)
    await_turn(args)
    ms = median_ms(step, "cuda", 0.05 if args.warm else args.seconds)
    peak_mib = torch.cuda.max_memory_allocated() >> 20
    print(json.dumps({"case": args.case, "ms": round(ms, 3), "peak_mib": peak_mib}))


if __name__ == "__main__":
    main()
