#!/usr/bin/env python3
"""Check the tasks preference, tag, embed and multi-label classify against the usual packages, in fp32.

For each task that a model suits, twenty steps from the same weights and batches follow trl's DPOTrainer,
transformers or sentence-transformers within 1e-4, in full or with LoRA. The export gives our predictions
there, and the metrics are those of seqeval and scikit-learn. Needs those packages, torch and
`tools/run build`.
"""

import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import datasets
import peft
import seqeval.metrics
import sklearn.metrics
import torch
import transformers
import trl
from parity import CHAT_MODEL, PROSE, Checks, Record, Result, load, main, metrics_of, random_decoders, within
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

MODELS = [CHAT_MODEL, "dslim/bert-base-NER", "sentence-transformers/all-MiniLM-L6-v2"]
STEPS = 20
BATCH = 4
RATE = 2e-5

TAGGED = [
    "Angela/B-PER Merkel/I-PER visited Ouagadougou/B-LOC on Tuesday .",
    "The Bundesverfassungsgericht/B-ORG sits in Karlsruhe/B-LOC , Germany/B-LOC .",
    "Nothing \u200b happened",
    "Siemens/B-ORG AG/I-ORG hired Wolfgang/B-PER Schäuble/I-PER",
    "He speaks Portuguese/B-MISC in New/B-LOC York/B-ORG",
    "Paris/B-PER met Jordan/B-LOC",
    "United/B-ORG Nations/I-ORG envoys left Geneva/B-LOC",
    "Ask Kofi/B-PER Annan/I-PER !",
]


def phrases(count: int, seed: int) -> list[str]:
    generator = random.Random(seed)
    return [" ".join(generator.sample(PROSE.split(), generator.randrange(3, 9))) for _ in range(count)]


def tagged(line: str) -> Record:
    words = [word.partition("/") for word in line.split(" ")]
    return {"tokens": [word for word, _, _ in words], "tags": [tag or "O" for _, _, tag in words]}


@torch.enable_grad()
def losses_of(
    model: torch.nn.Module, records: list[Record], loss_of: Callable[[list[Record]], torch.Tensor]
) -> list[float]:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE, weight_decay=0)
    losses = []
    for step in range(STEPS):
        first = step * BATCH % len(records)
        loss = loss_of(records[first : first + BATCH])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


