#!/usr/bin/env python3
"""Time Halfstep and PyTorch on the reference workloads, one after the other; print Markdown tables.

On a GPU, PyTorch runs at its best: compiled, with fused AdamW, in one CUDA graph. On the CPU it runs
with fused AdamW. Halfstep is timed as `train` runs, with fresh batches and metrics. Needs torch and
`tools/run build`. With --against, it times the same rows for two builds of Halfstep, and needs no torch.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from speed_chart import Bars, bar_chart

TOOLS = Path(__file__).resolve().parent
MIB = 1 << 20

Json = dict[str, Any]
Table = list[list[str]]


@dataclass(frozen=True)
class Workload:
    config: str
    precision: str
    steps: int
    settings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.config}, {self.precision}"


CHARACTERS = ("model.vocab_size=65", "data.tokenizer=auto")
TINY = Workload("tiny", "bf16", 1000)
GPT2 = Workload("gpt2", "bf16", 30)
GPU_WORKLOADS = [
    TINY,
    Workload("tiny", "fp16", 1000),
    Workload("tiny", "fp32", 400),
    Workload("bert", "bf16", 300),
    Workload("char", "bf16", 300, CHARACTERS),
    GPT2,
]
CPU_WORKLOADS = [Workload("tiny", "fp32", 14), Workload("char_cpu", "fp32", 150, CHARACTERS)]
NORMS = [(norm, dtype) for norm in ("layer_norm", "rms_norm") for dtype in ("fp32", "bf16")]
ADAM = "adam_update:fp32:graph"
RECOMPUTED = ("train.recompute=true", "train.steps=12")
NORM_WIDTHS = (256, 768, 2048, 8192)
GROWTHS = {"batch": "data.batch_size=320", "depth": "model.layers=40", "length": "data.seq_len=1280"}


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Halfstep:
    program: str
    device: str

    def train(self, workload: Workload, *more: str) -> Json:
        with tempfile.TemporaryDirectory() as folder:
            settings = [
                f"device={self.device}",
                f"amp.precision={workload.precision}",
                f"train.steps={workload.steps}",
                f"train.out_dir={folder}/run",
                "data.val_fraction=0",
                *workload.settings,
                *more,
            ]
            flags = [word for setting in settings for word in ("--set", setting)]
            output_of([self.program, "train", "--config", f"{workload.config}.yaml", *flags])
            summary: Json = json.loads(Path(folder, "run", "summary.json").read_text())
            return summary

    def bench(self, name: str, *flags: str) -> dict[str, Json]:
        command = [self.program, "bench", "--device", self.device, "--json", "--seconds", "0.1"]
        rows = json.loads(output_of([*command, name, *flags]))[name]["rows"]
        return {row["name"]: row for row in rows}


def torch_results(device: str, cases: list[str], seconds: float = 1.5) -> dict[str, Json]:
    command = [sys.executable, str(TOOLS / "torch_peer.py"), "--device", device, "--seconds", str(seconds)]
    # Several processes may compile at once, and each would start a worker for every core.
    lines = output_of([*command, *cases], {"TORCHINDUCTOR_COMPILE_THREADS": "4", **os.environ})
    return {result["case"]: result for result in map(json.loads, lines.splitlines())}


def best_case(workload: Workload) -> str:
    return f"{workload.config}:{workload.precision}:best"


def norm_case(norm: str, dtype: str) -> str:
    return f"{norm.replace('_', '')}:{dtype}:best"


def torch_on_gpu(device: str) -> dict[str, Json]:
    cases = [best_case(workload) for workload in GPU_WORKLOADS] + [norm_case(*norm) for norm in NORMS]
    with ThreadPoolExecutor(len(cases)) as pool:  # only to fill the compiler's cache
        list(pool.map(lambda case: torch_results(device, [case], 0.01), cases))
    # The first case of a process has a peak of memory that is all its own.
    cases.sort(key=lambda case: case != best_case(GPT2))
    return torch_results(device, [*cases, ADAM])


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def microseconds(timing: Json) -> float:
    return 1e3 * float(timing["median"])


def step_table(ours: Halfstep, summaries: dict[Workload, Json], torch: dict[str, Json]) -> Table:
    table = [["step, ms", "PyTorch", "Halfstep", "speed-up", "at O2", "speed-up"]]
    for workload, summary in summaries.items():
        theirs = torch[best_case(workload)]["ms"]
        times = [summary["step_ms"]]
        if workload.precision != "fp32":
            times.append(ours.train(workload, "amp.opt_level=O2")["step_ms"])
        cells = [cell for ms in times for cell in (f"{ms:.3f}", ratio(theirs / ms))]
        table.append([workload.name, f"{theirs:.3f}", *cells])
    return table


def memory_table(ours: Halfstep, plain: Json, torch: dict[str, Json]) -> Table:
    theirs = torch[best_case(GPT2)]["peak_mib"]
    table = [["peak memory, MiB", "PyTorch", "Halfstep", "ratio", "step, ms"]]
    recomputed = ours.train(GPT2, *RECOMPUTED)
    for name, summary in ((GPT2.name, plain), ("with `train.recompute`", recomputed)):
        peak = summary["peak_memory_bytes"] / MIB
        table.append([name, str(theirs), f"{peak:.0f}", ratio(peak / theirs), f"{summary['step_ms']:.1f}"])
    return table


def kernel_table(ours: Halfstep, torch: dict[str, Json]) -> Table:
    table = [["kernels, us", "PyTorch", "Halfstep", "speed-up", "floor", "over the floor"]]

    def add(name: str, case: str, row: Json) -> None:
        theirs, us = 1e3 * torch[case]["ms"], microseconds(row["fused"]["ms"])
        floor = microseconds(row["floor_ms"]) if row["floor_ms"] else us * row["fused"]["share_of_copy"]
        table.append(
            [name, f"{theirs:.1f}", f"{us:.1f}", ratio(theirs / us), f"{floor:.1f}", ratio(us / floor)]
        )

    norms = ours.bench("norm")
    for norm, dtype in NORMS:
        add(f"{norm}, 16384 x 1024, {dtype}", norm_case(norm, dtype), norms[f"{norm} {dtype}"])
    add("Adam, 60 x Linear(512, 512)", ADAM, ours.bench("adam")["update alone"])
    return table


def width_flags(width: int) -> list[str]:
    return ["--width", str(width), "--seq-len", str(512 * 1024 // width)]


def norm_width_table(ours: Halfstep) -> Table:
    table = [["over the floor, at width", *(f"{norm}, {dtype}" for norm, dtype in NORMS)]]
    for width in NORM_WIDTHS:
        rows = ours.bench("norm", *width_flags(width))
        timings = [rows[f"{norm} {dtype}"] for norm, dtype in NORMS]
        over = [microseconds(row["fused"]["ms"]) / microseconds(row["floor_ms"]) for row in timings]
        table.append([str(width), *map(ratio, over)])
    return table


def growth_table(ours: Halfstep, base: Json) -> Table:
    table = [[f"{TINY.name}, with ten times the", "time", "peak memory"]]
    for name, setting in GROWTHS.items():
        grown = ours.train(TINY, setting, "train.steps=100")
        table.append([name, *(ratio(grown[key] / base[key]) for key in ("step_ms", "peak_memory_bytes"))])
    return table


def start_up_seconds(ours: Halfstep) -> float:
    start = time.perf_counter()
    ours.train(TINY, "train.steps=1")
    return time.perf_counter() - start


def start_up_line(ours: Halfstep) -> str:
    seconds = start_up_seconds(ours)
    return f"A whole run of {TINY.name} for one step, from start to exit, takes {seconds:.1f} s."


def cpu_round(ours: Halfstep, workload: Workload) -> list[float]:
    """A shared CPU's speed drifts, so each ratio is of runs that are close in time."""
    case = f"{workload.config}:fp32:fused"
    theirs = torch_results("cpu", [case], 5)[case]["ms"]
    ms, *halves = (ours.train(workload, f"amp.precision={p}")["step_ms"] for p in ("fp32", "fp16", "bf16"))
    return [theirs, ms, theirs / ms, *(half / ms for half in halves)]


