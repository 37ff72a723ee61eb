#!/usr/bin/env python3
"""Time fine-tuning steps of BERT-base and t5-small in Halfstep and in transformers; print a Markdown table.

Both sides train a model with random weights in bf16, with dropout 0.1, AdamW and clipping, on records that
fill their rows. Halfstep is timed as `train` runs. transformers' own model gets sdpa attention, no
attention mask, torch.compile and fused AdamW, and on a GPU its whole step is one CUDA graph.
Nothing is downloaded. Needs torch, transformers and `tools/run build`.
"""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from timing import (
    NO_CHECKPOINTS,
    PROGRAM,
    Halfstep,
    Json,
    Table,
    Workload,
    add_peer_flags,
    await_turn,
    peer_command,
    ratio,
    show,
    time_peers,
)

if TYPE_CHECKING:  # elsewhere, only the processes that need it pay for the import
    import transformers

RECORDS = 512
SPECIAL_TOKENS = ["<pad>", "</s>", "<unk>", "<s>"]
SHAPES: dict[str, Json] = {
    "bert-base": {"model_type": "bert", "vocab_size": 30522},
    "modernbert-base": {"model_type": "modernbert", "vocab_size": 50368},
    "t5-small": {"model_type": "t5", "vocab_size": 32128, "decoder_start_token_id": 0},
    "bert-tiny": {"model_type": "bert", "vocab_size": 99, "hidden_size": 24, "num_hidden_layers": 1},
    "t5-tiny": {
        "model_type": "t5",
        "vocab_size": 99,
        "decoder_start_token_id": 0,
        "d_model": 16,
        "num_layers": 1,
    },
}


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    length: int
    target_length: int = 0  # 0 to classify

    @property
    def name(self) -> str:
        targets = f" to {self.batch} x {self.target_length}" if self.target_length else ""
        return f"{self.model}, {self.batch} x {self.length}{targets}"


CASES = [Case("bert-base", 8, 128), Case("bert-base", 32, 128), Case("t5-small", 32, 128, 64)]
MODERNBERT = Case("modernbert-base", 32, 512)  # family_speed.py has its row
SMOKE_CASES = [Case("bert-tiny", 2, 16), Case("t5-tiny", 2, 32, 16)]


def random_model(name: str) -> "transformers.PreTrainedModel":
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.for_model(
        **SHAPES[name], use_cache=False, problem_type="single_label_classification"
    )
    is_t5 = config.model_type == "t5"
    auto = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForSequenceClassification
    return auto.from_config(config, attn_implementation="sdpa").train()


def write_tokenizer(folder: Path, vocab_size: int, is_t5: bool) -> None:
    """Each of the words w4, w5 and so on is one token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    words = SPECIAL_TOKENS + [f"w{i}" for i in range(len(SPECIAL_TOKENS), vocab_size)]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>" if is_t5 else "<s> $A </s>", special_tokens=[("</s>", 1), ("<s>", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def write_files(case: Case, folder: Path) -> tuple[Path, Path]:
    """The model's folder and the records, for Halfstep."""
    model, data = folder / case.model, folder / f"{case.model}.jsonl"
    if data.exists():
        return model, data
    vocab_size = SHAPES[case.model]["vocab_size"]
    random_model(case.model).save_pretrained(model)
    write_tokenizer(model, vocab_size, case.target_length > 0)
    generator = random.Random(0)

    def words(count: int) -> str:
        return " ".join(f"w{generator.randrange(len(SPECIAL_TOKENS), vocab_size)}" for _ in range(count))

    def record() -> Json:
        if case.target_length:
            return {"prompt": words(case.length - 1), "completion": words(case.target_length - 1)}
        return {"text": words(case.length - 2), "label": generator.randrange(2)}

    data.write_text("".join(json.dumps(record()) + "\n" for _ in range(RECORDS)))
    return model, data


def train(ours: Halfstep, case: Case, folder: Path) -> Json:
    model, data = write_files(case, folder)
    settings = (f"model.init_from={model}", f"data.path={data}", f"data.batch_size={case.batch}")
    config = "seq2seq" if case.target_length else "classify"
    workload = Workload(config, "bf16", 10 if ours.device == "cpu" else 150, settings)
    return ours.train(workload, "train.eval_every=0", NO_CHECKPOINTS)


def time_transformers(case: Case, args: argparse.Namespace) -> Json:
    """Runs in a process of its own."""
    import torch
    from torch_peer import captured, median_ms, training_step

    class Loss(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = random_model(case.model)

        def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids=ids, labels=labels).loss

    device = args.device
    torch.manual_seed(0)
    vocab_size = SHAPES[case.model]["vocab_size"]
    ids = torch.randint(vocab_size, (case.batch, case.length), device=device)
    labels = (
        torch.randint(vocab_size, (case.batch, case.target_length), device=device)
        if case.target_length
        else torch.randint(2, (case.batch,), device=device)
    )
    step = training_step(Loss().to(device), (ids, labels), "bf16", "compile", clip=True)
    has_graph = False
    if device == "cuda":
        try:
            step, has_graph = captured(step), True
        except RuntimeError as error:
            print(f"{case.name} cannot be captured: {error}", file=sys.stderr)
    step()
    await_turn(args)
    ms = median_ms(step, device, 0.01 if args.warm else 1.5)
    peak = torch.cuda.max_memory_allocated() >> 20 if device == "cuda" else None
    return {"ms": ms, "graph": has_graph, "peak_mib": peak}


def peer_of(case: Case, device: str) -> list[str]:
    return peer_command("encoder_speed.py", "--device", device, "--peer", case.name)


def encoder_table(ours: Halfstep, cases: list[Case], folder: Path) -> Table:
    table = [["step, ms", "transformers", "Halfstep", "speed-up"]]
    for case, theirs in zip(cases, time_peers([peer_of(case, ours.device) for case in cases]), strict=True):
        ms = train(ours, case, folder)["step_ms"]
        their_time = f"{theirs['ms']:.3f}" + ("" if theirs["graph"] else ", no graph")
        table.append([case.name, their_time, f"{ms:.3f}", ratio(theirs["ms"] / ms)])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--halfstep", default=str(PROGRAM))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--folder", type=Path, help="keeps the models and records there, as for `compare`")
    parser.add_argument("--tiny", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--peer", metavar="CASE", help="only time transformers on the row of that name")
    add_peer_flags(parser)
    args = parser.parse_args()
    if args.peer:
        case = next(case for case in (*CASES, MODERNBERT, *SMOKE_CASES) if case.name == args.peer)
        print(json.dumps(time_transformers(case, args)))
        return
    cases = SMOKE_CASES if args.tiny else CASES
    with tempfile.TemporaryDirectory() as scratch:
        show(encoder_table(Halfstep(args.halfstep, args.device), cases, args.folder or Path(scratch)))


if __name__ == "__main__":
    main()
