"""Compare the sentiment demo with the float model on labelled sentences.

    python benchmarks/accuracy.py sst2-dev.tsv              # the simulator, on all of them
    python benchmarks/accuracy.py sst2-dev.tsv --real 20    # the protocols, on 20 of them

The file is SST-2 as GLUE publishes it: a header, then a sentence and its label on each line.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from obliq.cli.demo import SENTIMENT_MODEL
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def float_logits(sentences: list[str]) -> NDArray[np.float64]:
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT_MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT_MODEL).eval()
    with torch.no_grad():
        rows = [model(**tokenizer(text, return_tensors="pt")).logits[0] for text in sentences]
    return np.array([row.tolist() for row in rows])


def private_logits(sentences: list[str], *, simulate: bool) -> NDArray[np.float64]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sentences.txt")
        file.write_text("\n".join(sentences), encoding="utf-8")
        command = [
            sys.executable,
            "-m",
            "obliq",
            "demo",
            "sentiment",
            "--json",
            "--file",
            str(file),
        ]
        output = subprocess.check_output(command + (["--simulate"] if simulate else []))
    return np.array([result["logits"] for result in json.loads(output)["results"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--real", type=int, metavar="N", help="run N sentences, evenly spread")
    arguments = parser.parse_args()
    rows = [line.split("\t") for line in arguments.file.read_text("utf-8").splitlines()[1:]]
    if arguments.real:
        rows = rows[:: max(len(rows) // arguments.real, 1)][: arguments.real]
    sentences, labels = [row[0] for row in rows], np.array([int(row[1]) for row in rows])
    found = private_logits(sentences, simulate=not arguments.real)
    wanted = float_logits(sentences)
    print(f"sentences            {len(rows)}")
    print(f"right, float model   {(wanted.argmax(1) == labels).sum()}")
    print(f"right, obliq         {(found.argmax(1) == labels).sum()}")
    print(f"labels that differ   {(found.argmax(1) != wanted.argmax(1)).sum()}")
    print(f"largest logit error  {np.abs(found - wanted).max():.4f}")


if __name__ == "__main__":
    main()
