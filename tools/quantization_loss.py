#!/usr/bin/env python3
"""Print what each `model.frozen_dtype` costs a model in loss on a text, beside bitsandbytes' NF4.

Needs torch, transformers, bitsandbytes and `tools/run build`. Halfstep scores every variant, in fp32.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from huggingface_hub import snapshot_download
from timing import PROGRAM, output_of, set_flags, show
from transformers import AutoModelForCausalLM, AutoTokenizer


def write_with_bitsandbytes(model: str, folder: Path) -> None:
    """The blocks' linear layers get the values that QLoRA computes with."""
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for name, layer in loaded.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            codes = quantize_4bit(layer.weight.data, quant_type="nf4", compress_statistics=True)
            layer.weight.data = dequantize_4bit(*codes)
    loaded.save_pretrained(folder)
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--halfstep", default=str(PROGRAM))
    args = parser.parse_args()
    model = snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"])

    with tempfile.TemporaryDirectory() as scratch:
        variants = {"as published": model}
        for dtype in ("int8", "nf4"):
            variants[dtype] = f"{scratch}/{dtype}"
            settings = [
                f"model={{init_from: {model}, frozen_dtype: {dtype}}}",
                f"data={{path: {args.text}, format: text, val_fraction: 0}}",
                f"train={{epochs: null, steps: 0, out_dir: {variants[dtype]}}}",
            ]
            output_of([args.halfstep, "train", "--config", "lora.yaml", *set_flags(settings)])
        variants["bitsandbytes' NF4"] = f"{scratch}/bitsandbytes"
        write_with_bitsandbytes(model, Path(scratch, "bitsandbytes"))

        flags = ["--data", args.text, "--seq-len", "512", "--precision", "fp32", "--json"]
        scores = [json.loads(output_of([args.halfstep, "eval", each, *flags])) for each in variants.values()]
    show([["weights", *variants], ["loss", *(f"{score['loss']:.4f}" for score in scores)]])


if __name__ == "__main__":
    main()
