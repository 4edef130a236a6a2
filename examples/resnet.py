"""ResNet-18 on a secret photograph. Needs `pip install scikit-learn`."""

import obliq
from sklearn.datasets import load_sample_image
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

NAME = "microsoft/resnet-18"
model = AutoModelForImageClassification.from_pretrained(NAME)
prepare = ConvNextImageProcessorPil.from_pretrained(NAME)
example, photo = (
    prepare(load_sample_image(name), return_tensors="pt").pixel_values
    for name in ("china.jpg", "flower.jpg")
)

secure = obliq.wrap(model, example)
private, plain = secure(photo).logits, model(photo).logits
print(f"private: class {private.argmax()}, float: class {plain.argmax()}")
print(f"largest logit error: {(private - plain).abs().max():.3f}")
print(secure.stats)
