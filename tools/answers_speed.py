"""How fast `predict` answers a file of prompts, for speed.py."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cpu_speed import cpu_row, in_turns
from fine_tuning_speed import write_model
from random_text import random_words
from timed_command import time_command
from timing import Halfstep, Table, output_of, peer_command

BF16_BYTES = 2


@dataclass(frozen=True)
class Answers:
    model: str  # its name in hub_models.py
    prompts: int
    length: int  # of a prompt, on average
    new_tokens: int

    @property
    def name(self) -> str:
        return f"{self.model}, {self.prompts} x {self.length} in, {self.new_tokens} out"

    def write_prompts(self, path: Path) -> list[int]:
        """Returns their lengths. Their words are random, so they share no prefix."""
        draw = random.Random(0)
        lengths = [round(self.length * draw.uniform(0.8, 1.2)) for _ in range(self.prompts)]
        records = ({"prompt": random_words(draw, length)} for length in lengths)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return lengths

    def bytes_to_read(self, folder: Path, lengths: list[int]) -> int:
        """The weights once for each step of all prompts, and each text's keys and values."""
        config = json.loads((folder / "config.json").read_text())
        weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        if not config["tie_word_embeddings"]:
            weights -= config["vocab_size"] * config["hidden_size"] * BF16_BYTES
        heads = config["num_hidden_layers"] * 2 * config["num_key_value_heads"]
        keys = sum(length + self.new_tokens // 2 for length in lengths)
        return int(self.new_tokens * (weights + keys * heads * config["head_dim"] * BF16_BYTES))


CASES = [
    Answers("qwen3_06", 2048, 130, 128),
    Answers("qwen3_06", 384, 500, 500),
    Answers("smol_135m", 1024, 500, 500),
    Answers("llama_8b", 256, 500, 500),
    Answers("gemma3_1b", 1024, 130, 128),
    Answers("qwen3_06", 256, 2000, 16),
    Answers("qwen3_06", 1, 16, 1024),
    Answers("gemma3_1b", 1, 16, 480),
]
FIRST_TOKENS = 8  # what a GPU draws before the host sees any
CPU_CASE = Answers("smol_135m", 64, 40, 64)


@dataclass(frozen=True)
class Answered:
    in_all: float  # seconds from start to exit
    answering: float  # from the end of loading to the last answer
    tokens: int


def time_predict(ours: Halfstep, case: Answers, model: Path | str, prompts: Path, *flags: str) -> Answered:
    """An answer that ends early counts for nothing, so the rate is never too high."""
    command = [ours.program, "predict", str(model), "--data", str(prompts), "--device", ours.device]
    command += ["--max-tokens", str(case.new_tokens), "--set", "data.layout=plain", *flags]
    timed = time_command(command, with_results=True)
    loaded = max((seconds for seconds, line in timed.lines if "info: model:" in line), default=0)
    answers = [(seconds, json.loads(line)) for seconds, line in timed.lines if line.startswith("{")]
    tokens = sum(case.new_tokens for _, answer in answers if not answer["finished"])
    return Answered(timed.seconds, answers[-1][0] - loaded, tokens)


def one_sequence_row(ours: Halfstep, case: Answers, model: Path, prompts: Path) -> list[str]:
    """The rate of `generate` from its first printed token to its last, for an answer that does not end."""
    prompt = json.loads(prompts.read_text())["prompt"]
    command = [ours.program, "generate", str(model), "--device", ours.device, "--precision", "bf16"]
    command += ["--prompt", prompt, "--temperature", "0", "--max-tokens", str(case.new_tokens)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as run:
        assert run.stdout
        arrivals = [time.perf_counter() for _ in iter(partial(run.stdout.read, 1 << 16), b"")]
    rate = (case.new_tokens - FIRST_TOKENS) / (arrivals[-1] - arrivals[0])
    return ["the same with `generate`, from its first token to its last", "", "", f"{rate:.0f}"]


def answers_table(ours: Halfstep, models: Path, tokenizer: str, cases: list[Answers] = CASES) -> Table:
    bench = json.loads(output_of([ours.program, "bench", "--json", "--seconds", "0.1", "adam"]))
    table = [["`predict`, bf16", "start to exit, s", "tokens/s", "after loading", "share of memory's speed"]]
    for case in cases:
        write_model(models, case.model, tokenizer)
        model, prompts = models / case.model, models / "prompts.jsonl"
        floor = case.bytes_to_read(model, case.write_prompts(prompts)) / (1e9 * bench["copy_gb_per_s"])
        run = time_predict(ours, case, model, prompts, "--precision", "bf16")
        rates = [f"{run.tokens / seconds:.0f}" for seconds in (run.in_all, run.answering)]
        table.append([case.name, f"{run.in_all:.2f}", *rates, f"{floor / run.answering:.0%}"])
        if case.prompts == 1 and run.tokens == case.new_tokens:
            table.append(one_sequence_row(ours, case, model, prompts))
    return table


def cpu_answers_table(ours: Halfstep, model: str, prompts: Path, rounds: int) -> Table:
    """Medians. Neither side's time includes loading."""

    def peer_seconds(precision: str) -> float:
        peer = peer_command("generate_peer.py", model, str(prompts), str(CPU_CASE.new_tokens), precision)
        return float(json.loads(output_of(peer))["seconds"])

    def own_seconds(precision: str) -> float:
        return time_predict(ours, CPU_CASE, model, prompts, "--precision", precision).answering

    CPU_CASE.write_prompts(prompts)
    table = [[CPU_CASE.name, "transformers, s", "Halfstep", "speed-up"]]
    for precision in ("fp32", "bf16"):
        times = in_turns(
            {"peer": partial(peer_seconds, precision), "own": partial(own_seconds, precision)}, rounds
        )
        table.append(cpu_row(precision, times["peer"], times["own"]))
    return table
