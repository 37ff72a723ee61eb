#!/usr/bin/env python3
"""Time LoRA on a random model of Qwen2.5-0.5B's shape, on plain text and on packed records.

A step takes 16 rows of 1024 tokens, and every linear layer of the blocks has an adapter of rank 16.
Prints a Markdown table. Needs `tools/run build`.
"""

import argparse
import json
import random
import string
import tempfile
from pathlib import Path

from timing import MIB, PROGRAM, Halfstep, Workload

SHAPE = (
    "{vocab_size: 151936, dim: 896, layers: 24, heads: 14, kv_heads: 2, mlp_dim: 4864, norm: rmsnorm, "
    "activation: swiglu, position: rope, max_seq_len: 1024, bias: false, tie_embeddings: true}"
)
RECORDS = 2000


def write_data(folder: Path) -> None:
    """Each letter is one token. A record has 50 to 600."""
    generator = random.Random(0)

    def letters() -> str:
        return "".join(generator.choices(string.ascii_lowercase, k=generator.randint(25, 300)))

    records = [{"prompt": letters(), "completion": letters()} for _ in range(RECORDS)]
    (folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "plain.txt").write_text("".join("".join(record.values()) for record in records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halfstep", default=str(PROGRAM))
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    ours = Halfstep(args.halfstep, args.device)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder)
        ours.write_model("tiny.yaml", folder / "base", f"model={SHAPE}", "data.tokenizer=byte")
        settings = (f"model.init_from={folder}/base", "data={format: auto, seq_len: 1024, batch_size: 16}")
        print("| data | step ms | tokens/s | peak MiB |\n|---|---|---|---|")
        for data in ("plain.txt", "records.jsonl"):
            run = ours.train(Workload("lora", "bf16", 20, settings), f"data.path={folder / data}")
            figures = f"{run['step_ms']:.1f} | {run['tokens_per_s']:.0f} | {run['peak_memory_bytes'] // MIB}"
            print(f"| {data} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
