"""What the checks against transformers share: running Halfstep on a model, and printing the results."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from timing import PROGRAM, output_of, set_flags

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-4
PROSE = (
    "The harbour froze in the second week of January, and the ferries stayed where they were. "
    "People who had never walked to the island walked there now, pulling bread and letters on sledges. "
)

Record = dict[str, Any]
Result = tuple[bool, str]


@dataclass
class Checks:
    program: Path
    device: str
    model: Path
    work: Path

    def all(self) -> Iterator[Result]:
        raise NotImplementedError

    def halfstep(self, *arguments: object, typed: str = "") -> str:
        return output_of([str(self.program), *map(str, arguments)], typed=typed)

    def in_fp32(self, *arguments: object, typed: str = "") -> str:
        return self.halfstep(*arguments, "--device", self.device, "--precision", "fp32", typed=typed)

    def file_of(self, records: list[Record]) -> Path:
        (self.work / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return self.work / "records.jsonl"

    def train(self, name: str, config: str, *keys: str) -> Path:
        run = self.work / name
        common = [f"model.init_from={self.model}", f"device={self.device}", "amp.precision=fp32"]
        self.halfstep("train", "--config", config, *set_flags([*common, f"train.out_dir={run}", *keys]))
        return run

    def export(self, run: Path, *flags: str) -> Path:
        folder = Path(f"{run}-export{''.join(flags)}")
        self.halfstep("export", run, "--out", folder, *flags)
        return folder


def within(ours: object, theirs: object, what: str, tolerance: float = TOLERANCE) -> Result:
    worst = (torch.as_tensor(ours) - torch.as_tensor(theirs)).abs().max().item()
    return worst <= tolerance, f"{what} within {worst:.1e}"


def metrics_of(run: Path) -> list[Record]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def load(
    folder: Path, auto: str = "AutoModelForCausalLM", is_whole: bool = True
) -> transformers.PreTrainedModel:
    model, report = getattr(transformers, auto).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if is_whole and (report["missing_keys"] or report["unexpected_keys"]):
        sys.exit(f"{folder}: {report}")
    return model.eval()


def local_folder(model: str) -> Path:
    files = ["*.json", "*.safetensors", "vocab.txt"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))


def random_decoders(folder: Path) -> Iterator[Path]:
    """A small model of each family, in shards of fp16, with the chat model's tokenizer."""
    common = {"vocab_size": 49152, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    spread = {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    gated = {"num_key_value_heads": 2, "intermediate_size": 80}
    llama3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
    llama3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    granite = {"embedding_multiplier": 12.0, "attention_multiplier": 0.0625, "residual_multiplier": 0.22}
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    window = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
    longrope = {"rope_type": "longrope", "short_factor": [1, 1.2, 2], "long_factor": [2, 5, 9]}
    phi4 = {"partial_rotary_factor": 0.5, "rope_parameters": longrope, "tie_word_embeddings": True}
    families: dict[str, Record] = {
        "llama-linear": {**gated, "rope_parameters": {"rope_type": "linear", "factor": 4.0}},
        "llama-3": {**gated, "head_dim": 32, "rope_parameters": llama3, "tie_word_embeddings": True},
        "qwen2": gated,
        "qwen3": {**gated, "head_dim": 16},
        "gpt2": {},
        "gpt2-untied": {"tie_word_embeddings": False, "activation_function": "gelu"},
        "mistral": {**gated, "head_dim": 16, "sliding_window": None},
        "smollm3": {**gated, "no_rope_layer_interval": 2},
        "granite": {**gated, **granite, "logits_scaling": 8.0},
        "mistral-window": {**gated, "sliding_window": 9},
        "qwen3-window": {**gated, **window, "head_dim": 16, "use_sliding_window": True},
        "qwen2-yarn": {**gated, "rope_parameters": yarn, "max_position_embeddings": 128},
        "gemma3_text": {**gated, **window, "head_dim": 32, "query_pre_attn_scalar": 20},
        "phi3": {**gated, "sliding_window": 9},
        # The sample of transformers_parity.py is longer than this, and the records of the others are shorter.
        "phi3-longrope": {**gated, **phi4, "original_max_position_embeddings": 120},
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(local_folder(CHAT_MODEL))
    torch.manual_seed(0)
    for name, keys in families.items():
        config = transformers.AutoConfig.for_model(name.split("-")[0], **common, **spread, **keys)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            if weight.dim() == 1:  # biases and norms start at values that would hide a fault
                weight.data += 0.2 * torch.randn_like(weight)
        model.half().save_pretrained(folder / name, max_shard_size="1MB")
        tokenizer.save_pretrained(folder / name)
        yield folder / name


def main(
    description: str,
    checks: type[Checks],
    published: list[str],
    random_models: Callable[[Path], Iterator[Path]] | None = None,
) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="*", default=published, help="folders, or names on the Hub")
    parser.add_argument("--only", default="", help="check just the models whose name holds this")
    parser.add_argument("--halfstep", type=Path, default=PROGRAM)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        models = [*map(str, random_models(Path(folder)) if random_models else []), *args.models]
        for model in (model for model in models if args.only in Path(model).name):
            print(Path(model).name)
            work = Path(tempfile.mkdtemp(dir=folder))
            for passed, what in checks(args.halfstep, args.device, local_folder(model), work).all():
                print(f"  {'ok' if passed else 'FAILED':7}{what}", flush=True)
                failures += not passed
    sys.exit(1 if failures else 0)
