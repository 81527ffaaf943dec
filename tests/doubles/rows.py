"""Made-up rows of a usual size: 5 chunks of 150 words, an answer of 4 sentences and a reference of 3."""

import random

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmprstvz" for vowel in "aeiou"]


def peer_rows(count, seed=0):
    """About 5,200 characters a row. No text comes twice, so that no cache helps."""
    chance = random.Random(seed)

    def sentence():
        words = ("".join(chance.choices(_SYLLABLES, k=chance.choice((2, 2, 3)))) for _ in range(15))
        return " ".join(words).capitalize() + "."

    def row(number):
        chunks = [[sentence() for _ in range(10)] for _ in range(5)]
        shared = [chunks[0][1], chunks[2][4]]
        return {
            "id": f"row-{number}",
            "user_input": sentence()[:-1] + "?",
            "response": " ".join([*shared, chunks[3][0], sentence()]),
            "reference": " ".join([*shared, sentence()]),
            "retrieved_contexts": [" ".join(chunk) for chunk in chunks],
        }

    return [row(number) for number in range(count)]
