"""Compiles a Llama of a billion random weights for generation, and prints its declared costs."""

import json
import resource
import sys
import tempfile
import time
from dataclasses import asdict

import obliq
import torch
import transformers

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The layers of TinyLlama-1.1B.
CONFIG = transformers.LlamaConfig(
    vocab_size=49152,
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=22,
    num_attention_heads=32,
    num_key_value_heads=4,
    tie_word_embeddings=True,
)


def save_model(folder: str) -> int:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        CONFIG, dtype=torch.bfloat16
    )
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)
    return int(model.num_parameters())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        weights, started = save_model(folder), time.process_time()
        program = obliq.compile(
            folder,
            task="text-generation",
            tokens=64,
            link="wan",
            rounding="fast",
            progress=lambda stage: print(stage, file=sys.stderr),
        )
    figures = {
        "weights": weights,
        "compile_seconds": time.process_time() - started,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "error": program.error["logits"],
        "bundle_bytes": sum(array.nbytes for array in program.weights),
        "reply_bytes": program.plan.schedule.replies.bytes,
        "entry_points": [asdict(entry) for entry in program.report().entry_points],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
