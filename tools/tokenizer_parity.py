#!/usr/bin/env python3
"""Check Halfstep's tokenizers against Hugging Face's packages.

Each tokenizer encodes mixed text: prose, code, many scripts, emoji, combining marks, control
characters, runs of white space, long words and its own added tokens.

  files    `halfstep tokenize` against the tokenizers package. Published BPEs are downloaded, and those
           in the styles of Llama, Qwen, Gemma and Phi are trained here.
  folders  The library against transformers' AutoTokenizer, for BERT, RoBERTa and T5: texts and pairs,
           token types, truncation, decoded text, and the folder that Halfstep saves.
  trainer  `halfstep tokenize --train-bpe` against the package's trainer on --corpus: tokens and time.

Needs tokenizers, transformers, huggingface_hub, a C++ compiler and `tools/run build`.
"""

import argparse
import gzip
import inspect
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import hf_hub_download, snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

ROOT = Path(__file__).parents[1]
PUBLISHED = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "answerdotai/ModernBERT-base",
]
FOLDERS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "google/flan-t5-small",
]
FOLDER_FILES = ["*config.json", "*tokens*.json", "tokenizer.json", "vocab.*", "merges.txt"]
TOKEN_FILE_HEADER = 1024
VOCABULARY = 4000
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PHI4_WORDS = "|".join(
    [
        *(
            rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            for word in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")
        ),
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
OTHER_DIALECT = r"[\p{L}&&[^a]]+|\p{Han}|\h{2}|^ +|\w+$|(?<=\.)\s|\b"
# Latin, marks, Greek and Cyrillic, Hebrew and Arabic, Devanagari, Thai, Jamo, punctuation and
# number forms, kana, Han, Hangul, compatibility forms, emoji, and control characters.
SCRIPTS = [
    (0x20, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x52F),
    (0x590, 0x6FF),
    (0x900, 0x97F),
    (0xE00, 0xE7F),
    (0x1100, 0x11FF),
    (0x2000, 0x218F),
    (0x3040, 0x30FF),
    (0x4E00, 0x4FFF),
    (0xAC00, 0xACFF),
    (0xFB00, 0xFFFD),
    (0x1F300, 0x1F64F),
    (0x0, 0x1F),
]
SPACES = "    \n\n\t\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u2028\u200b\u3000\u2581"
ODD_WORDS = [
    "'s",
    "'LL",
    "'\u017f",
    "''",
    "1234567",
    "3.14",
    "e\u0301",
    "a\u0323\u0307",
    "👩\u200d👩\u200d👧",
    "_",
    "\u0130\u03a3",
    " don't ",
    " ' s .",
    "\r\n",
]

# No command encodes pairs or decodes ids, so this program does, through the public API.
PROBE = r"""
#include <halfstep/tokenizer.h>
#include <fstream>
#include <nlohmann/json.hpp>

int main(int, char** paths) {
  const auto tokenizer = hs::Tokenizer::from_folder(paths[1]);
  tokenizer.save_to_folder(paths[2]);
  nlohmann::json results;
  for (const auto& item : nlohmann::json::parse(std::ifstream{paths[3]})) {
    const auto input = tokenizer.encode_input(
        item[0].get<std::string>(),
        item[1].is_null() ? std::nullopt : std::optional{item[1].get<std::string>()},
        item[2].is_null() ? std::nullopt : std::optional{item[2].get<int64_t>()});
    auto plain = input.ids;
    std::erase_if(plain, [&](int32_t id) { return tokenizer.is_special(id); });
    results.push_back({{"ids", input.ids}, {"types", input.token_types},
                       {"text", tokenizer.decode(input.ids)}, {"plain", tokenizer.decode(plain)},
                       {"pad", tokenizer.special_tokens().pad.value_or(-1)}});
  }
  std::ofstream{paths[4]} << results.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}
"""


class Case(NamedTuple):
    text: str
    pair: str | None = None
    max_length: int | None = None


def mixed_text(size: int, added: list[str], seed: int, any_character: bool = False) -> str:
    rng = random.Random(seed)
    source = inspect.getsource(argparse) + inspect.getsource(tempfile)
    scripts = [
        [chr(code) for code in range(first, last + 1) if unicodedata.category(chr(code)) != "Cn"]
        for first, last in SCRIPTS
    ]

    def part() -> str:
        start = rng.randrange(len(source))
        token = rng.choice(added)
        choices = [
            (30, source[start : start + rng.randrange(120)]),
            (25, "".join(rng.choices(rng.choice(scripts), k=rng.randrange(1, 12)))),
            (25, "".join(rng.choices(SPACES, k=rng.randrange(1, 5)))),
            (10, rng.choice(ODD_WORDS)),
            (8, token),
            (2, token[:-1]),
            (2, chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)])) * any_character),
            (0.2, rng.choice(" \n=a") * rng.randrange(2000)),
        ]
        return rng.choices([text for _, text in choices], [weight for weight, _ in choices])[0]

    parts = ["".join(rng.choices("ACGT", k=size // 50))]
    length = len(parts[0])
    while length < size:
        parts.append(part())
        length += len(parts[-1].encode())
    rng.shuffle(parts)
    return "".join(parts)


def byte_level_style(words: str, text: str, ignore_merges: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def starting_with(tokenizer: Tokenizer, start: str) -> processors.TemplateProcessing:
    return processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, tokenizer.token_to_id(start))]
    )


def llama3_style(text: str) -> Tokenizer:
    tokenizer = byte_level_style(LLAMA3_WORDS, text, ignore_merges=True)
    reserved = [f"<|reserved_special_token_{i}|>" for i in range(1100)]
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>", *reserved])
    template = starting_with(tokenizer, "<|begin_of_text|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def qwen_style(text: str) -> Tokenizer:
    tokenizer = byte_level_style(QWEN_WORDS, text, ignore_merges=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("cafe\u0301")])
    return tokenizer


def with_every_option(text: str) -> Tokenizer:
    tokenizer = byte_level_style(OTHER_DIALECT, text, ignore_merges=False)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(" {3,}"), "  "), normalizers.NFC(), normalizers.Replace("''", '"')]
    )
    tokenizer.add_tokens(
        [
            AddedToken(
                f"self{i or ''}",
                single_word=i % 2 == 0,
                lstrip=bool(i & 2),
                rstrip=bool(i & 4),
                normalized=bool(i & 8),
            )
            for i in range(16)
        ]
    )
    return tokenizer


