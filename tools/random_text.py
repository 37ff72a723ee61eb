"""Text of a known number of tokens, for the scripts that time Halfstep."""

import random

# Each is one token in the usual vocabularies.
WORDS = ["the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "with", "was", "on", "be", "by"]


def random_words(generator: random.Random, count: int) -> str:
    return " ".join(generator.choices(WORDS, k=count))
