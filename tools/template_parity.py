#!/usr/bin/env python3
"""Check how Halfstep lays out conversations against transformers, for each chat template that trl ships.

The conversations have one turn or many, with and without a system prompt, reasoning and tools. For each
answer:

  - Halfstep asks for it with the ids of transformers' apply_chat_template, and trains it after those ids.
  - The counted tokens are the template's own text for the answer, through a token that stops generation.
    Where that text does not follow the prompt or drops the reasoning, they hold all that the answer says.

No other token may count. Each template gets a small BPE, with the tags that it spells as added tokens.
Needs transformers, trl, a C++ compiler and `tools/run build`.
"""

import argparse
import copy
import importlib.util
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

ROOT = Path(__file__).parents[1]
CONTROL_TAG = re.compile(
    r"<[|\uff5c][^<>\s'\"{]+>|<\w+\|>|<(?:start|end)_of_\w+>|</?assistant>|<sop>|\[gMASK\]"
)
ORDINARY_TAG = re.compile(r"</?(?:think|tool_call|tool_response)>")
THOUGHT = "Light is scattered."
PROBE = r"""
#include <halfstep/error.h>
#include <halfstep/records.h>
#include <iostream>

template <class Items>
void print(const Items& items) {
  const char* before = "";
  std::cout << '[';
  for (const int item : items) std::cout << before << item, before = ",";
  std::cout << ']';
}

int main(int, char** argv) try {
  const hs::Tokenizer tokenizer = hs::Tokenizer::from_folder(argv[1]);
  const hs::DocumentEncoder encoder{tokenizer};
  print(tokenizer.end_tokens());
  hs::read_records(argv[2], {}, [&](const hs::Record& record) {
    hs::Document document = record.document();
    for (const auto& [ids, counted] : encoder.encode(document).sequences) {
      std::cout << "\n{\"ids\":", print(ids);
      std::cout << ",\"counted\":", print(counted), std::cout << '}';
    }
    for (; !document.messages.empty(); document.messages.pop_back()) {
      if (document.messages.back().role == "assistant") std::cout << '\n', print(encoder.prompt(document));
    }
  });
} catch (const hs::InputError& error) {
  std::cerr << error.what();
  return 2;
}
"""


def conversations() -> Iterator[tuple[str, Json]]:
    def user(text: str) -> Json:
        return {"role": "user", "content": text}

    def answer(text: str, **more: object) -> Json:
        return {"role": "assistant", "content": text, **more}

    def thinking(text: str, **more: object) -> Json:
        return answer(text, reasoning_content=THOUGHT, thinking=THOUGHT, **more)

    def turns(count: int, reply: Json) -> list[Json]:
        return [message for turn in range(count) for message in (user(f"Why is sky {turn} blue?"), reply)]

    city = {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "Which"}},
        "required": ["city"],
    }
    tools = [
        {"type": "function", "function": {"name": "weather", "description": "Looks out", "parameters": city}}
    ]
    call = {
        "id": "call00001",
        "type": "function",
        "function": {"name": "weather", "arguments": {"city": "Évry"}},
    }
    result = {"role": "tool", "name": "weather", "tool_call_id": "call00001", "content": "rain"}
    replies = {
        "plain": answer("It is air."),
        "reasoning": thinking("It is air."),
        "think block": answer(f"<think>\n{THOUGHT}\n</think>\n\nIt is air."),
    }
    for name, reply in replies.items():
        for count in (1, 3, 12):
            yield f"{count} x {name}", {"messages": turns(count, reply)}
        for flag in (False, True):
            options = {"enable_thinking": flag}
            yield f"{name}, {options}", {"messages": turns(2, reply), "chat_template_kwargs": options}
    yield "system", {"messages": [{"role": "system", "content": "Be brief."}, *turns(2, replies["plain"])]}
    yield "spaces", {"messages": [user(" Why?\n\n"), answer("\n It is air. \n"), user("So"), answer("Yes")]}
    yield "mixed", {"messages": [*turns(5, replies["plain"]), *turns(1, replies["reasoning"])] * 2}
    yield "unused tools", {"messages": turns(1, replies["plain"]), "tools": tools}
    for name, caller in {
        "a call": answer("", tool_calls=[call]),
        "two calls": answer("", tool_calls=[call, call]),
        "a call with text": answer("I will look.", tool_calls=[call]),
        "a call with reasoning": thinking("", tool_calls=[call]),
    }.items():
        messages = [user("Weather?"), caller, result, answer("It rains."), *turns(1, replies["plain"])]
        yield name, {"messages": messages, "tools": tools}


