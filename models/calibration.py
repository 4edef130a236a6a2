"""Texts that show the compiler the range of a text model's values. They carry no labels."""

from __future__ import annotations

import itertools

from obliq.runtime.text import Tokens, Vocabulary

TEXTS = (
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
# Questions with an answer and without, and sentences that agree and that contradict.
_PAIRS = (
    ("Who wrote it?", "Ann wrote it."),
    ("no", "yes"),
    ("How long does the bread bake?", "The bread bakes for forty minutes in a hot oven."),
    ("How long does the bread bake?", "Shares fell after the bank cut its forecast."),
    ("What is the capital of Peru?", "Lima is the capital and the largest city of Peru."),
    ("A man is slicing an onion.", "A man is cutting an onion."),
    ("A man is slicing an onion.", "Nobody is cooking."),
    ("reset password", "To reset your password, open the settings and choose a new one."),
)
# A language model also meets running text, lists, code and repetition.
PROSE = (
    "The lighthouse keeper had not spoken to anyone since March. Each evening he climbed the "
    'hundred and twelve steps, wiped the lens, and wrote one line in the log.\n\n"Is anybody '
    'there?" a voice called from the rocks. He put down his pen and listened, but the wind had '
    "taken it away.\n\nIn the morning he found a small boat on the shingle, with no oars and a "
    "basket of oranges under the seat. He carried the basket up to the kitchen, and waited.",
    "Packing list\n\n1. Passport and 2 photos\n2. Charger (230 V)\n3. Boots, size 43\n\n"
    "Departure: 07:45, 12/03/2029, gate B17. See https://example.org/trips?id=5541 or write to "
    "desk@example.org.\n\n```python\ndef mean(values):\n    return sum(values) / len(values)\n```"
    "\n\nQ: What is 17 * 3?\nA: 51.\n\n\n\n\n\nThe end. The end. The end. The end.",
)
CHATS = (
    [{"role": "user", "content": "Why is the sky blue?"}],
    [
        {"role": "user", "content": "Name a fruit."},
        {"role": "assistant", "content": "A pear is a sweet fruit that ripens in autumn."},
        {"role": "user", "content": "Write two lines about it, please."},
    ],
)
_LONG_TEXTS = 4
_CHECKED_TEXTS = 6

Texts = tuple[str, str | None]


def calibration_tokens(vocabulary: Vocabulary, length: int) -> list[Tokens]:
    """Samples of at most that length: the short texts, some that fill the bucket, and pairs."""
    texts: list[Texts] = [(text, None) for text in TEXTS]
    for start in range(0, len(TEXTS), len(TEXTS) // _LONG_TEXTS):
        words = " ".join(TEXTS[start:] + TEXTS[:start]).split()
        texts.append((" ".join(itertools.islice(itertools.cycle(words), length)), None))
    if vocabulary.takes_pairs:
        texts += [*_PAIRS, (_PAIRS[0][0], texts[-1][0])]
    samples = [vocabulary.tokens(*sample) for sample in texts]
    return [shortened(sample, length) for sample in samples if sample.ids]


def shortened(tokens: Tokens, length: int) -> Tokens:
    """The last token stays, since it may be the end marker."""
    return Tokens(*(x[:-1][: length - 1] + x[-1:] for x in tokens))


def texts_to_check(vocabulary: Vocabulary, length: int) -> list[Texts]:
    """Some single texts and some pairs that fit the bucket whole."""
    singles: list[Texts] = [(text, None) for text in (*TEXTS[1:4], *TEXTS[10:14], *TEXTS[:1])]
    groups = singles, _PAIRS if vocabulary.takes_pairs else ()
    fitting = (
        [x for x in group if 0 < len(vocabulary.tokens(*x).ids) <= length] for group in groups
    )
    return [texts for group in fitting for texts in group[:_CHECKED_TEXTS]]
