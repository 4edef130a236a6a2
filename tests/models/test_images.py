"""Image models and their processors, each held against transformers from the file."""

import json
import subprocess
import sys

import numpy as np
import obliq
import pytest
import transformers
from obliq.cli import convert, query
from obliq.models.hub import Repository
from obliq.models.image_processor import image_settings
from PIL import Image
from support.image_models import FAMILIES, SQUARE, picture, save_image_model, save_processor
from support.predictions import assert_same_scores
from support.servers import serving
from transformers.image_utils import load_image

# These take a while to export, since they have a fixed number of layers.
DEEP = ("mobilenet_v1",)


def library(folder, image):
    return transformers.pipeline("image-classification", str(folder))(image)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """A folder with the model, a photograph, and a bundle that was calibrated on more."""
    folder = tmp_path_factory.mktemp("vit")
    save_image_model(folder, "vit")
    (folder / "samples").mkdir()
    for seed, name in enumerate(["photo.jpg", "samples/a.JPG", "samples/b.png"]):
        picture(seed=seed).save(folder / name)
    convert.convert(str(folder), folder / "bundle", [folder / "samples", folder / "photo.jpg"])
    return folder


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, marks=[pytest.mark.slow] * (family in DEEP))
        for family in FAMILIES
        if family not in ("vit", "dinov2")
    ],
)
@pytest.mark.sampled(3)
def test_a_family(family, tmp_path):
    save_image_model(tmp_path, family)
    program = obliq.compile(tmp_path)
    for image in picture(), picture(9, 30, seed=1):
        assert_same_scores(program.predict(image, simulate=True), library(tmp_path, image), 0.003)


def test_a_model_without_a_head_embeds(tmp_path):
    save_image_model(tmp_path, "dinov2", "Model")
    extract = transformers.pipeline("image-feature-extraction", str(tmp_path), pool=True)
    found = obliq.compile(tmp_path).predict(picture())
    np.testing.assert_allclose(found, extract(picture())[0], atol=0.02)


def test_a_client_needs_neither_torch_nor_transformers(vit):
    code = (
        "import json, sys, obliq\n"
        "print(json.dumps(obliq.connect(sys.argv[1]).predict(sys.argv[2])))\n"
        "assert not {'torch', 'transformers', 'onnx'} & set(sys.modules)"
    )
    with serving(obliq.load(vit / "bundle")) as server:
        command = [sys.executable, "-P", "-c", code, server.address, vit / "photo.jpg"]
        found = json.loads(subprocess.check_output(command))
    assert len(found) == 5
    assert_same_scores(found, library(vit, str(vit / "photo.jpg")), 0.003)


def test_the_command_line(vit, capsys):
    expected = library(vit, str(vit / "photo.jpg"))
    with serving(obliq.load(vit / "bundle")) as server:
        query.query(server.address, image=[vit / "photo.jpg"], json=True)
    printed = json.loads(capsys.readouterr().out)
    assert list(printed) == ["outputs", "predictions", "stats"]
    assert_same_scores(printed["predictions"], expected, 0.003)
    query.run(vit / "bundle", image=[vit / "photo.jpg"], simulate=True)
    assert capsys.readouterr().out.splitlines()[-5].endswith(expected[0]["label"])


def test_the_users_images_join_the_drawn_ones(vit):
    report = obliq.load(vit / "bundle").report()
    assert report.accuracy.samples == 3 + 8
    assert {"task", "image settings", "labels"} <= {item.name for item in report.public_values}


@pytest.mark.parametrize("colour", ["black", "white", "red", "blue"])
def test_no_image_leaves_the_range_of_the_input(vit, colour):
    image = Image.new("RGB", (5, 5), colour)
    found = obliq.load(vit / "bundle").predict(image, simulate=True)
    assert_same_scores(found, library(vit, image), 0.003)