def write_tokenizer(template: Path, folder: Path) -> PreTrainedTokenizerFast:
    source = template.read_text()
    bpe = ByteLevelBPETokenizer()
    texts = [source.replace("\\n", "\n"), "\n\n", str(list(conversations()))]
    bpe.train_from_iterator(texts, vocab_size=600, min_frequency=1, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(bpe.to_str()),
        bos_token="<|bos|>",
        eos_token="<|endoftext|>",
        chat_template=source,
    )
    tokenizer.add_tokens(sorted(set(CONTROL_TAG.findall(source))), special_tokens=True)
    tokenizer.add_tokens(sorted(set(ORDINARY_TAG.findall(source))))
    tokenizer.save_pretrained(folder)
    return tokenizer


def render(tokenizer: PreTrainedTokenizerFast, record: Json, count: int, is_prompt: bool) -> str:
    messages = copy.deepcopy(record["messages"][:count])
    options = {"tools": record.get("tools"), **record.get("chat_template_kwargs", {})}
    return str(
        tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=is_prompt, **options)
    )


def as_the_template_needs(tokenizer: PreTrainedTokenizerFast, record: Json) -> Json | None:
    """Some templates show a call only if its content is none, or its arguments are a text."""
    expected = "Évry" if "Évry" in str(record) else record["messages"][0]["content"].strip()
    for content, as_text in itertools.product(("", None), (False, True)):
        spelled = json.loads(json.dumps(record))
        for message in spelled["messages"]:
            message["content"] = message["content"] or content
            for call in message.get("tool_calls", []) if as_text else []:
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        try:
            text = render(tokenizer, spelled, len(spelled["messages"]), False)
        except (TemplateError, TypeError):
            continue
        if expected in text:
            return dict(spelled)
    return None


def sayings(answer: Json) -> list[str]:
    words = ORDINARY_TAG.sub(" ", f"{answer.get('thinking', '')} {answer['content'] or ''}").split()
    return words + [call["function"]["name"] for call in answer.get("tool_calls", [])]


def counted_after(prompt: list[int], sequences: list[Json], has_marks: bool) -> list[int]:
    """What it returns no longer counts, so that any tokens that are left over show."""
    start = len(prompt)
    for sequence in sequences:
        ids, counted = sequence["ids"], sequence["counted"]
        if ids[:start] == prompt and counted[start : start + 1] == [1]:
            end = [*counted, 0].index(0, start)
            # A template's generation marks may take in the end of the prompt.
            first = start - counted[:start][::-1].index(0) if has_marks else start
            counted[first:end] = [0] * (end - first)
            return list(ids[start:end])
    return []


def unmarked_start(tokenizer: PreTrainedTokenizerFast, record: Json, index: int, start: int) -> list[int]:
    """The ids after the first `start` that come before the answer's generation marks."""
    options = {"tools": record.get("tools"), **record.get("chat_template_kwargs", {})}
    whole = tokenizer.apply_chat_template(
        record["messages"][: index + 1], return_assistant_tokens_mask=True, **options
    )
    return list(whole["input_ids"][start : [*whole["assistant_masks"], 1].index(1, start)])


