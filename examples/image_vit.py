"""ViT-base names what a secret photograph shows. Its argument may be a PNG or JPEG file."""

import sys
from importlib.resources import files

import obliq
from transformers import pipeline

NAME = "google/vit-base-patch16-224"
photo = sys.argv[1] if sys.argv[1:] else str(files("sklearn.datasets.images") / "flower.jpg")

program = obliq.compile(NAME)
private = program.predict(photo)
plain = pipeline("image-classification", NAME)(photo)
print("private:", *private, "float:", *plain, sep="\n")
print(program.stats)