def test_what_an_image_model_does_not_take(vit):
    program = obliq.load(vit / "bundle")
    with pytest.raises(obliq.InputError, match="no text_pair"):
        program.predict(picture(), "text")
    with pytest.raises(obliq.InputError, match="no tokenizer"):
        query.run(vit / "bundle", text=["good"])
    with pytest.raises(obliq.InputError, match="for text models"):
        obliq.compile(vit, tokens=[8])
    with pytest.raises(obliq.InputError, match="trained for image-classification"):
        obliq.compile(vit, task="text-classification")
    with pytest.raises(obliq.InputError, match="fromarray"):
        obliq.compile(vit, calibration=[np.zeros((16, 16, 3))])


def settings_and_processor(folder, name, options):
    (folder / "config.json").write_text('{"model_type": "vit"}')
    save_processor(folder, name, options)
    settings = image_settings(Repository(str(folder)))
    return settings, transformers.AutoImageProcessor.from_pretrained(folder, use_fast=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"size": {"height": 12, "width": 20}, "do_normalize": False, "resample": 1}),
        ("ConvNext", {"size": 32, "crop_pct": 0.9}),
        ("ConvNext", {"size": 384}),
        ("Levit", {"size": {"shortest_edge": 28}, "crop_size": 28}),
        ("PoolFormer", {"size": 28, "crop_size": 28}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("MobileViT", {"size": 24, "crop_size": 17}),
        ("Bit", {"size": 13, "crop_size": 18}),
        ("Bit", {"do_resize": False, "crop_size": 33}),
        ("Beit", {"size": 16, "do_rescale": False}),
    ],
)
def test_the_settings_give_the_processors_pixels(name, options, tmp_path):
    settings, processor = settings_and_processor(tmp_path, name, options)
    for size in (1, 1), (3, 3), (50, 7), (33, 100), (200, 151):
        expected = processor(images=picture(*size), return_tensors="np")["pixel_values"]
        np.testing.assert_allclose(settings.pixel_values(picture(*size)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"do_resize": False}),
        ("Bit", {"do_center_crop": False, "size": 16}),
        ("ViT", {"size": SQUARE, "image_mean": [0.5], "image_std": [0.5]}),
        ("ViT", {"size": SQUARE, "do_pad": True, "pad_size": {"height": 20, "width": 20}}),
    ],
)
def test_a_processor_that_does_more_is_refused(name, options, tmp_path):
    with pytest.raises(obliq.UnsupportedModelError, match="cannot follow"):
        settings_and_processor(tmp_path, name, options)


@pytest.mark.parametrize(
    ("mode", "suffix", "orientation"),
    [
        *((mode, "png", 1) for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "jpg", 1) for mode in ("L", "CMYK")),
        *(("RGB", "jpg", orientation) for orientation in range(2, 9)),
        ("RGB", "png", 6),
    ],
)
def test_a_file_is_read_as_transformers_reads_it(mode, suffix, orientation, tmp_path):
    settings, processor = settings_and_processor(tmp_path, "ConvNext", {"size": 16})
    image, exif, path = picture().convert(mode), Image.Exif(), tmp_path / f"image.{suffix}"
    if "A" in mode:
        image.putalpha(picture(seed=1).convert("L"))
    exif[0x0112] = orientation
    image.save(path, exif=exif)
    expected = processor(images=load_image(str(path)), return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(settings.pixel_values(path), expected, atol=1e-5)
    with Image.open(path) as opened:
        np.testing.assert_allclose(settings.pixel_values(opened), expected, atol=1e-5)


def test_a_missing_processor_is_named(tmp_path):
    save_image_model(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(obliq.InputError, match=r"no preprocessor_config\.json"):
        obliq.compile(tmp_path)


def test_a_processor_that_does_not_fit_its_model_is_refused(tmp_path):
    save_image_model(tmp_path, "vit", image_size=32)
    with pytest.raises(obliq.UnsupportedModelError, match="pixels of its own image processor"):
        obliq.compile(tmp_path)


def test_another_head_is_refused(tmp_path):
    save_image_model(tmp_path, "vit", "ForMaskedImageModeling")
    with pytest.raises(obliq.UnsupportedModelError, match="neither classifies nor embeds"):
        obliq.compile(tmp_path)


def test_a_model_of_timm_is_told_apart(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(obliq.UnsupportedModelError, match="Load it with timm"):
        obliq.compile(tmp_path)
