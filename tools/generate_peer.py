#!/usr/bin/env python3
"""Time transformers' greedy `generate` on the CPU, for all the prompts of a file as one batch."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path, help="JSON lines with a prompt each")
    parser.add_argument("new_tokens", type=int)
    parser.add_argument("precision", choices=["fp32", "bf16"])
    args = parser.parse_args()
    dtype = torch.float32 if args.precision == "fp32" else torch.bfloat16
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model, padding_side="left")
    prompts = [json.loads(line)["prompt"] for line in args.prompts.read_text().splitlines()]

    start = time.perf_counter()
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    tokenizer.batch_decode(model.generate(**batch, do_sample=False, max_new_tokens=args.new_tokens))
    print(json.dumps({"seconds": time.perf_counter() - start}))