def sentencepiece_style(text: str, byte_fallback: bool, across_spaces: bool = False) -> Tokenizer:
    """Most characters are left out of the vocabulary, so they fall back to bytes or to <unk>."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=not across_spaces)
    special = ["<unk>", "<s>", "</s>"]
    fallback = [f"<0x{byte:02X}>" for byte in range(256)] if byte_fallback else []
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special + fallback, limit_alphabet=500, show_progress=False
    )
    tokenizer.train_from_iterator(text.split("\n"), trainer)
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][: len(special)]
    vocabulary = spec["model"]["vocab"]
    # As in Llama 2, runs of spaces are merged last, and each can be made in several ways.
    for size in range(2, 9):
        vocabulary.setdefault("▁" * size, len(vocabulary))
        spec["model"]["merges"] += [["▁" * left, "▁" * (size - left)] for left in range(1, size)]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    tokenizer.add_tokens([AddedToken("[INST]", normalized=True)])
    return tokenizer


def gemma_style(text: str) -> Tokenizer:
    tokenizer = sentencepiece_style(text, byte_fallback=True)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    runs = [space * size for space in "\n\t▁" for size in range(2, 32)]
    unused = [f"<unused{i}>" for i in range(6000)]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ["\n", *runs, *unused]])
    return tokenizer


def phi4_style(text: str) -> Tokenizer:
    tokenizer = byte_level_style(PHI4_WORDS, text, ignore_merges=False)
    tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(Regex(PHI4_WORDS), "removed", invert=True)
    tokenizer.add_special_tokens([AddedToken(token, rstrip=True) for token in ("<|user|>", "<|end|>")])
    return tokenizer


def tokenizers_to_check(published: list[str]) -> Iterator[tuple[str, Tokenizer]]:
    for name in published:
        yield name, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    text = mixed_text(200_000, ["<s>"], seed=0)
    yield "Llama 3 style", llama3_style(text)
    yield "Qwen style", qwen_style(text)
    yield "Gemma style", gemma_style(text)
    yield "Phi-4-mini style", phi4_style(text)
    yield "another dialect, and every option of added tokens", with_every_option(text)

    llama2 = sentencepiece_style(text, byte_fallback=True)
    for scheme in ("first", "always", "never"):
        llama2.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        yield f"Llama 2 style, with Metaspace ({scheme})", llama2
    llama2.pre_tokenizer = None
    llama2.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield "Llama 2 style, with normalizers", llama2
    llama2.add_special_tokens([AddedToken(token, rstrip=True) for token in ("<|user|>", "<|end|>")])
    yield "Phi-3 style", llama2
    yield "Metaspace that splits, with <unk>", sentencepiece_style(text, byte_fallback=False)
    yield "tokens across spaces", sentencepiece_style(text, byte_fallback=True, across_spaces=True)


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, stdout=subprocess.DEVNULL)


def our_ids(program: Path, tokenizer: Path, text: str) -> list[int]:
    work = tokenizer.parent
    (work / "text.txt").write_bytes(text.encode())
    run(program, "tokenize", work / "text.txt", "--tokenizer", tokenizer, "--out", work / "ids")
    data = (work / "ids" / "tokens-000000.bin").read_bytes()
    count = struct.unpack_from("<i", data, 8)[0]
    code = "H" if len(data) - TOKEN_FILE_HEADER == 2 * count else "I"
    return list(struct.unpack_from(f"<{count}{code}", data, TOKEN_FILE_HEADER))


def check(program: Path, name: str, tokenizer: Tokenizer, size: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as work:
        path = Path(work) / "tokenizer.json"
        tokenizer.save(str(path))
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        # Halfstep reads a file's CR LF as LF, and the package does not.
        text = mixed_text(size, added, seed).replace("\r\n", "\r \n")
        ours = our_ids(program, path, text)
        theirs = Tokenizer.from_file(str(path)).encode(text)
    ids = theirs.ids
    if ours == ids:
        print(f"ok      {name}: {len(ours)} ids are equal")
        return True
    shorter = min(len(ours), len(ids))
    first = next((i for i in range(shorter) if ours[i] != ids[i]), shorter - 1)
    offset = theirs.offsets[first][0]
    print(f"FAILED  {name}: id {first} differs, near {text[max(offset - 20, 0) : offset + 20]!a}")
    return False


def check_files(args: argparse.Namespace, _work: Path) -> list[bool]:
    return [
        check(args.halfstep, name, tokenizer, args.bytes, args.seed)
        for name, tokenizer in tokenizers_to_check(args.published)
    ]


def cases_from(text: str, seed: int) -> list[Case]:
    """The whole text, and then short parts of it, alone and in pairs, whole and truncated."""
    rng = random.Random(seed)

    def part() -> str:
        start = rng.randrange(len(text))
        return text[start : start + rng.randrange(120)]

    def case() -> Case:
        return Case(part(), rng.choice([None, part()]), rng.choice([None, rng.randrange(6, 60)]))

    return [Case(text), *(case() for _ in range(2000))]


def their_encoding(tokenizer: Any, case: Case) -> dict[str, Any]:  # noqa: ANN401
    # In a batch, since a single call takes an empty pair for none.
    batch = tokenizer(
        [case.text],
        None if case.pair is None else [case.pair],
        truncation=case.max_length is not None,
        max_length=case.max_length,
        return_token_type_ids=True,
        verbose=False,
    )
    return {"ids": batch["input_ids"][0], "types": batch["token_type_ids"][0], "pad": tokenizer.pad_token_id}


def first_difference(ours: Any, theirs: Any) -> str:  # noqa: ANN401
    if isinstance(ours, int):
        return f"{ours} for {theirs}"
    at = len(os.path.commonprefix([ours, theirs]))
    near = slice(max(at - 5, 0), at + 5)
    return f"{ours[near]!a} for {theirs[near]!a}"


def check_folder(name: str, probe: Path, work: Path, size: int, seed: int) -> bool:
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FOLDER_FILES))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = cases_from(mixed_text(size, tokenizer.all_special_tokens, seed, any_character=True), seed)
    saved = Path(tempfile.mkdtemp(dir=work))
    shutil.copy(folder / "config.json", saved)
    (work / "cases.json").write_text(json.dumps(cases))
    run(probe, folder, saved, work / "cases.json", work / "results.json")
    results = json.loads((work / "results.json").read_text())
    reloaded = AutoTokenizer.from_pretrained(saved)
    alone = Tokenizer.from_file(str(saved / "tokenizer.json"))
    alone.no_truncation()
    alone.no_padding()
    for case, ours in zip(cases, results, strict=True):
        theirs = their_encoding(tokenizer, case)
        theirs["text"] = tokenizer.decode(theirs["ids"])
        theirs["plain"] = tokenizer.decode(theirs["ids"], skip_special_tokens=True)
        references = {"transformers": theirs, "the saved folder": their_encoding(reloaded, case)}
        if case.max_length is None:
            references["the saved tokenizer.json"] = {"ids": alone.encode(case.text, case.pair).ids}
        for source, reference in references.items():
            if key := next((key for key in reference if ours[key] != reference[key]), None):
                print(
                    f"FAILED  {name}: against {source}, {key}: {first_difference(ours[key], reference[key])}"
                )
                return False
    print(f"ok      {name}: {len(results[0]['ids'])} ids and {len(cases) - 1} texts and pairs are equal")
    return True


def check_folders(args: argparse.Namespace, work: Path) -> list[bool]:
    source, probe, library = work / "probe.cpp", work / "probe", args.library.resolve()
    source.write_text(PROBE)
    run(
        "c++", "-std=c++20", f"-I{ROOT}/include", source, library, f"-Wl,-rpath,{library.parent}", "-o", probe
    )
    return [check_folder(name, probe, work, args.bytes, args.seed) for name in args.folders]


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds by the clock, and of CPU time in every thread and child."""
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - start, sum(os.times()[:4]) - cpu


