#!/usr/bin/env python3
"""Time whole commands from start to exit, with the shipped configs, on random models of published shapes.

speed.py prints the same table. With --phases, the lines of each command's log are shown with their times.
"""

import argparse
import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import encoder_speed
from fine_tuning_speed import write_model
from random_text import random_words
from timed_command import Timed, time_command
from timing import PROGRAM, Halfstep, Table, show

CHATS = 3000
TEXTS = 50_000
JOBS = ("lora", "finetune", "first-step", "classify")


@dataclass(frozen=True)
class Jobs:
    ours: Halfstep
    models: Path
    tokenizer: str
    shows_phases: bool = False

    def run(self, *arguments: str | Path, until: str = "") -> Timed:
        timed = time_command([self.ours.program, *map(str, arguments)], until)
        for seconds, line in timed.lines:
            if self.shows_phases and "left" not in line.split()[-1:]:
                print(f"{seconds:7.2f} s  {line.partition(' ')[2].rstrip()[:200]}")
        return timed

    def chats(self) -> Path:
        """Of about 350 tokens, some of over 1000, with answers half as long as the questions."""
        generator, path = random.Random(0), self.models / "chats.jsonl"
        with path.open("w") as file:
            for _ in range(CHATS):
                third = 1 + int(generator.lognormvariate(5.6, 0.55) / 3)
                turns = {"user": 2 * third, "assistant": third}
                messages = [
                    {"role": role, "content": random_words(generator, count)} for role, count in turns.items()
                ]
                print(json.dumps({"messages": messages}), file=file)
        return path

    def train(self, config: str, model: str, length: str, until: str = "") -> Timed:
        write_model(self.models, model, self.tokenizer)
        flags = ["--model", str(self.models / model), "--data", str(self.chats()), "--set", length]
        flags += ["--set", f"device={self.ours.device}"]
        with tempfile.TemporaryDirectory(dir=self.models) as folder:
            return self.run("train", config, *flags, "--out", Path(folder, "run"), until=until)

    def classify(self) -> Timed:
        model, _ = encoder_speed.write_files(encoder_speed.CASES[0], self.models)
        generator, path = random.Random(0), self.models / "texts.jsonl"
        words = [f"w{i}" for i in range(4, 30_000)]
        with path.open("w") as file:
            for _ in range(TEXTS):
                text = " ".join(generator.choices(words, k=generator.randint(50, 150)))
                print(json.dumps({"text": text}), file=file)
        return self.run("predict", model, "--data", path, "--device", self.ours.device)

    def row(self, job: str) -> list[str]:
        if job == "classify":
            name, timed = f"BERT-base classifies {TEXTS:,} texts of about 100 tokens", self.classify()
        elif job == "first-step":
            name = "llama_8b with `lora.yaml`, to the end of its first step"
            timed = self.train("lora.yaml", "llama_8b", "train.steps=1", until="step 1/1")
        else:
            name = f"qwen3_06 with `{job}.yaml`, one epoch of {CHATS} chats"
            timed = self.train(f"{job}.yaml", "qwen3_06", "train.epochs=1")
        return [name, f"{timed.seconds:.1f}", timed.found(r"\d+ cut, \d+ dropped")]

    def table(self, jobs: tuple[str, ...] = JOBS) -> Table:
        return [["from start to exit", "seconds", "records"], *map(self.row, jobs)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="a folder that keeps the random models and the records")
    parser.add_argument("--halfstep", default=str(PROGRAM))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for the models")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--phases", action="store_true")
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    runner = Jobs(Halfstep(args.halfstep, args.device), args.models, args.tokenizer, args.phases)
    show(runner.table(tuple(args.jobs)))
