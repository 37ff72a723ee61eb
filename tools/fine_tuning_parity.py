#!/usr/bin/env python3
"""Check fine-tuning on records against the transformers and peft packages, in fp32.

For each model: every record format counts the same tokens and gives the same loss, a chat's greedy
answers are the same, twenty steps of LoRA follow peft's, and both kinds of export give our loss.
Small random models stand in for each family. Needs those packages, torch and `tools/run build`.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers_parity import Checks, Result, load, local_folder

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-4
STEPS = 20
RATE = 3e-4
NEW_TOKENS = 16
IGNORED = -100

Record = dict[str, Any]
PAIRS = [("What freezes in January? ", "The harbour."), ("Où est 東京?\nA:", " Au Japon."), ("2+", "2=4")]
TURNS = [[("user", question), ("assistant", answer.strip())] for question, answer in PAIRS]
CHATS = [[("system", "Be brief."), *TURNS[0]], TURNS[1] + TURNS[2]]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
FORMATS: dict[str, list[Record]] = {
    "text": [{"text": question + answer} for question, answer in PAIRS],
    "completion": [{"prompt": question, "completion": answer} for question, answer in PAIRS],
    "alpaca": [{"instruction": "Answer.", "input": question, "output": answer} for question, answer in PAIRS],
    "messages": [{"messages": [{"role": r, "content": c} for r, c in chat]} for chat in CHATS],
    "sharegpt": [{"conversations": [{"from": SPEAKERS[r], "value": c} for r, c in chat]} for chat in CHATS],
}


def random_models(folder: Path, tokenizer: Path) -> Iterator[Path]:
    common = {
        "vocab_size": 49152,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.2,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    gated = {**common, "num_key_value_heads": 2, "intermediate_size": 80}
    llama3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
    llama3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    configs = {
        "llama-linear": transformers.LlamaConfig(
            **gated, rope_parameters={"rope_type": "linear", "factor": 4.0}
        ),
        "llama3": transformers.LlamaConfig(
            **gated, head_dim=32, rope_parameters=llama3, tie_word_embeddings=True
        ),
        "qwen2": transformers.Qwen2Config(**gated),
        "qwen3": transformers.Qwen3Config(**gated, head_dim=16),
        "gpt2": transformers.GPT2Config(**common),
    }
    torch.manual_seed(0)
    for name, config in configs.items():
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            if weight.dim() == 1:  # biases and norms start at values that would hide a fault
                weight.data += 0.2 * torch.randn_like(weight)
        model.save_pretrained(folder / name)
        transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder / name)
        yield folder / name


@dataclass
class Example:
    ids: list[int]
    labels: list[int]


def mean_loss(model: torch.nn.Module, examples: list[Example]) -> torch.Tensor:
    """Each record goes through the model alone."""
    logits = torch.cat([model(torch.tensor([example.ids])).logits[0, :-1] for example in examples])
    targets = torch.tensor([label for example in examples for label in example.labels[1:]])
    return torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED)


class FineTuningChecks(Checks):
    @cached_property
    def tokenizer(self) -> transformers.PreTrainedTokenizerBase:
        return transformers.PreTrainedTokenizerFast.from_pretrained(self.model)

    def completion(self, prompt: str, answer: str) -> Example:
        encoded = self.tokenizer(prompt + answer, return_offsets_mapping=True)
        ids, ends = encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]
        labels = [token if end > len(prompt) else IGNORED for token, end in zip(ids, ends, strict=True)]
        return Example([*ids, self.tokenizer.eos_token_id], [*labels, self.tokenizer.eos_token_id])

    def chat_ids(self, messages: list[Record], prompts: bool = False) -> list[int]:
        return list(self.tokenizer.apply_chat_template(messages, add_generation_prompt=prompts)["input_ids"])

    def chat(self, messages: list[Record]) -> Example:
        ids = self.chat_ids(messages)
        labels = [IGNORED] * len(ids)
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                first = len(self.chat_ids(messages[:turn], prompts=True))
                end = ids.index(self.tokenizer.eos_token_id, first) + 1
                labels[first:end] = ids[first:end]
        return Example(ids, labels)

    def example(self, record: Record) -> Example:
        if "conversations" in record:
            roles = {theirs: ours for ours, theirs in SPEAKERS.items()}
            return self.chat(
                [{"role": roles[t["from"]], "content": t["value"]} for t in record["conversations"]]
            )
        if "messages" in record:
            return self.chat(record["messages"])
        if "instruction" in record:
            return self.completion(f"{record['instruction']}\n\n{record['input']}\n\n", record["output"])
        return self.completion(record.get("prompt", ""), record.get("completion") or record["text"])

    def records(self, name: str) -> tuple[Path, list[Example]]:
        path = self.write(f"{name}.jsonl", "".join(json.dumps(record) + "\n" for record in FORMATS[name]))
        return path, [self.example(record) for record in FORMATS[name]]

    def same_loss(self, ours: Path, theirs: torch.nn.Module, name: str, what: str) -> Result:
        path, examples = self.records(name)
        report = json.loads(self.in_fp32("eval", ours, "--data", path, "--json"))
        counted = sum(label != IGNORED for example in examples for label in example.labels[1:])
        with torch.no_grad():
            loss = mean_loss(theirs, examples).item()
        passed = report["tokens"] == counted and abs(report["loss"] - loss) <= TOLERANCE
        return (
            passed,
            f"{what}: {report['tokens']} and {counted} tokens, loss {report['loss']:.6f} and {loss:.6f}",
        )

    def same_answers(self, theirs: transformers.PreTrainedModel) -> Result:
        questions = ["What freezes in January?", "And in 東京?"]
        ours = self.in_fp32("chat", self.model, "--max-tokens", NEW_TOKENS, typed="\n".join(questions))
        messages: list[Record] = []
        for question in questions:
            messages.append({"role": "user", "content": question})
            ids = self.chat_ids(messages, prompts=True)
            drawn = theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)[
                0, len(ids) :
            ]
            answer = self.tokenizer.decode(drawn[drawn != self.tokenizer.eos_token_id])
            messages.append({"role": "assistant", "content": answer})
        return ours == "".join(message["content"] + "\n" for message in messages[1::2]), f"chat {ours[:70]!r}"

    def train_lora(self, name: str, steps: int, data: str) -> Path:
        path, _ = self.records("completion")
        keys = [
            f"model.init_from={self.model}",
            f"device={self.device}",
            "amp.precision=fp32",
            "lora.rank=8",
            f"optimizer={{lr: {RATE}, weight_decay: 0}}",
            f"data={{path: {path}, val_fraction: 0, {data}}}",
            f"train={{steps: {steps}, out_dir: {self.work / name}}}",
        ]
        self.halfstep("train", "--config", "tiny.yaml", *(part for key in keys for part in ("--set", key)))
        return self.work / name

    def in_peft(self, run: Path) -> torch.nn.Module:
        self.halfstep("export", run, "--adapter", "--out", f"{run}-adapter")
        return peft.PeftModel.from_pretrained(load(self.model), f"{run}-adapter", is_trainable=True).eval()

    def peft_losses(self) -> Iterator[float]:
        model = self.in_peft(self.train_lora("start", 0, "seq_len: 64"))
        optimizer = torch.optim.AdamW(
            [p for p in model.parameters() if p.requires_grad], RATE, weight_decay=0
        )
        for _ in range(STEPS):
            loss = mean_loss(model, self.records("completion")[1])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    def lora(self) -> Iterator[Result]:
        expected = list(self.peft_losses())
        # The padded rows are long enough for a small model's adapters to go through merged weights.
        layouts = {
            "packed": "seq_len: 48, batch_size: 1",
            "padded": "seq_len: 64, batch_size: 3, packing: false",
        }
        for name, data in layouts.items():
            run = self.train_lora(name, STEPS, data)
            losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
            worst = max(abs(ours - theirs) for ours, theirs in zip(losses, expected, strict=True))
            yield (
                worst <= TOLERANCE,
                f"LoRA, {name}: {losses[0]:.4f} to {losses[-1]:.4f}, within {worst:.1e} of peft",
            )
        yield self.same_loss(run, self.in_peft(run), "completion", "adapter")
        self.halfstep("export", run, "--out", self.work / "merged")
        yield self.same_loss(run, load(self.work / "merged"), "completion", "merged")

    def fine_tuning(self) -> Iterator[Result]:
        theirs = load(self.model)
        for name in FORMATS:
            yield self.same_loss(self.model, theirs, name, name)
        yield self.same_answers(theirs)
        yield from self.lora()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chat-model", default=CHAT_MODEL, help="the folder of that model, or its name")
    parser.add_argument("--only", help="check just the models whose name holds this")
    parser.add_argument("--halfstep", type=Path, default=Path(__file__).parents[1] / "build/bin/halfstep")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    chat_model = local_folder(args.chat_model)
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folders = {path.name: path for path in random_models(Path(name), chat_model)}
        for label, model in (folders | {args.chat_model: chat_model}).items():
            if args.only and args.only not in label:
                continue
            print(label)
            with tempfile.TemporaryDirectory() as work:
                for passed, what in FineTuningChecks(
                    args.halfstep, args.device, model, Path(work)
                ).fine_tuning():
                    print(f"  {'ok' if passed else 'FAILED':7}{what}", flush=True)
                    failures += not passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
