"""ResNet-18 on a secret photograph. Needs `pip install timm scikit-learn`."""

import obliq
import timm
from PIL import Image
from sklearn.datasets import load_sample_image

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
example, photo = (
    transform(Image.fromarray(load_sample_image(name)))[None]
    for name in ("china.jpg", "flower.jpg")
)

secure = obliq.wrap(model, example)
private, plain = secure(photo), model(photo)
print(f"private: class {private.argmax()}, float: class {plain.argmax()}")
print(f"largest logit error: {(private - plain).abs().max():.3f}")
print(secure.stats)
