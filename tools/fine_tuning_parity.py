#!/usr/bin/env python3
"""Check fine-tuning on records against the transformers and peft packages, in fp32.

For each model: every record format counts the same tokens and gives the same loss, a chat's greedy
answers are the same, twenty steps of LoRA follow peft's, and both kinds of export give our loss.
Small random models stand in for each family. Needs those packages, torch and `tools/run build`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import peft
import torch
import transformers
from parity import CHAT_MODEL, Checks, Record, Result, load, main, metrics_of, random_decoders, within

STEPS = 20
RATE = 3e-4
NEW_TOKENS = 16
IGNORED = -100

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
        asked = self.tokenizer.encode(prompt)
        written = [*self.tokenizer.encode(answer), self.tokenizer.eos_token_id]
        return Example(asked + written, [IGNORED] * len(asked) + written)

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
            question = {"role": "user", "content": f"{record['instruction']}\n\n{record['input']}"}
            return self.chat([question, {"role": "assistant", "content": record["output"]}])
        return self.completion(record.get("prompt", ""), record.get("completion") or record["text"])

    def records(self, name: str) -> tuple[Path, list[Example]]:
        return self.file_of(FORMATS[name]), [self.example(record) for record in FORMATS[name]]

    def same_loss(self, ours: Path, theirs: torch.nn.Module, name: str, what: str) -> Result:
        path, examples = self.records(name)
        layout = "data.layout=" + ("plain" if name == "completion" else "auto")
        report = json.loads(self.in_fp32("eval", ours, "--data", path, "--json", "--set", layout))
        counted = sum(label != IGNORED for example in examples for label in example.labels[1:])
        is_close, figure = within(report["loss"], mean_loss(theirs, examples), "loss")
        return report[
            "tokens"
        ] == counted and is_close, f"{what}: {report['tokens']} and {counted} tokens, {figure}"

    def same_answers(self, theirs: transformers.PreTrainedModel) -> Result:
        questions = ["What freezes in January?", "And in 東京?"]
        # A random model may write a special token, which transformers reads as one in the next prompt.
        flags = ["--max-tokens", str(NEW_TOKENS), "--set", "data.special_tokens=parse"]
        ours = self.in_fp32("chat", self.model, *flags, typed="\n".join(questions))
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
        keys = [
            "model.dropout=0",
            "lora.rank=8",
            f"optimizer={{lr: {RATE}, weight_decay: 0}}",
            f"train.steps={steps}",
        ]
        path = self.file_of(FORMATS["completion"])
        return self.train(
            name, "tiny.yaml", *keys, f"data={{path: {path}, val_fraction: 0, layout: plain, {data}}}"
        )

    def in_peft(self, run: Path) -> torch.nn.Module:
        adapter = self.export(run, "--adapter")
        return peft.PeftModel.from_pretrained(load(self.model), adapter, is_trainable=True).eval()

    @torch.enable_grad()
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
            losses = [line["loss"] for line in metrics_of(run)]
            yield within(losses, expected, f"LoRA, {name}: {losses[0]:.4f} to {losses[-1]:.4f}, of peft")
        yield self.same_loss(run, self.in_peft(run), "completion", "adapter")
        yield self.same_loss(run, load(self.export(run)), "completion", "merged")

    def all(self) -> Iterator[Result]:
        theirs = load(self.model)
        for name in FORMATS:
            yield self.same_loss(self.model, theirs, name, name)
        yield self.same_answers(theirs)
        yield from self.lora()


if __name__ == "__main__":
    main(__doc__, FineTuningChecks, [CHAT_MODEL], random_decoders)
