#!/usr/bin/env python3
"""Time Halfstep and PyTorch on the reference workloads, one after the other; print Markdown tables.

On a GPU, PyTorch runs at its best: compiled, with fused AdamW, in one CUDA graph. On the CPU it runs
with fused AdamW. Halfstep is timed as `train` runs, with fresh batches and metrics. Needs torch and
`tools/run build`. With --against, it times the same rows for two builds of Halfstep, and needs no torch.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import encoder_speed
from answers_speed import answers_table, cpu_answers_table
from cpu_speed import CPU_WORKLOADS, compare_on_cpu
from decoding_speed import decoding_table
from family_speed import family_table
from fine_tuning_speed import fine_tuning_table
from job_speed import Jobs
from shapes import GPTS, LLAMAS
from speed_chart import Bars, bar_chart
from timing import (
    CHARACTERS,
    MIB,
    NO_CHECKPOINTS,
    PROGRAM,
    Halfstep,
    Json,
    Table,
    Workload,
    beside,
    output_of,
    peer_command,
    ratio,
    show,
    time_peers,
    torch_results,
    warm_peers,
)


def shaped(shape: str, steps: int) -> Workload:
    if shape in LLAMAS:
        return Workload("llama", "bf16", steps, LLAMAS[shape].settings(), shape)
    return Workload("gpt2", "bf16", steps, GPTS[shape].settings(), shape)


TINY = Workload("tiny", "bf16", 1000)
GPT2 = Workload("gpt2", "bf16", 30)
SMOL = shaped("smol", 30)
QWENS = [shaped("qwen05", 20), shaped("qwen15", 16)]
GPU_WORKLOADS = [
    TINY,
    Workload("tiny", "fp16", 1000),
    Workload("tiny", "fp32", 400),
    Workload("bert", "bf16", 300),
    Workload("char", "bf16", 300, CHARACTERS),
    shaped("llama", 500),
    GPT2,
    SMOL,
    *QWENS,
]
FP8_WORKLOADS = {workload: replace(workload, precision="fp8") for workload in (GPT2, *QWENS)}
AMPERE_WORKLOADS = [TINY, GPT2, SMOL]
OTHER_SHAPES = [shaped(name, 60) for name in GPTS if name.startswith("gpt_")] + [
    shaped(name, 20) for name in LLAMAS if name.startswith("llama_")
]
LARGE_SHAPES = ("qwen05", "qwen15", "llama_wide")  # too large to wait on the GPU beside others
O2 = ("amp.opt_level=O2",)
TABLES = (
    "steps",
    "fp8",
    "muon",
    "shapes",
    "encoders",
    "decoding",
    "kernels",
    "fine-tuning",
    "families",
    "jobs",
    "answers",
)
NORMS = [(norm, dtype) for norm in ("layer_norm", "rms_norm") for dtype in ("fp32", "bf16")]
ADAM = "adam_update:fp32:graph"
RECOMPUTED = ("train.recompute=true", "train.steps=12")
NORM_WIDTHS = (256, 768, 2048, 8192)
GROWTHS = {"batch": "data.batch_size=320", "depth": "model.layers=40", "length": "data.seq_len=1280"}


def peer_of(workload: Workload) -> list[str]:
    shape = workload.shape or workload.config
    script = "llama_peer.py" if shape in LLAMAS else "torch_peer.py"
    return peer_command(script, f"{shape}:{workload.precision}:best")


def norm_case(norm: str, dtype: str) -> str:
    return f"{norm.replace('_', '')}:{dtype}:best"


def microseconds(timing: Json) -> float:
    return 1e3 * float(timing["median"])


PEER_RESULTS: dict[Workload, Json] = {}  # several tables share them


def peer_results(workloads: list[Workload]) -> dict[Workload, Json]:
    new = [workload for workload in workloads if workload not in PEER_RESULTS]
    small = [workload for workload in new if workload.shape not in LARGE_SHAPES]
    for group in (small, *([workload] for workload in new if workload not in small)):
        PEER_RESULTS.update(zip(group, time_peers(list(map(peer_of, group))), strict=True))
    return {workload: PEER_RESULTS[workload] for workload in workloads}


def step_table(ours: Halfstep, workloads: list[Workload], chart: Path | None = None) -> Table:
    table = [["step", "PyTorch, ms", "Halfstep", "speed-up", "PyTorch, peak MiB", "Halfstep", "ratio"]]
    bars = []
    for workload, theirs in peer_results(workloads).items():
        summary = ours.train(workload, NO_CHECKPOINTS)
        table.append([workload.name, *beside(theirs, summary, 3)])
        bars.append(Bars(workload.name, theirs["ms"], summary["step_ms"]))
    if chart:
        chart.write_text(bar_chart(f"Training speed on one {summary['device_name']}", bars))
    return table


def fp8_table(ours: Halfstep) -> Table:
    """Each ratio is to the better of PyTorch's two precisions."""
    peaks = ["PyTorch bf16, peak MiB", "PyTorch fp8", "Halfstep fp8", "ratio"]
    table = [["step", "PyTorch bf16, ms", "PyTorch fp8", "Halfstep fp8", "speed-up", *peaks]]
    for in_bf16, in_fp8 in FP8_WORKLOADS.items():
        theirs = peer_results([in_bf16, in_fp8]).values()
        summary = ours.train(in_fp8, NO_CHECKPOINTS)
        ms = [*(run["ms"] for run in theirs), summary["step_ms"]]
        mib = [*(run["peak_mib"] for run in theirs), summary["peak_memory_bytes"] // MIB]
        times = [*(f"{each:.1f}" for each in ms), ratio(min(ms[:2]) / ms[2])]
        table.append([in_fp8.shape or in_fp8.config, *times, *map(str, mib), ratio(mib[2] / min(mib[:2]))])
    return table


def muon_table(ours: Halfstep) -> Table:
    table = [["step", "AdamW, ms", "Muon", "ratio"]]
    for workload in (GPT2, SMOL):
        adamw = ours.train(workload, NO_CHECKPOINTS)["step_ms"]
        muon = ours.train(workload, "optimizer.kind=muon", NO_CHECKPOINTS)["step_ms"]
        table.append([workload.name, f"{adamw:.2f}", f"{muon:.2f}", f"{muon / adamw:.3f}x"])
    return table


def turing_table(ours: Halfstep) -> Table:
    fp32, fp16 = (ours.train(replace(TINY, precision=each))["step_ms"] for each in ("fp32", "fp16"))
    row = [TINY.config, f"{fp32:.3f}", f"{fp16:.3f}", ratio(fp32 / fp16)]
    return [["step, emulating Turing", "fp32, ms", "fp16", "speed-up"], row]


def settings_table(ours: Halfstep) -> Table:
    table = [["with one setting", "step, ms", "peak MiB"]]
    for workload, settings in ((TINY, O2), (GPT2, O2), (GPT2, RECOMPUTED)):
        run = ours.train(workload, *settings, NO_CHECKPOINTS)
        peak = run["peak_memory_bytes"] // MIB
        table.append([f"{workload.name}, `{settings[0]}`", f"{run['step_ms']:.3f}", str(peak)])
    return table


def kernel_table(ours: Halfstep) -> Table:
    torch = torch_results(ours.device, [*(norm_case(*norm) for norm in NORMS), ADAM], 0.5)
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


def growth_table(ours: Halfstep) -> Table:
    base = ours.train(TINY)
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


Measurement = Callable[[Halfstep], dict[str, float]]


def step_ms(workload: Workload, settings: tuple[str, ...], ours: Halfstep) -> dict[str, float]:
    name = " ".join([workload.name, *settings[:1]])
    return {name: ours.train(workload, *settings, NO_CHECKPOINTS)["step_ms"]}


def bench_ms(name: str, flags: list[str], ours: Halfstep) -> dict[str, float]:
    rows = ours.bench(name, *flags)
    times = {row: found["fused"]["ms"] for row, found in rows.items()}
    times |= {f"{row}, floor": found["floor_ms"] for row, found in rows.items() if found["floor_ms"]}
    return {" ".join([row, *flags[:2]]): timing["median"] for row, timing in times.items()}


def measurements(device: str) -> Iterator[Measurement]:
    """Halfstep's times in the tables of steps and kernels."""
    if device == "cpu":
        for workload in CPU_WORKLOADS:
            for precision in ("fp32", "fp16", "bf16"):
                yield partial(step_ms, workload, (f"amp.precision={precision}",))
        return
    for workload in GPU_WORKLOADS:
        yield partial(step_ms, workload, ())
        if workload.precision != "fp32" and not workload.shape:
            yield partial(step_ms, workload, O2)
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


def warm_up(tables: list[str]) -> None:
    commands = {
        "steps": list(map(peer_of, GPU_WORKLOADS)),
        "fp8": list(map(peer_of, [*FP8_WORKLOADS, *FP8_WORKLOADS.values()])),
        "shapes": list(map(peer_of, OTHER_SHAPES)),
        "encoders": [encoder_speed.peer_of(case, "cuda") for case in encoder_speed.CASES],
        "kernels": [peer_command("torch_peer.py", *(norm_case(*norm) for norm in NORMS))],
    }
    distinct = {tuple(command) for table in tables for command in commands.get(table, [])}
    warm_peers(list(map(list, distinct)))


def has_fp8(ours: Halfstep) -> bool:
    doctor = json.loads(output_of([ours.program, "doctor", "--device", ours.device, "--json"]))
    return "fp8" in doctor["device"]["tensor_core_types"]


def runnable(ours: Halfstep, tables: list[str]) -> list[str]:
    if "fine-tuning" in tables and not find_spec("unsloth"):
        print("The table of fine-tuning is left out: it needs the package unsloth.\n")
        tables = [table for table in tables if table != "fine-tuning"]
    if "fp8" not in tables or (has_fp8(ours) and find_spec("torchao")):
        return tables
    print("The FP8 table is left out: it needs a GPU with FP8 and the package torchao.\n")
    return [table for table in tables if table != "fp8"]


def compare_on_gpu(ours: Halfstep, tables: list[str], chart: Path | None) -> None:
    print(f"On one {ours.train(TINY, 'train.steps=1')['device_name']}:\n")
    if "steps" in tables:
        show(step_table(ours, GPU_WORKLOADS, chart))
        show(settings_table(ours))
    if "fp8" in tables:
        show(fp8_table(ours))
    if "muon" in tables:
        show(muon_table(ours))
    if "shapes" in tables:
        show(step_table(ours, OTHER_SHAPES))
    if "encoders" in tables:
        with tempfile.TemporaryDirectory() as folder:
            show(encoder_speed.encoder_table(ours, encoder_speed.CASES, Path(folder)))
    if "decoding" in tables:
        show(decoding_table(ours))
    if "kernels" in tables:
        show(kernel_table(ours))
        show(norm_width_table(ours))
        show(growth_table(ours))
        print(start_up_line(ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--halfstep", default=str(PROGRAM))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--chart", type=Path, help="an SVG file for a chart of the GPU's steps")
    parser.add_argument(
        "--against", help="another build's halfstep program, to compare with in place of PyTorch"
    )
    parser.add_argument(
        "--rounds", type=int, help="the runs of each row: 3 with --against, else 5 on the CPU"
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="only these, on a GPU")
    parser.add_argument("--models", type=Path, help="a folder that keeps the random models of fine-tuning")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for those models")
    parser.add_argument("--ampere", help="a halfstep program built for 8.0, to time under emulation too")
    parser.add_argument("--turing", help="the same for 7.5")
    parser.add_argument("--no-warm-up", action="store_true", help="if the compiler's cache is already filled")
    args = parser.parse_args()
    ours = Halfstep(args.halfstep, args.device)
    if args.against:
        show(builds_table(ours, Halfstep(args.against, args.device), args.rounds or 3))
    elif args.device == "cpu":
        rounds = args.rounds or 5
        if args.tables != ["answers"]:
            compare_on_cpu(ours, rounds)
        if "answers" in args.tables:
            with tempfile.TemporaryDirectory() as folder:
                show(cpu_answers_table(ours, args.tokenizer, Path(folder, "prompts.jsonl"), rounds))
    else:
        tables = runnable(ours, args.tables)
        if not args.no_warm_up:
            warm_up(tables)
        compare_on_gpu(ours, tables, args.chart)
        with tempfile.TemporaryDirectory() as folder:
            models = args.models or Path(folder)
            if "fine-tuning" in tables:
                show(fine_tuning_table(ours, models, args.tokenizer, has_fp8(ours)))
            if "families" in tables:
                show(family_table(ours, models, args.tokenizer))
            if "jobs" in tables:
                show(Jobs(ours, models, args.tokenizer).table())
            if "answers" in tables:
                show(answers_table(ours, models, args.tokenizer))
        if args.ampere:
            print("Emulating Ampere:\n")
            show(step_table(Halfstep(args.ampere, args.device, "80"), AMPERE_WORKLOADS))
        if args.turing:
            show(turing_table(Halfstep(args.turing, args.device, "75")))


if __name__ == "__main__":
    main()
