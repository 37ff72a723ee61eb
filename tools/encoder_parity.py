#!/usr/bin/env python3
"""Check BERT and T5 models against the transformers and peft packages, in fp32.

For each model: embeddings, scores and losses are within 1e-4; greedy text is the same; twenty steps of
fine-tuning follow transformers' losses; and exports, merged or for peft, give our results there.
transformers sees each record alone, so it has no padding. A T5 must also come close in fp16. Needs those
packages, torch and `tools/run build`.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import peft
import torch
import transformers
from parity import PROSE, Checks, Record, Result, load, main, metrics_of, within

MODELS = [
    "google-bert/bert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
    "google/flan-t5-small",
]
FP16_TOLERANCE = 1e-2
STEPS = 20
BATCH = 2
RATE = 2e-5
NEW_TOKENS = 12

Model: TypeAlias = transformers.PreTrainedModel
Tokenizer: TypeAlias = transformers.PreTrainedTokenizerBase
LABELLED: list[Record] = [
    {"text": "A warm, funny film.", "label": 1},
    {"text": "Dull.", "label": 0},
    {"text": "The café in 東京?", "text_pair": "Never again!", "label": 0},
    {"text": "", "label": 1},
    {"text": "I would watch it twice", "text_pair": "Yes", "label": 1},
]
PAIRS: list[Record] = [
    {"prompt": "translate English to German: The harbour froze.", "completion": "Der Hafen fror zu."},
    {"prompt": "What colour is snow?", "completion": "white"},
    {"prompt": "translate English to French: Good morning", "completion": "Bonjour"},
]
# Longer than the farthest bucket of T5's position bias, and than ModernBERT's window.
LONG = "summarize: " + 4 * PROSE


class EncoderChecks(Checks):
    @cached_property
    def is_t5(self) -> bool:
        return bool(json.loads((self.model / "config.json").read_text())["model_type"] == "t5")

    @property
    def records(self) -> list[Record]:
        return PAIRS if self.is_t5 else LABELLED

    def load(self, folder: Path, is_whole: bool = True) -> tuple[Model, Tokenizer]:
        auto = "AutoModelForSeq2SeqLM" if self.is_t5 else "AutoModelForSequenceClassification"
        return load(folder, auto, is_whole), transformers.AutoTokenizer.from_pretrained(folder)

    def predict(self, model: Path, records: list[Record], key: str, *flags: object) -> list[Any]:
        lines = self.in_fp32("predict", model, "--data", self.file_of(records), *flags)
        return [json.loads(line)[key] for line in lines.splitlines()]

    def inputs(self, tokenizer: Tokenizer, record: Record) -> transformers.BatchEncoding:
        return tokenizer(
            record.get("prompt", record.get("text")), record.get("text_pair"), return_tensors="pt"
        )

    def mean_loss(self, model: Model, tokenizer: Tokenizer, records: list[Record]) -> torch.Tensor:
        targets = [tokenizer(r["completion"]).input_ids if self.is_t5 else [r["label"]] for r in records]
        losses = [
            len(ids) * model(**self.inputs(tokenizer, record), labels=torch.tensor([ids])).loss
            for record, ids in zip(records, targets, strict=True)
        ]
        return torch.stack(losses).sum() / sum(map(len, targets))

    def same_embeddings(self, model: Model, tokenizer: Tokenizer) -> Result:
        records = [*self.records, {"text": LONG}, {"text": "a <pad> b [SEP] c"}]
        encoder = model.encoder if self.is_t5 else model.base_model
        theirs = [encoder(**self.inputs(tokenizer, r)).last_hidden_state[0].mean(0) for r in records]
        return within(
            self.predict(self.model, records, "embedding", "--embed", "--batch", 3),
            torch.stack(theirs),
            "embeddings",
        )

    def same_results(self, ours: Path, model: Model, tokenizer: Tokenizer, what: str) -> Iterator[Result]:
        report = json.loads(self.in_fp32("eval", ours, "--data", self.file_of(self.records), "--json"))
        yield within(report["loss"], self.mean_loss(model, tokenizer, self.records), f"{what}: loss")
        inputs = [self.inputs(tokenizer, record) for record in self.records]
        if self.is_t5:
            texts = self.predict(ours, self.records, "completion", "--max-tokens", NEW_TOKENS)
            drawn = [model.generate(**one, do_sample=False, max_new_tokens=NEW_TOKENS)[0] for one in inputs]
            yield (
                texts == tokenizer.batch_decode(drawn, skip_special_tokens=True),
                f"{what}: greedy text {texts}",
            )
        else:
            scores = torch.cat([model(**one).logits.softmax(-1) for one in inputs])
            yield within(self.predict(ours, self.records, "scores"), scores, f"{what}: scores")

    def close_in_fp16(self) -> Result:
        data = self.file_of([*PAIRS, {"prompt": LONG, "completion": PROSE}])
        flags = ("eval", self.model, "--data", data, "--json", "--device", self.device, "--precision")
        half, exact = (json.loads(self.halfstep(*flags, type_))["loss"] for type_ in ("fp16", "fp32"))
        return within(half, exact, "loss in fp16", FP16_TOLERANCE)

    def tune(self, name: str, start: Path, steps: int, *more: str) -> Path:
        keys = [
            f"model={{init_from: {start}, dropout: 0}}",
            f"optimizer={{lr: {RATE}, weight_decay: 0}}",
            "schedule={kind: constant, warmup_fraction: 0}",
            f"data.path={self.file_of(self.records)}",
            f"data={{val_fraction: 0, shuffle: false, span_epochs: true, batch_size: {BATCH}}}",
            f"train={{steps: {steps}, eval_every: 0}}",
        ]
        return self.train(name, "seq2seq.yaml" if self.is_t5 else "classify.yaml", *keys, *more)

    def their_losses(self, start: Path) -> Iterator[float]:
        model, tokenizer = self.load(start, is_whole=False)
        optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0, fused=True)
        for step in range(STEPS):
            batch = [self.records[(step * BATCH + i) % len(self.records)] for i in range(BATCH)]
            with torch.enable_grad():
                loss = self.mean_loss(model, tokenizer, batch)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            yield loss.item()

    def fine_tuning(self, start: Path) -> Iterator[Result]:
        run = self.tune("run", start, STEPS)
        losses = [line["loss"] for line in metrics_of(run)]
        yield within(losses, list(self.their_losses(start)), f"{STEPS} steps' losses")
        yield from self.same_results(run, *self.load(self.export(run)), "export")

    def lora(self) -> Iterator[Result]:
        run = self.tune("lora", self.model, 2, "lora.rank=4", "optimizer.lr=1e-3")
        base, tokenizer = self.load(self.model, is_whole=False)
        adapted = peft.PeftModel.from_pretrained(base, self.export(run, "--adapter")).eval()
        yield from self.same_results(run, adapted, tokenizer, "peft")

    def all(self) -> Iterator[Result]:
        model, tokenizer = self.load(self.model, is_whole=False)
        if not (self.model / "modules.json").exists():  # embedding_parity.py has the others
            yield self.same_embeddings(model, tokenizer)
        if self.is_t5:
            yield self.close_in_fp16()
        # A new head is random, so both sides start from an export of ours.
        has_head = self.is_t5 or model.config.architectures[0].endswith("ForSequenceClassification")
        start = self.model if has_head else self.export(self.tune("start", self.model, 0))
        yield from self.same_results(start, *self.load(start, is_whole=not has_head), "start")
        yield from self.fine_tuning(start)
        yield from self.lora()


if __name__ == "__main__":
    main(__doc__, EncoderChecks, MODELS)
