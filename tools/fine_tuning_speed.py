"""Fine-tuning steps against Unsloth's, on random models of published shapes. speed.py prints the table."""

import random
import string
from dataclasses import dataclass
from pathlib import Path

from timing import (
    NO_CHECKPOINTS,
    Halfstep,
    Json,
    Table,
    Workload,
    beside,
    output_of,
    peer_command,
    time_peers,
)

LENGTH = 2048
STEPS = 12


@dataclass(frozen=True)
class FineTune:
    model: str  # its name in hub_models.py
    method: str  # as in sft_peer.py
    rows: int
    settings: tuple[str, ...] = ()
    lean: bool = False  # both sides recompute, and Unsloth has 8-bit Adam
    has_peer: bool = True
    precisions: tuple[str, ...] = ("bf16",)  # ours; Unsloth is in bf16

    @property
    def name(self) -> str:
        method = "in full" if self.method == "full" else "LoRA"
        words = [self.model, method, f"{self.rows} x {LENGTH}", *(f"`{each}`" for each in self.settings)]
        return ", ".join(words + ["recomputed"] * self.lean)

    def peer(self, models: Path) -> list[str]:
        flags = ["--batch", str(self.rows), "--length", str(LENGTH), *["--lean"] * self.lean]
        return peer_command("sft_peer.py", str(models / self.model), "unsloth", self.method, *flags)

    def train(self, ours: Halfstep, models: Path, precision: str = "bf16") -> Json:
        settings = (
            f"model.init_from={models / self.model}",
            f"data={{path: {models}/words.txt, format: text, seq_len: {LENGTH}, batch_size: {self.rows}}}",
            f"train={{epochs: null, recompute: {self.lean}}}",
            *self.settings,
        )
        config = "finetune" if self.method == "full" else "lora"
        return ours.train(Workload(config, precision, STEPS, settings), NO_CHECKPOINTS)


COMPACT = ("optimizer.state=compact",)
BOTH = ("bf16", "fp8")
CASES = [
    FineTune("qwen3_06", "lora", 8, precisions=BOTH),
    FineTune("qwen3_06", "full", 8, precisions=BOTH),
    FineTune("llama_1b", "full", 1, COMPACT, lean=True),
    FineTune("llama_8b", "lora", 2, precisions=BOTH),
    FineTune("llama_8b", "qlora", 2, ("model.frozen_dtype=nf4",), lean=True),
    FineTune("llama_8b", "full", 1, COMPACT, has_peer=False),
]


def write_model(models: Path, name: str, tokenizer: str) -> None:
    if not (models / name / "tokenizer.json").exists():
        output_of(peer_command("hub_models.py", name, str(models / name), "--tokenizer", tokenizer))


def write_words(models: Path) -> None:
    letters = random.Random(0).choices(string.ascii_lowercase + "     ", k=1 << 20)
    (models / "words.txt").write_text("".join(letters))


def write_inputs(models: Path, tokenizer: str) -> None:
    """Those that are not there yet. The models take 20 GB."""
    for name in sorted({case.model for case in CASES}):
        write_model(models, name, tokenizer)
    write_words(models)


def unsloth_results(models: Path) -> dict[FineTune, Json]:
    """The peers of one group wait on an 80 GB GPU together, since each takes a minute to start."""
    results: dict[FineTune, Json] = {}
    for is_large in (False, True):
        group = [case for case in CASES if case.has_peer and (case.model == "llama_8b") == is_large]
        results.update(zip(group, time_peers([case.peer(models) for case in group]), strict=True))
    return results


def fine_tuning_table(ours: Halfstep, models: Path, tokenizer: str, with_fp8: bool) -> Table:
    write_inputs(models, tokenizer)
    peers = unsloth_results(models)
    table = [["step", "Unsloth, ms", "Halfstep", "speed-up", "Unsloth, peak MiB", "Halfstep", "ratio"]]
    for case in CASES:
        for precision in case.precisions if with_fp8 else ("bf16",):
            run = case.train(ours, models, precision)
            table.append([f"{case.name}, {precision}", *beside(peers.get(case), run)])
    return table