class TaskChecks(Checks):
    def tune(self, name: str, task: str, records: list[Record], steps: int, *more: str) -> Path:
        """Each step has two micro-batches."""
        keys = [
            "model.dropout=0",
            "lora.rank=0",
            f"optimizer={{lr: {RATE}, weight_decay: 0, clip_norm: 1}}",
            "schedule={kind: constant, warmup_fraction: 0}",
            f"data.path={self.file_of(records)}",
            f"data={{val_fraction: 0, shuffle: false, batch_size: {BATCH // 2}}}",
            f"train={{steps: {steps}, grad_accum: 2, eval_every: 0}}",
        ]
        return self.train(name, f"{task}.yaml", *keys, *more)

    def follows(self, run: Path, expected: list[float], what: str) -> Result:
        losses = [line["loss"] for line in metrics_of(run)]
        return within(losses, expected, f"{what}: {STEPS} losses from {losses[0]:.4f} to {losses[-1]:.4f}")

    def predict(self, model: Path, records: list[Record], key: str) -> list[Any]:
        lines = self.in_fp32("predict", model, "--data", self.file_of(records))
        return [json.loads(line)[key] for line in lines.splitlines()]

    def evaluate(self, model: Path, records: list[Record]) -> Record:
        report: Record = json.loads(self.in_fp32("eval", model, "--data", self.file_of(records), "--json"))
        return report

    @torch.enable_grad()
    def trl_losses(self, model: torch.nn.Module, records: list[Record]) -> list[float]:
        config = trl.DPOConfig(
            output_dir=str(self.work / "trl"),
            per_device_train_batch_size=BATCH,
            max_steps=STEPS,
            learning_rate=RATE,
            lr_scheduler_type="constant",
            beta=0.2,
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            train_sampling_strategy="sequential",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.DPOTrainer(
            model=model,
            ref_model=None if isinstance(model, peft.PeftModel) else load(self.model),
            processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(self.model),
            args=config,
            train_dataset=datasets.Dataset.from_list(records),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return [line["loss"] for line in trainer.state.log_history if "loss" in line]

    def preference(self) -> Iterator[Result]:
        records = [
            {"prompt": prompt + ":", "chosen": " " + chosen, "rejected": " " + rejected}
            for prompt, chosen, rejected in zip(phrases(8, 0), phrases(8, 1), phrases(8, 2), strict=True)
        ]
        keys = ("data.layout=plain", "preference.beta=0.2")
        # We give an untied GPT-2's head a bias, which transformers has none of to train.
        config = transformers.AutoConfig.from_pretrained(self.model)
        frozen = "head.bias" if config.model_type == "gpt2" and not config.tie_word_embeddings else ""
        run = self.tune("full", "preference", records, STEPS, *keys, f"train.freeze=[{frozen}]")
        yield self.follows(run, self.trl_losses(load(self.model), records), "preference in full, of trl")
        keys_of_lora = (*keys, "lora.rank=8")
        adapters = self.export(self.tune("start", "preference", records, 0, *keys_of_lora), "--adapter")
        model = peft.PeftModel.from_pretrained(load(self.model), adapters, is_trainable=True)
        run = self.tune("lora", "preference", records, STEPS, *keys_of_lora)
        yield self.follows(run, self.trl_losses(model, records), "preference with LoRA, of trl")

    def their_tags(self, model: torch.nn.Module, record: Record) -> tuple[torch.Tensor, list[int]]:
        """The logits of each word's first piece, and the words that have one."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        inputs = tokenizer(record["tokens"], is_split_into_words=True, return_tensors="pt")
        owners = inputs.word_ids()
        words = sorted(set(owners) - {None})
        return model(**inputs).logits[0, [owners.index(word) for word in words]], words

    def same_tags(
        self, ours: Path, model: torch.nn.Module, records: list[Record], what: str
    ) -> Iterator[Result]:
        expected = [["O"] * len(record["tokens"]) for record in records]
        for tags, record in zip(expected, records, strict=True):
            logits, words = self.their_tags(model, record)
            for word, index in zip(words, logits.argmax(-1).tolist(), strict=True):
                tags[word] = model.config.id2label[index]
        yield self.predict(ours, records, "tags") == expected, f"{what}: tags"
        f1 = seqeval.metrics.f1_score([record["tags"] for record in records], expected)
        yield within(self.evaluate(ours, records)["f1"], f1, f"{what}: seqeval's F1 of {f1:.4f}")

    def tag(self) -> Iterator[Result]:
        auto, records = "AutoModelForTokenClassification", list(map(tagged, TAGGED))
        model = load(self.model, auto, is_whole=False)
        yield from self.same_tags(self.model, model, records, "as it comes")
        text = "Wolfgang Schäuble (of the Bundestag) flew  to New York."
        pipeline = transformers.pipeline("ner", str(self.model), aggregation_strategy="first")
        theirs = [{"start": e["start"], "end": e["end"], "label": e["entity_group"]} for e in pipeline(text)]
        yield (
            self.predict(self.model, [{"text": text}], "entities") == [theirs],
            f"{len(theirs)} entities of a text",
        )

        def loss_of(batch: list[Record]) -> torch.Tensor:
            found = [self.their_tags(model, record) for record in batch]
            names = [r["tags"][word] for r, (_, words) in zip(batch, found, strict=True) for word in words]
            targets = torch.tensor([model.config.label2id[name] for name in names])
            return torch.nn.functional.cross_entropy(torch.cat([logits for logits, _ in found]), targets)

        run = self.tune("tag", "tag", records, STEPS)
        yield self.follows(run, losses_of(model, records, loss_of), "tag, of transformers")
        yield from self.same_tags(run, load(self.export(run), auto), records, "export")
        run = self.tune("tag-lora", "tag", records, 2, "lora.rank=4", "optimizer.lr=1e-3")
        adapted = peft.PeftModel.from_pretrained(load(self.model, auto, False), self.export(run, "--adapter"))
        yield from self.same_tags(run, adapted.eval(), records, "peft")

    def several_labels(self) -> Iterator[Result]:
        auto, names = "AutoModelForSequenceClassification", ["a", "b", "c"]
        records: list[Record] = [
            {"text": text, "label": [name for bit, name in enumerate(names) if i >> bit & 1]}
            for i, text in enumerate(phrases(8, 3))
        ]
        # A new head is random, so both sides start from an export of ours.
        start = self.export(self.tune("labels-start", "classify", records, 0))
        model, tokenizer = load(start, auto), transformers.AutoTokenizer.from_pretrained(start)

        def flags(batch: list[Record]) -> torch.Tensor:
            return torch.tensor([[float(name in record["label"]) for name in names] for record in batch])

        def inputs(batch: list[Record]) -> transformers.BatchEncoding:
            return tokenizer([record["text"] for record in batch], padding=True, return_tensors="pt")

        run = self.tune("labels", "classify", records, STEPS, f"model.init_from={start}")
        expected = losses_of(model, records, lambda batch: model(**inputs(batch), labels=flags(batch)).loss)
        yield self.follows(run, expected, "several labels, of transformers")
        scores = load(self.export(run), auto)(**inputs(records)).logits.sigmoid()
        yield within(self.predict(run, records, "scores"), scores, "export: scores")
        report, kinds = self.evaluate(run, records), ("micro", "macro")
        f1 = [sklearn.metrics.f1_score(flags(records), scores > 0.5, average=kind) for kind in kinds]
        yield within([report[f"{kind}_f1"] for kind in kinds], f1, "scikit-learn's F1")

    def embed(self) -> Iterator[Result]:
        fields = ("text", "positive", "negative")
        records = [
            dict(zip(fields, texts, strict=True))
            for texts in zip(*(phrases(8, seed) for seed in (4, 5, 6)), strict=True)
        ]
        # A model that is none of sentence-transformers becomes one by its export.
        start = self.export(self.tune("embed-start", "embed", records, 0))
        model = SentenceTransformer(str(start), device="cpu").eval()
        ranking = MultipleNegativesRankingLoss(model)

        def loss_of(batch: list[Record]) -> torch.Tensor:
            return ranking([model.preprocess([record[field] for record in batch]) for field in fields], None)

        run = self.tune("embed", "embed", records, STEPS)
        yield self.follows(run, losses_of(model, records, loss_of), "embed, of sentence-transformers")
        vectors = SentenceTransformer(str(self.export(run)), device="cpu").encode(
            [r["text"] for r in records]
        )
        yield within(self.predict(run, records, "embedding"), vectors, "export: vectors")

    def all(self) -> Iterator[Result]:
        architecture = json.loads((self.model / "config.json").read_text())["architectures"][0]
        if architecture.endswith(("ForCausalLM", "LMHeadModel")):
            yield from self.preference()
        elif architecture.endswith("ForTokenClassification"):
            yield from self.tag()
        else:
            yield from self.several_labels()
            yield from self.embed()


if __name__ == "__main__":
    datasets.disable_progress_bars()
    main(__doc__, TaskChecks, MODELS, random_decoders)