def faults(tokenizer: PreTrainedTokenizerFast, record: Json, printed: str, verbose: bool) -> Iterator[str]:
    end_tokens, *lines = (json.loads(line) for line in printed.splitlines())
    sequences = [line for line in lines if isinstance(line, dict)]
    prompts = [line for line in lines if isinstance(line, list)]
    for index, answer in enumerate(record["messages"]):
        if answer["role"] != "assistant":
            continue
        prompt, whole = render(tokenizer, record, index, True), render(tokenizer, record, index + 1, False)
        prompt_ids = tokenizer.encode(prompt, add_special_tokens=False)
        if (asked := prompts.pop()) != prompt_ids:
            yield f"message {index + 1} is asked with {tokenizer.decode(asked)!r}, and not {prompt!r}"
        has_marks = "endgeneration" in str(tokenizer.chat_template)
        if has_marks and whole.startswith(prompt):
            unmarked = unmarked_start(tokenizer, record, index, len(prompt_ids))
            if (skipped := str(tokenizer.decode(unmarked))).strip():
                prompt, prompt_ids = prompt + skipped, prompt_ids + unmarked
        ids = counted_after(prompt_ids, sequences, has_marks)
        written, theirs = str(tokenizer.decode(ids)), whole.removeprefix(prompt)
        if not set(ids[-2:]) & set(end_tokens) or not all(word in written for word in sayings(answer)):
            yield f"message {index + 1} is trained as {written!r}, where the template has {theirs!r}"
        elif whole.startswith(prompt) and all(word in theirs for word in sayings(answer)):
            if not theirs.startswith(written) and str(tokenizer.decode(ids[:-1])).strip() != theirs.strip():
                yield f"message {index + 1} is trained as {written!r}, and not as {theirs!r}"
        elif verbose and index == 1:
            print(f"    {prompt[-40:]!r} is followed by {written!r}")
    if any(any(sequence["counted"]) for sequence in sequences):
        yield "tokens count that are in no answer"


def check(template: Path, probe: Path, verbose: bool) -> Counter[str]:
    folder = probe.parent / template.stem
    tokenizer = write_tokenizer(template, folder)
    tally: Counter[str] = Counter()
    for name, record in conversations():
        spelled = as_the_template_needs(tokenizer, record)
        if spelled is None:
            tally["that transformers cannot lay out"] += 1
            continue
        (folder / "chat.json").write_text(json.dumps(record))
        ours = subprocess.run(
            [probe, folder, folder / "chat.json"], capture_output=True, text=True, check=False
        )
        if ours.returncode == 2 and re.search(
            "has no place for|leaves out message|is not supported", ours.stderr
        ):
            tally[
                "refused for its Jinja" if "supported" in ours.stderr else "refused, or a part would be lost"
            ] += 1
            if verbose:
                print(f"    {name}: {ours.stderr}")
            continue
        found = [ours.stderr] if ours.returncode else list(faults(tokenizer, spelled, ours.stdout, verbose))
        tally["wrong" if found else "right"] += 1
        if found and tally["wrong"] == 1:
            print(f"  {template.stem}, {name}: {found[0]}")
    print(f"{template.stem}: {describe(tally)}", flush=True)
    return tally


def describe(tally: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in tally.most_common())


def templates_of_trl() -> list[Path]:
    spec = importlib.util.find_spec("trl")
    if spec is None or spec.origin is None:
        sys.exit("install trl, or name the templates")
    return sorted(Path(spec.origin).parent.glob("chat_templates/*.jinja"))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("templates", nargs="*", type=Path, help="by default, all of trl's")
    parser.add_argument("--library", type=Path, default=ROOT / "build/lib/libhalfstep.so")
    parser.add_argument(
        "--verbose", action="store_true", help="show refusals, and answers that were put together"
    )
    args = parser.parse_args()
    templates, library = args.templates or templates_of_trl(), args.library.resolve()
    with tempfile.TemporaryDirectory() as work:
        probe = Path(work) / "probe"
        flags = ["-std=c++20", f"-I{ROOT}/include", f"-Wl,-rpath,{library.parent}", "-o", str(probe)]
        subprocess.run(["c++", "-xc++", "-", "-xnone", library, *flags], input=PROBE, text=True, check=True)
        total = sum((check(template, probe, args.verbose) for template in templates), Counter[str]())
    print(f"{len(templates)} templates: {describe(total)}")
    return 1 if total["wrong"] or not total["right"] else 0


if __name__ == "__main__":
    sys.exit(main())
