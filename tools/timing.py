"""What the scripts that time Halfstep share: running it and its peers, and printing tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parent
PROGRAM = TOOLS.parent / "build/bin/halfstep"
MIB = 1 << 20
NO_CHECKPOINTS = "train.checkpoints=false"
CHARACTERS = ("model.vocab_size=65", "data.tokenizer=auto")

Json = dict[str, Any]
Table = list[list[str]]


@dataclass(frozen=True)
class Workload:
    config: str
    precision: str
    steps: int
    settings: tuple[str, ...] = ()
    shape: str = ""  # its name in shapes.py, if that is not the config's

    @property
    def name(self) -> str:
        return f"{self.shape or self.config}, {self.precision}"


def output_of(command: list[str], environment: dict[str, str] | None = None, typed: str = "") -> str:
    done = subprocess.run(command, input=typed.encode(), capture_output=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
    return done.stdout.decode()


def set_flags(settings: list[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


@dataclass(frozen=True)
class Halfstep:
    program: str
    device: str
    emulated: str = ""  # an older GPU's architecture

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
            flags = set_flags(settings)
            environment = {**os.environ, "HALFSTEP_EMULATE_ARCH": self.emulated} if self.emulated else None
            output_of([self.program, "train", "--config", f"{workload.config}.yaml", *flags], environment)
            summary: Json = json.loads(Path(folder, "run", "summary.json").read_text())
            return summary

    def write_model(self, config: str, folder: Path, *settings: str) -> None:
        """With random weights, and no optimizer state."""
        keys = [*settings, "optimizer={kind: sgd, momentum: 0}", f"train={{steps: 0, out_dir: {folder}}}"]
        flags = set_flags([*keys, "data.val_fraction=0", f"device={self.device}"])
        output_of([self.program, "train", "--config", config, *flags])

    def bench(self, name: str, *flags: str) -> dict[str, Json]:
        command = [self.program, "bench", "--device", self.device, "--json", "--seconds", "0.1"]
        rows = json.loads(output_of([*command, name, *flags]))[name]["rows"]
        return {row["name"]: row for row in rows}


def peer_environment() -> dict[str, str]:
    """Several processes may compile at once, and each would start a worker for every core."""
    return {"TORCHINDUCTOR_COMPILE_THREADS": "2", **os.environ}


def peer_command(script: str, *arguments: str) -> list[str]:
    return [sys.executable, str(TOOLS / script), *arguments]


def torch_results(device: str, cases: list[str], seconds: float = 1.5) -> dict[str, Json]:
    command = peer_command("torch_peer.py", "--device", device, "--seconds", str(seconds), *cases)
    lines = output_of(command, peer_environment())
    return {result["case"]: result for result in map(json.loads, lines.splitlines())}


def add_peer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--warm", action="store_true", help="only fill the compiler's cache")
    parser.add_argument("--wait", action="store_true", help="before timing, say ready and wait for a line")


def await_turn(args: argparse.Namespace) -> None:
    """A peer's side of `time_peers`."""
    if args.wait:
        input("ready\n")


def warm_peers(commands: list[list[str]]) -> None:
    """Fills the compiler's cache, for all at once. One may run out of memory beside the others, after it
    has compiled, so errors are left for the timed run to report."""
    run = partial(subprocess.run, capture_output=True, env=peer_environment())
    with ThreadPoolExecutor(max(1, len(commands))) as pool:
        list(pool.map(run, [[*command, "--warm"] for command in commands]))


def time_peers(commands: list[list[str]]) -> list[Json]:
    """Each has a process of its own, so that its peak of memory is its own. All get ready at once,
    and then have the device in turn."""
    pipe, environment = subprocess.PIPE, peer_environment()
    processes = [
        subprocess.Popen([*command, "--wait"], stdin=pipe, stdout=pipe, text=True, env=environment)
        for command in commands
    ]
    for process in processes:
        assert process.stdout
        while process.stdout.readline() not in ("ready\n", ""):
            pass
    results = []
    for command, process in zip(commands, processes, strict=True):
        lines, _ = process.communicate("go\n")
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} failed")
        results.append(json.loads(lines.splitlines()[-1]))
    return results


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def beside(theirs: Json | None, ours: Json, decimals: int = 1) -> list[str]:
    """The cells of a step's time and peak memory: the peer's, if there is one, ours, and their ratio."""
    ms, peak = ours["step_ms"], ours["peak_memory_bytes"] // MIB
    if not theirs:
        return ["", f"{ms:.{decimals}f}", "", "", str(peak), ""]
    times = [f"{theirs['ms']:.{decimals}f}", f"{ms:.{decimals}f}", ratio(theirs["ms"] / ms)]
    return [*times, str(theirs["peak_mib"]), str(peak), ratio(peak / theirs["peak_mib"])]


def show(table: Table) -> None:
    columns = len(table[0])
    for row in (table[0], ["---"] * columns, *table[1:]):
        print("| " + " | ".join(row + [""] * (columns - len(row))) + " |")
    print(flush=True)
