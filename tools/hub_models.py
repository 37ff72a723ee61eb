#!/usr/bin/env python3
"""Write a Hugging Face folder with random bf16 weights in a published model's shape.

    hub_models.py qwen3_06 OUT --tokenizer smol

The tokenizer is copied from another folder, such as SmolLM2's; it must have no more ids than the shape.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers


def shape(
    kind: str,
    vocab: int,
    width: int,
    layers: int,
    heads: int,
    kv_heads: int,
    head_dim: int,
    mlp: int,
    tied: bool,
) -> dict[str, Any]:
    return dict(
        model_type=kind,
        vocab_size=vocab,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_dim,
        intermediate_size=mlp,
        tie_word_embeddings=tied,
        max_position_embeddings=32768,
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=2,
    )


SHAPES = {  # from the smallest to the largest
    "smol_135m": shape("llama", 49152, 576, 30, 9, 3, 64, 1536, True),
    "smol_360m": shape("llama", 49152, 960, 32, 15, 5, 64, 2560, True),
    "qwen3_06": shape("qwen3", 151936, 1024, 28, 16, 8, 128, 3072, True),
    "llama_1b": shape("llama", 128256, 2048, 16, 32, 8, 64, 8192, True),
    "qwen3_17": shape("qwen3", 151936, 2048, 28, 16, 8, 128, 6144, True),
    "llama_3b": shape("llama", 128256, 3072, 28, 24, 8, 128, 8192, True),
    "qwen3_4b": shape("qwen3", 151936, 2560, 36, 32, 8, 128, 9728, True),
    "llama_8b": shape("llama", 128256, 4096, 32, 32, 8, 128, 14336, False),
    "qwen3_14b": shape("qwen3", 151936, 5120, 40, 40, 8, 128, 17408, False),
    "qwen3_32b": shape("qwen3", 151936, 5120, 64, 64, 8, 128, 25600, False),
    "llama_70b": shape("llama", 128256, 8192, 80, 64, 8, 128, 28672, False),
}
GEMMAS = {
    "gemma3_270m": shape("gemma3_text", 262144, 640, 18, 4, 1, 256, 2048, True) | {"sliding_window": 512},
    "gemma3_1b": shape("gemma3_text", 262144, 1152, 26, 4, 1, 256, 6912, True) | {"sliding_window": 512},
}


def write_hollow(name: str, out: Path) -> None:
    """For dry runs: its weights are one hole in a sparse file, and it has no tokenizer."""
    config = transformers.AutoConfig.for_model(**SHAPES[name])
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(out)
    entries, end = {}, 0
    for key, weight in model.named_parameters():
        begin, end = end, end + 2 * weight.numel()
        entries[key] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": [begin, end]}
    header = json.dumps(entries).encode()
    with (out / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + end)


def write(name: str, out: str, tokenizer: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.for_model(**(SHAPES | GEMMAS)[name])
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(out)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=SHAPES | GEMMAS)
    parser.add_argument("out")
    parser.add_argument("--tokenizer", required=True)
    args = parser.parse_args()
    write(args.name, args.out, args.tokenizer)
