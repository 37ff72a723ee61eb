#!/usr/bin/env python3
"""Time Halfstep and PyTorch on the reference workloads, one after the other; print Markdown tables.

On a GPU, PyTorch runs at its best: compiled, with fused AdamW, in one CUDA graph. On the CPU it runs
with fused AdamW. Halfstep is timed as `train` runs, with fresh batches and metrics. Needs torch and
`tools/run build`. With --against, it times the same rows for two builds of Halfstep, and needs no torch.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import encoder_speed
from shapes import GPTS, LLAMAS
from speed_chart import Bars, bar_chart
from timing import (
    MIB,
    NO_CHECKPOINTS,
    TOOLS,
    Halfstep,
    Json,
    Table,
    Workload,
    output_of,
    peer_command,
    peer_environment,
    ratio,
    show,
    time_peers,
    warm_peers,
)


def shaped(shape: str, steps: int) -> Workload:
    if shape in LLAMAS:
        return Workload("llama", "bf16", steps, LLAMAS[shape].settings(), shape)
    return Workload("gpt2", "bf16", steps, GPTS[shape].settings(), shape)


CHARACTERS = ("model.vocab_size=65", "data.tokenizer=auto")
TINY = Workload("tiny", "bf16", 1000)
GPT2 = Workload("gpt2", "bf16", 30)
GPU_WORKLOADS = [
    TINY,
    Workload("tiny", "fp16", 1000),
    Workload("tiny", "fp32", 400),
    Workload("bert", "bf16", 300),
    Workload("char", "bf16", 300, CHARACTERS),
    shaped("llama", 500),
    GPT2,
    shaped("smol", 30),
    shaped("qwen05", 20),
    shaped("qwen15", 16),
]
OTHER_SHAPES = [shaped(name, 60) for name in GPTS if name.startswith("gpt_")] + [
    shaped(name, 20) for name in LLAMAS if name.startswith("llama_")
]
LARGE_SHAPES = ("qwen05", "qwen15", "llama_wide")  # too large to wait on the GPU beside others
DECODED_TOKENS = 1024
CPU_DECODED_TOKENS = 128
FIRST_LETTER = 0x20000
SAMPLING = ("--temperature 0", "--temperature 1", "--top-k 50 --top-p 0.9")
O2 = ("amp.opt_level=O2",)
TABLES = ("steps", "shapes", "encoders", "decoding", "kernels")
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
NORMS = [(norm, dtype) for norm in ("layer_norm", "rms_norm") for dtype in ("fp32", "bf16")]
ADAM = "adam_update:fp32:graph"
RECOMPUTED = ("train.recompute=true", "train.steps=12")
NORM_WIDTHS = (256, 768, 2048, 8192)
GROWTHS = {"batch": "data.batch_size=320", "depth": "model.layers=40", "length": "data.seq_len=1280"}


def torch_results(device: str, cases: list[str], seconds: float = 1.5) -> dict[str, Json]:
    command = peer_command("torch_peer.py", "--device", device, "--seconds", str(seconds), *cases)
    lines = output_of(command, peer_environment())
    return {result["case"]: result for result in map(json.loads, lines.splitlines())}


def peer_of(workload: Workload) -> list[str]:
    shape = workload.shape or workload.config
    script = "llama_peer.py" if shape in LLAMAS else "torch_peer.py"
    return peer_command(script, f"{shape}:{workload.precision}:best")


def norm_case(norm: str, dtype: str) -> str:
    return f"{norm.replace('_', '')}:{dtype}:best"


def microseconds(timing: Json) -> float:
    return 1e3 * float(timing["median"])


def peer_results(workloads: list[Workload]) -> dict[Workload, Json]:
    small = [workload for workload in workloads if workload.shape not in LARGE_SHAPES]
    results: dict[Workload, Json] = {}
    for group in (small, *([workload] for workload in workloads if workload not in small)):
        results.update(zip(group, time_peers(list(map(peer_of, group))), strict=True))
    return results


def step_table(ours: Halfstep, workloads: list[Workload], chart: Path | None = None) -> Table:
    table = [["step", "PyTorch, ms", "Halfstep", "speed-up", "PyTorch, peak MiB", "Halfstep", "ratio"]]
    bars = []
    for workload, theirs in peer_results(workloads).items():
        summary = ours.train(workload, NO_CHECKPOINTS)
        ms, peak = summary["step_ms"], summary["peak_memory_bytes"] / MIB
        times = [f"{theirs['ms']:.3f}", f"{ms:.3f}", ratio(theirs["ms"] / ms)]
        peaks = [str(theirs["peak_mib"]), f"{peak:.0f}", ratio(peak / theirs["peak_mib"])]
        table.append([workload.name, *times, *peaks])
        bars.append(Bars(workload.name, theirs["ms"], ms))
    if chart:
        chart.write_text(bar_chart(f"Training speed on one {summary['device_name']}", bars))
    return table


def settings_table(ours: Halfstep) -> Table:
    table = [["with one setting", "step, ms", "peak MiB"]]
    for workload, settings in ((TINY, O2), (GPT2, O2), (GPT2, RECOMPUTED)):
        run = ours.train(workload, *settings, NO_CHECKPOINTS)
        peak = run["peak_memory_bytes"] // MIB
        table.append([f"{workload.name}, `{settings[0]}`", f"{run['step_ms']:.3f}", str(peak)])
    return table


def tokens_a_second(ours: Halfstep, model: Path, flags: str, precision: str, tokens: int) -> float:
    """From the first token that is printed to the last."""
    command = [ours.program, "generate", str(model), "--device", ours.device, "--precision", precision]
    command += ["--prompt", chr(FIRST_LETTER), "--max-tokens", str(tokens), *flags.split()]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, encoding="utf-8"
    ) as run:
        assert run.stdout
        run.stdout.read(2)
        start = time.perf_counter()
        printed = len(run.stdout.readline().rstrip("\n"))
        return printed / (time.perf_counter() - start)


@contextmanager
def random_smol(ours: Halfstep) -> Iterator[Path]:
    """A model of smol's shape. Each of its tokens is a letter, so that its text counts them."""
    with tempfile.TemporaryDirectory() as name:
        text, model = Path(name, "letters.txt"), Path(name, "model")
        text.write_text("".join(chr(FIRST_LETTER + i) for i in range(LLAMAS["smol"].vocab)), "utf-8")
        settings = [
            *LLAMAS["smol"].settings(),
            f"data={{path: {text}, tokenizer: char, batch_size: 1, val_fraction: 0}}",
            "optimizer={kind: sgd, momentum: 0}",
            f"train={{steps: 0, out_dir: {model}}}",
            f"device={ours.device}",
        ]
        flags = [word for setting in settings for word in ("--set", setting)]
        output_of([ours.program, "train", "--config", "llama.yaml", *flags])
        yield model


