"""How fast `generate` decodes, for speed.py."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shapes import LLAMAS
from timing import Halfstep, Table

DECODED_TOKENS = 1024
FIRST_LETTER = 0x20000
SAMPLING = ("--temperature 0", "--temperature 1", "--top-k 50 --top-p 0.9")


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
        data = f"data={{path: {text}, tokenizer: char, batch_size: 1}}"
        ours.write_model("llama.yaml", model, *LLAMAS["smol"].settings(), data)
        yield model


def decoding_table(ours: Halfstep) -> Table:
    table = [[f"decoding {DECODED_TOKENS} tokens of smol, bf16", "tokens/s"]]
    with random_smol(ours) as model:
        for flags in SAMPLING:
            table.append([f"`{flags}`", f"{tokens_a_second(ours, model, flags, 'bf16', DECODED_TOKENS):.0f}"])
    return table