def tokens_in(folder: Path) -> int:
    total = 0
    for path in folder.glob("tokens-*.bin"):
        with path.open("rb") as file:
            total += struct.unpack_from("<i", file.read(TOKEN_FILE_HEADER), 8)[0]
    return total


def check_trainer(args: argparse.Namespace, work: Path) -> list[bool]:
    """Our time is the whole command's, which encodes the corpus too. Theirs is for training alone."""
    data = args.corpus.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode(errors="replace")
    corpus = work / "corpus.txt"
    corpus.write_bytes(text.encode())
    tokenize = [args.halfstep, "tokenize", corpus, "--out"]
    our_time = timed(lambda: run(*tokenize, work / "ours", "--train-bpe", args.vocabulary))

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=args.vocabulary,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # From a file it would take single lines, and so never learn a line end with the indent after it.
    blocks = [text[start : start + 20_000] for start in range(0, len(text), 20_000)]
    their_time = timed(lambda: tokenizer.train_from_iterator(blocks, trainer))
    tokenizer.save(str(work / "theirs.json"))
    run(*tokenize, work / "theirs", "--tokenizer", work / "theirs.json")

    ours, theirs = tokens_in(work / "ours"), tokens_in(work / "theirs")
    for name, tokens, (wall, cpu) in [("Halfstep", ours, our_time), ("tokenizers", theirs, their_time)]:
        print(f"        {name}: {tokens} tokens, in {wall:.1f} s and {cpu:.1f} s of CPU time")
    passed = ours <= 1.01 * theirs and our_time[0] <= their_time[0]
    print(f"{'ok' if passed else 'FAILED':8}{ours / theirs:.5f} times the tokens of the package's trainer")
    learned = Tokenizer.from_file(str(work / "ours" / "tokenizer.json"))
    return [passed, check(args.halfstep, "the learned tokenizer", learned, args.bytes, args.seed)]


def main() -> int:
    checks = {"files": check_files, "folders": check_folders, "trainer": check_trainer}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", nargs="+", choices=checks, default=["files", "folders"])
    parser.add_argument("--halfstep", type=Path, default=ROOT / "build/bin/halfstep")
    parser.add_argument("--library", type=Path, default=ROOT / "build/lib/libhalfstep.so")
    parser.add_argument("--published", nargs="*", default=PUBLISHED, help="names on the Hugging Face Hub")
    parser.add_argument("--folders", nargs="*", default=FOLDERS, help="names on the Hub, or folders")
    parser.add_argument("--corpus", type=Path, default=Path("/usr/share/dictd/gcide.dict.dz"))
    parser.add_argument("--vocabulary", type=int, default=8192)
    parser.add_argument("--bytes", type=int, default=1 << 20)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        passed = [result for name in args.check for result in checks[name](args, Path(work))]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
