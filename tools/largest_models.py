#!/usr/bin/env python3
"""Print the largest published shape that each way of fine-tuning fits into GPUs of several sizes.

The figures are from dry runs of one row of 2048 tokens, with every block recomputed. The models' files
are sparse, so they take no room. Needs torch, transformers and `tools/run build`.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path

from hub_models import SHAPES, write_hollow
from timing import PROGRAM, output_of, set_flags, show

GIB = 1 << 30
SIZES = (8, 16, 24, 80)
OVERHEAD = GIB  # CUDA's context, and the libraries' code
WAYS = {
    "in full": ["lora.rank=0"],
    "in full, `compact`": ["lora.rank=0", "optimizer.state=compact"],
    "LoRA": [],
    "LoRA, `int8`": ["model.frozen_dtype=int8"],
    "LoRA, `nf4`": ["model.frozen_dtype=nf4"],
}


def needed_bytes(program: str, settings: list[str], model: Path) -> int:
    keys = [
        f"model.init_from={model}",
        "amp.precision=bf16",
        "data={format: auto, seq_len: 2048, batch_size: 1}",
        "train={epochs: null, recompute: true}",
    ]
    command = [program, "train", "--config", "lora.yaml", "--dry-run", "--json"]
    return int(json.loads(output_of([*command, *set_flags(keys + settings)]))["reserved_memory_bytes"])


def row_of(program: str, folder: Path, way: str) -> list[str]:
    needs = ((name, needed_bytes(program, WAYS[way], folder / name)) for name in SHAPES)
    fitting = list(takewhile(lambda need: need[1] + OVERHEAD <= SIZES[-1] * GIB, needs))
    row = [way]
    for size in SIZES:
        cells = [f"{name}: {need / GIB:.1f}" for name, need in fitting if need + OVERHEAD <= size * GIB]
        row.append(cells[-1] if cells else "")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halfstep", default=str(PROGRAM))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(WAYS)) as pool:
        for name in SHAPES:
            write_hollow(name, Path(folder, name))
        rows = pool.map(partial(row_of, args.halfstep, Path(folder)), WAYS)
        show([["the model, and its GiB", *(f"{size} GB" for size in SIZES)], *rows])


if __name__ == "__main__":
    main()