def decoding_table(ours: Halfstep) -> Table:
    table = [[f"decoding {DECODED_TOKENS} tokens of smol, bf16", "tokens/s"]]
    with random_smol(ours) as model:
        for flags in SAMPLING:
            table.append([f"`{flags}`", f"{tokens_a_second(ours, model, flags, 'bf16', DECODED_TOKENS):.0f}"])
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


Measurement = Callable[[Halfstep], dict[str, float]]


def step_ms(workload: Workload, settings: tuple[str, ...], ours: Halfstep) -> dict[str, float]:
    return {" ".join([workload.name, *settings[:1]]): ours.train(workload, *settings)["step_ms"]}


def bench_ms(name: str, flags: list[str], ours: Halfstep) -> dict[str, float]:
    rows = ours.bench(name, *flags)
    times = {row: found["fused"]["ms"] for row, found in rows.items()}
    times |= {f"{row}, floor": found["floor_ms"] for row, found in rows.items() if found["floor_ms"]}
    return {" ".join([row, *flags[:2]]): timing["median"] for row, timing in times.items()}


def measurements(device: str) -> Iterator[Measurement]:
    """Halfstep's times in the other tables, for the shipped configs and the kernels."""
    if device == "cpu":
        for workload in CPU_WORKLOADS:
            for precision in ("fp32", "fp16", "bf16"):
                yield partial(step_ms, workload, (f"amp.precision={precision}",))
        return
    for workload in (workload for workload in GPU_WORKLOADS if not workload.shape):
        yield partial(step_ms, workload, ())
        if workload.precision != "fp32":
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
        "shapes": list(map(peer_of, OTHER_SHAPES)),
        "encoders": [encoder_speed.peer_of(case, "cuda") for case in encoder_speed.CASES],
        "kernels": [peer_command("torch_peer.py", *(norm_case(*norm) for norm in NORMS))],
    }
    warm_peers([command for table in tables for command in commands.get(table, [])])


def compare_on_gpu(ours: Halfstep, tables: list[str], chart: Path | None) -> None:
    print(f"On one {ours.train(TINY, 'train.steps=1')['device_name']}:\n")
    if "steps" in tables:
        show(step_table(ours, GPU_WORKLOADS, chart))
        show(settings_table(ours))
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
    parser.add_argument("--halfstep", default=str(TOOLS.parent / "build" / "bin" / "halfstep"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--chart", type=Path, help="an SVG file for a chart of the GPU's steps")
    parser.add_argument(
        "--against", help="another build's halfstep program, to compare with in place of PyTorch"
    )
    parser.add_argument(
        "--rounds", type=int, help="the runs of each row: 3 with --against, else 5 on the CPU"
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="only these, on a GPU")
    parser.add_argument("--no-warm-up", action="store_true", help="if the compiler's cache is already filled")
    args = parser.parse_args()
    ours = Halfstep(args.halfstep, args.device)
    if args.against:
        show(builds_table(ours, Halfstep(args.against, args.device), args.rounds or 3))
    elif args.device == "cpu":
        compare_on_cpu(ours, args.rounds or 5)
    else:
        if not args.no_warm_up:
            warm_up(args.tables)
        compare_on_gpu(ours, args.tables, args.chart)


if __name__ == "__main__":
    main()
