#!/usr/bin/env python3
"""Time Gemma 3, ModernBERT and preference training in Halfstep and in their usual libraries; print a table.

The models have random weights, and all train in bf16 on records that fill their rows. The peer is Unsloth for
Gemma 3 with LoRA, transformers' own model, compiled, for ModernBERT, and trl's DPOTrainer for preferences.
Our time for preferences is all that one more step of a first epoch costs, with its tokenizing and its
reference scores. Needs a GPU, those packages and `tools/run build`.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import encoder_speed
from fine_tuning_speed import FineTune, write_model, write_words
from random_text import random_words
from timing import (
    NO_CHECKPOINTS,
    PROGRAM,
    Halfstep,
    Json,
    Table,
    Workload,
    add_peer_flags,
    await_turn,
    beside,
    peer_command,
    show,
    time_peers,
)

PAIRS = 8
PROMPT_TOKENS = 256
LENGTH = 512
WARM_UP = 3  # steps
ROWS = ("gemma3_270m", "gemma3_1b", "modernbert", "preference")


@dataclass(frozen=True)
class Row:
    name: str
    peer_name: str
    peer: list[str]
    train: Callable[[], Json]


def preferences(steps: int) -> list[Json]:
    generator = random.Random(0)

    def words(count: int) -> str:
        return " " + random_words(generator, count)

    answer = LENGTH - PROMPT_TOKENS - 1
    return [
        {"prompt": words(PROMPT_TOKENS), "chosen": words(answer), "rejected": words(answer)}
        for _ in range(PAIRS * steps)
    ]


def train_on_preferences(ours: Halfstep, model: Path) -> Json:
    def run(steps: int) -> tuple[float, Json]:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as data:
            print(json.dumps(preferences(steps)), file=data, flush=True)
            keys = (
                f"model.init_from={model}",
                f"data={{path: {data.name}, layout: plain, seq_len: {LENGTH}, batch_size: {PAIRS}}}",
                "train.recompute=false",
            )
            start = time.perf_counter()
            summary = ours.train(Workload("preference", "bf16", steps, keys), NO_CHECKPOINTS)
            return time.perf_counter() - start, summary

    run(1)  # so that both of the others find the files in the cache
    (short, _), (long, summary) = run(5), run(65)
    return summary | {"step_ms": 1e3 * (long - short) / 60}


def time_trl(model: Path, args: argparse.Namespace) -> Json:
    """Runs in a process of its own."""
    import datasets
    import peft
    import torch
    import transformers
    import trl

    ends: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            torch.cuda.synchronize()
            ends.append(time.perf_counter())
            if len(ends) == WARM_UP:
                await_turn(args)

    steps = 12
    with tempfile.TemporaryDirectory() as scratch:
        config = trl.DPOConfig(
            output_dir=scratch,
            per_device_train_batch_size=PAIRS,
            max_steps=steps,
            max_length=LENGTH,
            bf16=True,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trl.DPOTrainer(
            model=transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16),
            processing_class=transformers.AutoTokenizer.from_pretrained(model),
            args=config,
            callbacks=[Clock()],
            train_dataset=datasets.Dataset.from_list(preferences(steps)),
            peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        ).train()
    seconds = statistics.median(b - a for a, b in pairwise(ends[WARM_UP:]))
    return {"ms": 1e3 * seconds, "peak_mib": torch.cuda.max_memory_allocated() >> 20}


def row_named(name: str, ours: Halfstep, models: Path, tokenizer: str) -> Row:
    if name == "modernbert":
        case = encoder_speed.MODERNBERT
        peer = encoder_speed.peer_of(case, ours.device)
        return Row(case.name, "transformers", peer, partial(encoder_speed.train, ours, case, models))
    if name == "preference":
        write_model(models, "qwen3_06", tokenizer)
        peer = peer_command("family_speed.py", "--peer", str(models / "qwen3_06"))
        train = partial(train_on_preferences, ours, models / "qwen3_06")
        return Row(f"qwen3_06, DPO with LoRA, {PAIRS} pairs of {LENGTH}", "trl", peer, train)
    write_model(models, name, tokenizer)
    write_words(models)
    tune = FineTune(name, "lora", 4)
    return Row(tune.name, "Unsloth", tune.peer(models), partial(tune.train, ours, models))


def family_table(
    ours: Halfstep, models: Path, tokenizer: str, names: tuple[str, ...] = ROWS, has_peers: bool = True
) -> Table:
    rows = [row_named(name, ours, models, tokenizer) for name in names]
    peers = time_peers([row.peer for row in rows]) if has_peers else [{} for _ in rows]
    table = [["step", "peer", "its ms", "Halfstep", "speed-up", "its peak MiB", "Halfstep", "ratio"]]
    for row, theirs in zip(rows, peers, strict=True):
        table.append([row.name, row.peer_name if theirs else "", *beside(theirs, row.train())])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--halfstep", default=str(PROGRAM))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--alone", action="store_true", help="time only Halfstep")
    parser.add_argument("--models", type=Path, help="a folder that keeps the random models")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for those models")
    parser.add_argument("--peer", type=Path, metavar="MODEL", help="only time trl on that folder")
    add_peer_flags(parser)
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(time_trl(args.peer, args)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        ours = Halfstep(args.halfstep, "cuda")
        show(
            family_table(ours, args.models or Path(scratch), args.tokenizer, tuple(args.rows), not args.alone)
        )


if __name__ == "__main__":
    main()
