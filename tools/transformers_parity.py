#!/usr/bin/env python3
"""Check Halfstep against the tokenizers, transformers, safetensors and tensorboard packages.

For each model: token ids on 1 MB of mixed text are equal, the fp32 loss is within 1e-3, greedy text
is the same, and after a short fine-tune the export has the same loss. Two models that transformers
initializes cover what the pretrained ones do not. Needs those packages, torch and `tools/run build`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
LOSS_TOLERANCE = 1e-3
SEQ_LEN = 128
NEW_TOKENS = 40
PROMPTS = ["Once upon a time", "The 3 cafés of 東京 are"]
TOKEN_FILE_HEADER = 1024
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PROSE = (
    "The harbour froze in the second week of January, and the ferries stayed where they were. "
    "People who had never walked to the island walked there now, pulling bread and letters on sledges. "
)

Result = tuple[bool, str]


def mixed_text(size: int) -> str:
    generator = random.Random(0)
    odd = "café naïve Ångström e\u0301 Привет مرحبا नमस्ते 東京タワー "
    odd += "你好世界 한국어 😀 👩‍👩‍👧 🇸🇪 ½ ²³ Ⅷ ٣٤ I'm DON'T we'll"
    words = [
        *PROSE.split(),
        *odd.split(),
        "<|endoftext|>",
        "<|im_start|>",
        "<|end_of_text|>",
        "x_1+=2;",
        "...",
    ]
    spaces = [
        *" " * 12,
        "",
        "\n",
        "\r\n",
        "\t",
        "\u00a0",
        "\u3000",
        "\u0085",
        "\u180e",
        "\u2028",
        "\x1c",
        "\x04",
    ]
    blocks = [(0x21, 0x24F), (0x370, 0x52F), (0x3040, 0x30FF), (0x4E00, 0x9FA5), (0x1F300, 0x1F64F)]

    def word() -> str:
        kind = generator.random()
        if kind < 0.1:
            return str(generator.randrange(10 ** generator.randint(1, 12)))
        if kind < 0.2:
            first, last = generator.choice(blocks)
            return "".join(chr(generator.randint(first, last)) for _ in range(generator.randint(1, 6)))
        return generator.choice(words)

    text = ""
    while len(text.encode()) < size:
        text += "".join(
            word() + generator.choice(spaces) * generator.choice([1, 1, 1, 2, 9]) for _ in range(999)
        )
    return text


def as_read(text: str) -> str:
    """What Halfstep reads from a file of this text."""
    return text.replace("\r\n", "\n")


def llama3_style_tokenizer(text: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"), byte_level]
    )
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|begin_of_text|>", "<|end_of_text|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=1001, special_tokens=special, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([text], trainer)
    template = processors.TemplateProcessing(single=f"{special[0]} $A", special_tokens=[(special[0], 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def initialized_models(folder: Path, text: str) -> Iterator[Path]:
    """Untied heads, shards, fp16 and Llama 3's kind of tokenizer."""
    tokenizer = llama3_style_tokenizer(text)
    common = {
        "vocab_size": tokenizer.get_vocab_size(),
        "tie_word_embeddings": False,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "hidden_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
    }
    configs = [
        transformers.LlamaConfig(**common, num_key_value_heads=2, intermediate_size=130),
        transformers.GPT2Config(**common, activation_function="gelu"),
    ]
    torch.manual_seed(0)
    for config in configs:
        path = folder / f"initialized-{config.model_type}"
        transformers.AutoModelForCausalLM.from_config(config).half().save_pretrained(
            path, max_shard_size="200KB"
        )
        tokenizer.save(str(path / "tokenizer.json"))
        yield path


