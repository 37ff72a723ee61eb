"""The CPU's table of speed.py."""

import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from decoding_speed import SAMPLING, random_smol, tokens_a_second
from timing import CHARACTERS, NO_CHECKPOINTS, Halfstep, Workload, output_of, ratio, show, torch_results

CPU_DECODED_TOKENS = 128
CPU_WORKLOADS = [Workload("tiny", "fp32", 14), Workload("char_cpu", "fp32", 150, CHARACTERS)]
# Each row of the CPU's table divides the time of its first run by that of its second.
CPU_ROWS = {
    "tiny, fp32, over PyTorch": ("torch tiny fp32", "tiny fp32"),
    "tiny, bf16, over PyTorch": ("torch tiny bf16", "tiny bf16"),
    "char_cpu, fp32, over PyTorch": ("torch char_cpu fp32", "char_cpu fp32"),
    "tiny, our bf16 over our fp32": ("tiny fp32", "tiny bf16"),
    "tiny, our fp16 over our fp32": ("tiny fp32", "tiny fp16"),
    "decoding a token of smol, our bf16 over our fp32": ("smol fp32", "smol bf16"),
}


def cpu_runs(ours: Halfstep, smol: Path) -> dict[str, Callable[[], float]]:
    """Each gives milliseconds. Those that are compared are neighbours, as far as they can be."""
    tiny, char_cpu = CPU_WORKLOADS

    def torch_ms(case: str) -> float:
        return float(torch_results("cpu", [case], 3)[case]["ms"])

    def train_ms(workload: Workload, precision: str) -> float:
        return float(ours.train(workload, f"amp.precision={precision}", NO_CHECKPOINTS)["step_ms"])

    def token_ms(precision: str) -> float:
        return 1e3 / tokens_a_second(ours, smol, SAMPLING[0], precision, CPU_DECODED_TOKENS)

    return {
        "torch tiny fp32": partial(torch_ms, "tiny:fp32:fused"),
        "tiny fp32": partial(train_ms, tiny, "fp32"),
        "tiny fp16": partial(train_ms, tiny, "fp16"),
        "tiny bf16": partial(train_ms, tiny, "bf16"),
        "torch tiny bf16": partial(torch_ms, "tiny:bf16:fused"),
        "torch char_cpu fp32": partial(torch_ms, "char_cpu:fp32:fused"),
        "char_cpu fp32": partial(train_ms, char_cpu, "fp32"),
        "smol fp32": partial(token_ms, "fp32"),
        "smol bf16": partial(token_ms, "bf16"),
    }


def in_turns(runs: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """A shared CPU's speed drifts, so each round has every run, and every other one goes backwards."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for index in range(rounds):
        for name in runs if index % 2 == 0 else reversed(runs):
            times[name].append(runs[name]())
    return times


def cpu_row(name: str, first: list[float], second: list[float]) -> list[str]:
    ratios = [a / b for a, b in zip(first, second, strict=True)]
    spread = f"{ratio(statistics.median(ratios))} ({min(ratios):.2f}-{max(ratios):.2f})"
    return [name, f"{statistics.median(first):.1f}", f"{statistics.median(second):.1f}", spread]


def compare_on_cpu(ours: Halfstep, rounds: int) -> None:
    cpu = json.loads(output_of([ours.program, "doctor", "--device", "cpu", "--json"]))["cpu"]
    print(f"On {cpu['threads']} threads of {cpu['name']}, with {cpu['library']}.")
    print(f"Matmuls in fp32: {cpu['fp32_matmul']}. In bf16: {cpu['bf16_matmul']}.\n", flush=True)
    with random_smol(ours) as smol:
        runs = cpu_runs(ours, smol)
        if not cpu["multiplies_bf16"]:
            del runs["torch tiny bf16"]  # it would emulate bf16, which is no fair race
        times = in_turns(runs, rounds)
    rows = [cpu_row(name, times[a], times[b]) for name, (a, b) in CPU_ROWS.items() if a in times]
    show([[f"medians of {rounds} rounds", "baseline, ms", "ours, ms", "speed-up"], *rows])