def cpu_table(ours: Halfstep) -> Table:
    table = [["step, ms", "PyTorch", "Halfstep", "speed-up", "fp16 over fp32", "bf16 over fp32"]]
    for workload in CPU_WORKLOADS:
        theirs, ms, *ratios = zip(*(cpu_round(ours, workload) for _ in range(5)), strict=True)
        times = [f"{statistics.median(rounds):.1f}" for rounds in (theirs, ms)]
        spreads = [f"{ratio(statistics.median(r))} ({min(r):.2f}-{max(r):.2f})" for r in ratios]
        table.append([workload.name, *times, *spreads])
    return table


Measurement = Callable[[Halfstep], dict[str, float]]


def step_ms(workload: Workload, settings: tuple[str, ...], ours: Halfstep) -> dict[str, float]:
    return {" ".join([workload.name, *settings[:1]]): ours.train(workload, *settings)["step_ms"]}


def bench_ms(name: str, flags: list[str], ours: Halfstep) -> dict[str, float]:
    rows = ours.bench(name, *flags)
    times = {row: found["fused"]["ms"] for row, found in rows.items()}
    times |= {f"{row}, floor": found["floor_ms"] for row, found in rows.items() if found["floor_ms"]}
    return {" ".join([row, *flags[:2]]): timing["median"] for row, timing in times.items()}