@dataclass
class Checks:
    program: Path
    device: str
    model: Path
    work: Path

    def halfstep(self, *arguments: object, typed: str = "") -> str:
        command = [str(self.program), *map(str, arguments)]
        result = subprocess.run(command, input=typed.encode(), capture_output=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr.decode())
        return result.stdout.decode()

    def in_fp32(self, *arguments: object, typed: str = "") -> str:
        return self.halfstep(*arguments, "--device", self.device, "--precision", "fp32", typed=typed)

    def write(self, name: str, text: str) -> Path:
        (self.work / name).write_bytes(text.encode())
        return self.work / name

    def token_ids(self, text: str) -> Result:
        tokenizer = self.model / "tokenizer.json"
        self.halfstep(
            "tokenize", self.write("mixed.txt", text), "--tokenizer", tokenizer, "--out", self.work / "ids"
        )
        theirs = Tokenizer.from_file(str(tokenizer))
        width = np.uint16 if theirs.get_vocab_size() <= 1 << 16 else np.uint32
        ours = np.fromfile(self.work / "ids/tokens-000000.bin", width, offset=TOKEN_FILE_HEADER).tolist()
        expected = theirs.encode(as_read(text)).ids
        return ours == expected, f"{len(ours)} token ids of {len(text.encode())} bytes"

    def loss(self, ours: Path, theirs: Path, ids: list[int], data: Path) -> Result:
        report = json.loads(self.in_fp32("eval", ours, "--data", data, "--seq-len", SEQ_LEN, "--json"))
        rows = torch.tensor(ids).unfold(0, SEQ_LEN + 1, SEQ_LEN)
        logits = load(theirs)(rows[:, :-1]).logits
        expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()
        return abs(
            report["loss"] - expected
        ) <= LOSS_TOLERANCE, f"loss {report['loss']:.6f} and {expected:.6f}"

    def greedy_text(self, tokenizer: Tokenizer, prompt: str) -> Result:
        ours = self.in_fp32(
            "generate", self.model, "--prompt", prompt, "--temperature", 0, "--max-tokens", NEW_TOKENS
        )
        ids = tokenizer.encode(prompt).ids
        drawn = load(self.model).generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)
        expected = prompt + tokenizer.decode(drawn[0, len(ids) :].tolist())
        return ours == expected + "\n", f"greedy text {ours[:70]!r}"

    def fine_tune(self, data: Path) -> Path:
        run = self.work / "run"
        keys = [
            f"model.init_from={self.model}",
            f"device={self.device}",
            "optimizer.lr=1e-4",
            f"data={{path: {data}, seq_len: 64, batch_size: 2}}",
            f"train={{steps: 5, out_dir: {run}}}",
        ]
        self.halfstep("train", "--config", "tiny.yaml", *(part for key in keys for part in ("--set", key)))
        return run

    def all(self, text: str) -> Iterator[Result]:
        yield self.token_ids(text)
        tokenizer = Tokenizer.from_file(str(self.model / "tokenizer.json"))
        written = PROSE + text[:1200]
        data, sample = self.write("sample.txt", written), as_read(written)
        yield self.loss(self.model, self.model, tokenizer.encode(sample).ids, data)
        for prompt in PROMPTS:
            yield self.greedy_text(tokenizer, prompt)

        run, export = self.fine_tune(data), self.work / "export"
        self.halfstep("export", run, "--out", export)
        ids = transformers.PreTrainedTokenizerFast.from_pretrained(export)(sample)["input_ids"]
        passed, figures = self.loss(run, export, ids, data)
        yield passed, f"{figures}, fine-tuned and exported"
        # AutoTokenizer may depart from the export's file only as it does from the base model's.
        by_class = transformers.AutoTokenizer.from_pretrained(export)(sample)["input_ids"]
        of_base = transformers.AutoTokenizer.from_pretrained(self.model)(sample)["input_ids"]
        yield by_class in (ids, of_base), "AutoTokenizer's ids for the export"
        yield read_run(run)


def load(folder: Path) -> transformers.PreTrainedModel:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        sys.exit(f"{folder} lacks {report['missing_keys']}")
    return model.eval()


def read_run(run: Path) -> Result:
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run)).Reload()
    same = all(
        [(e.step, e.value) for e in events.Scalars(tag)]
        == [(m["step"], np.float32(m[tag])) for m in lines if tag in m]
        for tag in ("loss", "lr", "grad_norm", "loss_scale", "val_loss")
    )
    finite = []
    for path in run.glob("checkpoints/*/*.safetensors"):
        with safe_open(path, "pt") as file:
            finite += [bool(file.get_tensor(name).isfinite().all()) for name in file.offset_keys()]
    return same and len(finite) > 0 and all(finite), f"TensorBoard's scalars, and {len(finite)} tensors"


def local_folder(model: str) -> Path:
    return Path(
        model
        if Path(model).is_dir()
        else snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "vocab.txt"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="folders, or names on the Hugging Face hub")
    parser.add_argument("--halfstep", type=Path, default=Path(__file__).parents[1] / "build/bin/halfstep")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    text = mixed_text(1 << 20)
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folders = {path.name: path for path in initialized_models(Path(name), text)}
        for label, model in (folders | {model: local_folder(model) for model in args.models}).items():
            print(label)
            with tempfile.TemporaryDirectory() as work:
                for passed, what in Checks(args.halfstep, args.device, model, Path(work)).all(text):
                    print(f"  {'ok' if passed else 'FAILED':7}{what}", flush=True)
                    failures += not passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
