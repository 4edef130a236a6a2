"""Image files and image settings that a client must not trust."""

import json
import os
import struct
import zlib
from dataclasses import asdict, replace

import numpy as np
import obliq
import pytest
from obliq.runtime.bundle.public import FormatError, decode_public
from obliq.runtime.image import PIXELS, ImageSettings
from onnx import parser
from PIL import Image

SETTINGS = ImageSettings(256, 2, (2, 2), (0, 1, 2), (1.0, 1.0, 1.0), (0.0, 0.0, 0.0))


def png_that_claims(width, height):
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    (tmp_path / "bomb.png").write_bytes(png_that_claims(side, side))
    with pytest.raises(obliq.InputError, match="80,000,000"):
        SETTINGS.pixel_values(tmp_path / "bomb.png")


def test_a_sliver_is_not_resized_into_a_huge_image():
    with pytest.raises(obliq.InputError, match="too narrow"):
        SETTINGS.pixel_values(Image.new("RGB", (1, 60_000)))


def test_what_is_no_image_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "empty.png").touch()
    Image.new("RGB", (4, 4)).save(tmp_path / "other.png", "BMP")
    os.mkfifo(tmp_path / "pipe")
    for source, cause in [
        (tmp_path / "cut.jpg", "cut.jpg is damaged"),
        (tmp_path / "empty.png", "neither a PNG nor a JPEG"),
        (tmp_path / "other.png", "neither a PNG nor a JPEG"),
        (tmp_path / "pipe", "no file"),
        (tmp_path, "no file"),
        ("a\0\x1b text " * 1000, r"no file a\\x00\\x1b"),
        (np.zeros((4, 4, 3)), "fromarray"),
        (Image.new("RGB", (0, 4)), "0 by 4"),
    ]:
        with pytest.raises(obliq.InputError, match=cause):
            SETTINGS.pixel_values(source)


def test_grey_of_16_bits_is_not_clipped_in_silence(tmp_path):
    Image.fromarray(np.full((4, 4), 1000, np.uint16)).save(tmp_path / "scan.png")
    with pytest.warns(obliq.AccuracyWarning, match="more than 8 bits"):
        assert (SETTINGS.pixel_values(tmp_path / "scan.png") == 255).all()


@pytest.fixture(scope="module")
def public():
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> flat (float[1,3,2,2] {PIXELS}) '
        f"=> (float[1,12] logits) {{ logits = Flatten({PIXELS}) }}"
    )
    bundle = obliq.compile(model, input_ranges={PIXELS: (0, 255)}).bundle
    return replace(bundle, task="image-classification", image=SETTINGS).public


@pytest.mark.parametrize(
    "change",
    [
        {"resize": 10**6},
        {"resize": [0, 4]},
        {"resize": 2**70},
        {"crop": [2, 3]},
        {"resample": 6},
        {"channels": [0, 1, 3]},
        {"scale": [1.0, 1.0]},
        {"scale": [1.0, 1.0, float("nan")]},
        {"offset": [0.0, 0.0, 1e300]},
        {"problem": "other"},
    ],
    ids=str,
)
def test_hostile_settings_are_refused(public, change):
    assert decode_public(public).image == SETTINGS
    document = json.loads(zlib.decompress(public)) | {"image": asdict(SETTINGS) | change}
    with pytest.raises(FormatError):
        decode_public(zlib.compress(json.dumps(document).encode()))