def measurements(device: str) -> Iterator[Measurement]:
    """All of Halfstep's times in the other tables."""
    if device == "cpu":
        for workload in CPU_WORKLOADS:
            for precision in ("fp32", "fp16", "bf16"):
                yield partial(step_ms, workload, (f"amp.precision={precision}",))
        return
    for workload in GPU_WORKLOADS:
        yield partial(step_ms, workload, ())
        if workload.precision != "fp32":
            yield partial(step_ms, workload, ("amp.opt_level=O2",))
    yield partial(step_ms, GPT2, RECOMPUTED)
    for setting in GROWTHS.values():
        yield partial(step_ms, TINY, (setting, "train.steps=100"))
    yield partial(bench_ms, "adam", [])
    for flags in ([], *map(width_flags, NORM_WIDTHS)):
        yield partial(bench_ms, "norm", flags)
    yield lambda ours: {"a whole run of one step": 1e3 * start_up_seconds(ours)}


def builds_table(ours: Halfstep, other: Halfstep, rounds: int) -> Table:
    """The builds take turns, and who goes first changes, so that drift favours neither."""
    table = [["ms", "the other build", "this build", "ratio"]]
    for measure in measurements(ours.device):
        times: dict[Halfstep, list[dict[str, float]]] = {ours: [], other: []}
        for index in range(rounds):
            for build in (ours, other) if index % 2 == 0 else (other, ours):
                times[build].append(measure(build))
        for name in times[ours][0]:
            before, after = (statistics.median(each[name] for each in times[b]) for b in (other, ours))
            table.append([name, f"{before:.4g}", f"{after:.4g}", f"{after / before:.3f}x"])
    return table


def show(table: Table) -> None:
    columns = len(table[0])
    for row in (table[0], ["---"] * columns, *table[1:]):
        print("| " + " | ".join(row + [""] * (columns - len(row))) + " |")
    print(flush=True)


def compare_on_gpu(ours: Halfstep, chart: Path | None) -> None:
    torch = torch_on_gpu(ours.device)
    summaries = {workload: ours.train(workload) for workload in GPU_WORKLOADS}
    card = summaries[TINY]["device_name"]
    print(f"On one {card}:\n")
    show(step_table(ours, summaries, torch))
    if chart:
        bars = [
            Bars(w.name, torch[best_case(w)]["ms"], summary["step_ms"]) for w, summary in summaries.items()
        ]
        chart.write_text(bar_chart(f"Training speed on one {card}", bars))
    show(memory_table(ours, summaries[GPT2], torch))
    show(kernel_table(ours, torch))
    show(norm_width_table(ours))
    show(growth_table(ours, summaries[TINY]))
    print(start_up_line(ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--halfstep", default=str(TOOLS.parent / "build" / "bin" / "halfstep"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--chart", type=Path, help="an SVG file for a chart of the GPU's steps")
    parser.add_argument(
        "--against", help="another build's halfstep program, to compare with in place of PyTorch"
    )
    parser.add_argument("--rounds", type=int, default=3, help="with --against: the runs of each row")
    args = parser.parse_args()
    ours = Halfstep(args.halfstep, args.device)
    if args.against:
        show(builds_table(ours, Halfstep(args.against, args.device), args.rounds))
    elif args.device == "cpu":
        show(cpu_table(ours))
    else:
        compare_on_gpu(ours, args.chart)


if __name__ == "__main__":
    main()
