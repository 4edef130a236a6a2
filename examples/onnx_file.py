"""A sentence encoder from an opset-11 ONNX file with dynamic axes. Needs no torch."""

import numpy as np
import obliq
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NAME = "Xenova/all-MiniLM-L6-v2"
path = hf_hub_download(NAME, "onnx/model.onnx")
tokenizer = Tokenizer.from_pretrained(NAME)
tokenizer.enable_padding(length=32)


def tokens(text):
    encoded = tokenizer.encode(text)
    return {
        "input_ids": np.array([encoded.ids]),
        "attention_mask": np.array([encoded.attention_mask]),
        "token_type_ids": np.array([encoded.type_ids]),
    }


example = tokens("The harbour was quiet, and the last ferry had left an hour before. " * 2)
program = obliq.compile(path, example, calibration=[tokens("Hello!")])

query = tokens("My doctor changed the dose last week, and I have slept badly ever since.")
result = program.run(**query)
private = result.outputs["last_hidden_state"]
(plain,) = onnxruntime.InferenceSession(path).run(None, query)
lengths = np.linalg.norm(private, axis=-1) * np.linalg.norm(plain, axis=-1)
cosine = ((private * plain).sum(-1) / lengths).min()
print(f"lowest cosine of a token with the float model's: {cosine:.5f}")
print(result.stats)
