#!/usr/bin/env python3
"""Check Halfstep's token ids against the tokenizers package's, through `halfstep tokenize`.

Each tokenizer encodes mixed text: prose, code, many scripts, emoji, combining marks, runs of white
space, long words and its own added tokens. Published tokenizers are downloaded, and those in the
styles of Llama 2, Llama 3 and Qwen are trained here. Needs tokenizers, huggingface_hub and
`tools/run build`.
"""

import argparse
import inspect
import json
import random
import struct
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

PUBLISHED = ["openai-community/gpt2", "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TOKEN_FILE_HEADER = 1024
VOCABULARY = 4000
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
OTHER_DIALECT = r"[\p{L}&&[^a]]+|\p{Han}|\h{2}|^ +|\w+$|(?<=\.)\s|\b"
# Latin, marks, Greek and Cyrillic, Hebrew and Arabic, Devanagari, Thai, Jamo, punctuation and
# number forms, kana, Han, Hangul, and emoji.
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
    (0x1F300, 0x1F64F),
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
]


def mixed_text(size: int, added: list[str], seed: int) -> str:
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
            (0.2, rng.choice(" \n=a") * rng.randrange(2000)),
        ]
        return rng.choices([text for _, text in choices], [weight for weight, _ in choices])[0]

    parts = ["".join(rng.choices("ACGT", k=size // 50))]
    length = len(parts[0])
    while length < size:
        parts.append(part())
        length += len(parts[-1].encode())
    rng.shuffle(parts)
    # Halfstep reads CR LF as LF, and the package does not.
    return "".join(parts).replace("\r\n", "\r \n")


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


def tokenizers_to_check(published: list[str]) -> Iterator[tuple[str, Tokenizer]]:
    for name in published:
        yield name, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    text = mixed_text(200_000, ["<s>"], seed=0)
    yield "Llama 3 style", llama3_style(text)
    yield "Qwen style", qwen_style(text)
    yield "another dialect, and every option of added tokens", with_every_option(text)

    llama2 = sentencepiece_style(text, byte_fallback=True)
    for scheme in ("first", "always", "never"):
        llama2.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        yield f"Llama 2 style, with Metaspace ({scheme})", llama2
    llama2.pre_tokenizer = None
    llama2.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield "Llama 2 style, with normalizers", llama2
    yield "Metaspace that splits, with <unk>", sentencepiece_style(text, byte_fallback=False)
    yield "tokens across spaces", sentencepiece_style(text, byte_fallback=True, across_spaces=True)


def our_ids(program: Path, tokenizer: Path, text: str) -> list[int]:
    work = tokenizer.parent
    (work / "text.txt").write_bytes(text.encode())
    command = [program, "tokenize", work / "text.txt", "--tokenizer", tokenizer, "--out", work / "ids"]
    subprocess.run([str(part) for part in command], check=True, stdout=subprocess.DEVNULL)
    data = (work / "ids" / "tokens-000000.bin").read_bytes()
    count = struct.unpack_from("<i", data, 8)[0]
    code = "H" if len(data) - TOKEN_FILE_HEADER == 2 * count else "I"
    return list(struct.unpack_from(f"<{count}{code}", data, TOKEN_FILE_HEADER))


def check(program: Path, name: str, tokenizer: Tokenizer, size: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as work:
        path = Path(work) / "tokenizer.json"
        tokenizer.save(str(path))
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        text = mixed_text(size, added, seed)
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halfstep", type=Path, default=Path(__file__).parents[1] / "build/bin/halfstep")
    parser.add_argument("--published", nargs="*", default=PUBLISHED, help="names on the Hugging Face Hub")
    parser.add_argument("--bytes", type=int, default=1 << 20)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    passed = [
        check(args.halfstep, name, tokenizer, args.bytes, args.seed)
        for name, tokenizer in tokenizers_to_check(args.published)
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
