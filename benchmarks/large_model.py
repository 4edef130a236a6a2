"""Compiles a large pretrained model, asks it one private query, and prints a line of JSON."""

import json
import sys
import time

import obliq
import torch
import transformers
from obliq.plan import Link
from sklearn.datasets import load_sample_image

TOLERANCE = 0.02
TEXTS = (
    "The harbour was quiet, and the last ferry had left an hour before. " * 8,
    "Hello!",
    "Is 3 + 4 equal to 7?",
    "My doctor changed the dose last week, and I have slept badly ever since. " * 5,
)


def load(name: str) -> tuple[torch.nn.Module, list[dict[str, torch.Tensor]]]:
    """The last of the inputs is the query, and the others are for calibration."""
    if "resnet" in name:
        prepare = transformers.ConvNextImageProcessorPil.from_pretrained(name)
        photos = map(load_sample_image, ("china.jpg", "flower.jpg"))
        inputs = [dict(prepare(photo, return_tensors="pt")) for photo in photos]
        return transformers.AutoModelForImageClassification.from_pretrained(name), inputs
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    options = {"padding": "max_length", "max_length": 128, "return_tensors": "pt"}
    inputs = [dict(tokenizer(text, **options)) for text in TEXTS]
    return transformers.AutoModel.from_pretrained(name), inputs


def main() -> None:
    name = sys.argv[1]
    link: Link = "wan" if sys.argv[2] == "wan" else "lan"
    model, (example, *samples, query) = load(name)
    started = time.perf_counter()
    program = obliq.compile(
        model, example, calibration=samples, link=link, rounding="fast", tolerance=TOLERANCE
    )
    seconds = time.perf_counter() - started
    result = program.run(**query)
    assert result.stats is not None
    private, plain = next(iter(result.outputs.values())), model(**query)[0].detach().numpy()
    figures = {
        "compile_seconds": seconds,
        "error": float(abs(private - plain).max()),
        "largest": float(abs(plain).max()),
        "stats": result.stats.to_dict(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
