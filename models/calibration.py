"""Texts that show the compiler the range of a text model's values. They carry no labels."""

from __future__ import annotations

import itertools

from obliq.runtime.text import Vocabulary

_TEXTS = (
    "The second act drags, but the ending repays every minute of patience.",
    "",
    "Wonderful!",
    "no",
    "A lazy, joyless sequel that insults the people who loved the original.",
    "Two children are flying a red kite on the beach.",
    "Shares fell 4.2% on Tuesday after the bank cut its 2031 forecast by $1.3 billion.",
    "it 's not that the jokes are bad , it 's that there are n't any .",
    "How do I reset my password if I no longer have that phone?",
    "warm , funny and beautifully acted .",
    "THE PARCEL NEVER ARRIVED AND NOBODY ANSWERS!!!",
    "Der Zug nach München fällt heute leider aus.",
    "今日は天気がいいので散歩に行きます。",
    "Спасибо, всё прекрасно 🙂",
    "The patient reports mild chest pain and takes 20 mg of atorvastatin daily.",
    "for (int i = 0; i < n; ++i) total += x[i];",
    "... ? ! -- ( ) , , , .",
    "good good good good good good good good good good good good",
    "I wanted to hate it, and somehow I couldn't.",
    "Whisk the eggs, fold in the flour, and bake for twenty-five minutes.",
    "The committee postponed its vote, citing concerns about the treaty's fourth article.",
    "dull",
    "A man is slicing an onion.",
    "Neither a masterpiece nor a disaster, the film simply passes the time.",
)
_LONG_TEXTS = 4


def calibration_ids(vocabulary: Vocabulary, tokens: int) -> list[list[int]]:
    """Token ids of at most that length: the short texts, and some that fill the bucket."""
    samples = [vocabulary.ids(text) for text in _TEXTS]
    for start in range(0, len(_TEXTS), len(_TEXTS) // _LONG_TEXTS):
        words = " ".join(_TEXTS[start:] + _TEXTS[:start]).split()
        samples.append(vocabulary.ids(" ".join(itertools.islice(itertools.cycle(words), tokens))))
    # The last id stays, since it may be the end marker.
    return [ids[:-1][: tokens - 1] + ids[-1:] for ids in samples if ids]
