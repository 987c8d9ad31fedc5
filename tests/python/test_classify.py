"""`logosc classify`, against transformers' image processors and Pillow."""

import json
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import (
    ConvNextImageProcessorPil,
    ViTConfig,
    ViTForImageClassification,
    ViTImageProcessorPil,
)
from transformers.image_utils import load_image

SIDE = 16
VIT = {"image_processor_type": "ViTImageProcessor", "size": SIDE}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": SIDE, "crop_pct": 0.7}


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "image_size": SIDE, "patch_size": 8}
    labels = {number: f"thing {number}, é" for number in range(12)}
    config = ViTConfig(
        num_hidden_layers=1, num_attention_heads=2, id2label=labels, initializer_range=0.3, **sizes
    )
    peer = ViTForImageClassification(config).eval()
    peer.save_pretrained(folder)
    return folder, peer


@pytest.fixture
def folder(vit, tmp_path):
    folder = shutil.copytree(vit[0], tmp_path / "model")
    (folder / "preprocessor_config.json").write_text(json.dumps(VIT))
    return folder


def noise(width=37, height=23):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture
def check(logosc, vit, folder):
    """The tolerance is less than what one level of one pixel changes."""

    def run(file, config=VIT, same_as=None, activation=lambda logits: logits.softmax(0)):
        (folder / "preprocessor_config.json").write_text(json.dumps(config))
        kind = ConvNextImageProcessorPil if "crop_pct" in config else ViTImageProcessorPil
        inputs = kind.from_pretrained(folder)(load_image(same_as or str(file)), return_tensors="pt")
        with torch.no_grad():
            theirs = activation(vit[1](**inputs).logits[0])
        labels = json.loads(
            logosc("classify", folder, "--image", file, "--top", 99, "--json").stdout
        )["labels"]
        assert [each["id"] for each in labels] == theirs.argsort(descending=True).tolist()
        ours = torch.tensor([each["probability"] for each in labels])
        torch.testing.assert_close(ours, theirs.sort(descending=True).values, atol=0, rtol=3e-5)
        return labels

    return run


def test_the_likeliest_labels_are_printed(check, logosc, folder, tmp_path):
    noise().save(tmp_path / "a.png")
    lines = [
        f"{each['probability']:.4f}  thing {each['id']}, é" for each in check(tmp_path / "a.png")
    ]
    assert (
        logosc("classify", folder, "--image", tmp_path / "a.png").stdout.splitlines() == lines[:5]
    )

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"problem_type": "multi_label_classification"})
    )
    check(tmp_path / "a.png", activation=torch.sigmoid)


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ({"size": SIDE}, (5, 9)),
        (VIT | {"resample": 3, "image_mean": [0.4, 0.5, 0.6], "image_std": 0.3}, (4, 450)),
        (
            VIT | {"size": {"height": 21, "width": 18}, "do_center_crop": True, "crop_size": SIDE},
            (90, 61),
        ),
        (VIT | {"do_resize": False, "do_normalize": False, "rescale_factor": 0.01}, (SIDE, SIDE)),
        (CONVNEXT, (131, 47)),
        (CONVNEXT | {"size": {"shortest_edge": SIDE}, "resample": 2}, (7, 300)),
    ],
)
def test_preprocessing(check, config, size, tmp_path):
    noise(*size).save(tmp_path / "a.png")
    check(tmp_path / "a.png", config)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.png", "1", {}),
        ("a.png", "P", {"transparency": 3}),
        ("a.png", "LA", {}),
        ("a.png", "RGBA", {}),
    ],
)
def test_kinds_of_pixel(check, name, mode, options, tmp_path):
    image = noise().convert(mode)
    if mode in ("LA", "RGBA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], noise().getchannel("G")])
    image.save(tmp_path / name, **options)
    check(tmp_path / name)


def test_sixteen_bits_give_their_high_byte(check, tmp_path):
    grey = noise().convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 256 + 200).save(tmp_path / "a.png")
    check(tmp_path / "a.png", same_as=grey)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_an_image_is_turned_upright(check, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x10F], exif[0x112] = "maker", orientation
    exif.endian = "<" if orientation % 2 else ">"
    file = tmp_path / ("a.png" if orientation == 8 else "a.jpg")
    noise().save(file, exif=exif)
    check(file)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def grey_png(width, height, stream, before=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


def test_compressed_text_is_skipped(check, tmp_path):
    """Inflated, these chunks would take 7 GB."""
    text = chunk(b"zTXt", b"key\0\0" + zlib.compress(b"a" * 7_000_000))
    (tmp_path / "a.png").write_bytes(grey_png(1, 1, zlib.compress(b"\0\x07"), 990 * text))
    check(tmp_path / "a.png", same_as=Image.new("L", (1, 1), 7))


def test_bad_images(logosc, folder, tmp_path):
    def refusal(contents):
        (tmp_path / "bad").write_bytes(contents)
        return logosc("classify", folder, "--image", tmp_path / "bad", status=1).stderr

    for name in ("a.jpg", "a.png"):
        noise().save(tmp_path / name)
        whole = (tmp_path / name).read_bytes()
        assert "cut short" in refusal(whole[:30]) and "cut short" in refusal(whole[:-100])
    assert "cannot be read as PNG" in refusal(whole[:200] + b"damage" + whole[206:])
    assert "the limit is 134217728 in all" in refusal(grey_png(20_000, 20_000, b""))
    assert "the limit is 1000000 a side" in refusal(grey_png(2_000_000, 1, b""))
    assert "far more pixel data" in refusal(grey_png(1, 1, zlib.compress(bytes(1 << 20), 0)))
    assert "neither JPEG nor PNG" in refusal(b"GIF89a")

    noise().save(tmp_path / "a.jpg", progressive=True)
    whole = (tmp_path / "a.jpg").read_bytes()
    first_scan = whole[whole.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
    assert "more than 100 scans" in refusal(whole.replace(first_scan, 101 * first_scan))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_processor_type": "CLIPImageProcessor"}, "CLIPImageProcessor is not supported"),
        ({"resample": 1}, "resample = 1 is not supported"),
        ({"do_pad": True}, "do_pad = true is not supported"),
        ({"size": {"longest_edge": 9}}, "is not supported"),
        ({"size": 2**64}, "a side must be from 1 to 8192"),
        ({"size": json.loads("[" * 200 + "]" * 200)}, "nested more than 100 deep"),
        ({"do_center_crop": True, "crop_size": 17}, "padding is not supported"),
    ],
)
def test_preprocessing_that_is_refused(logosc, folder, change, message, tmp_path):
    (folder / "preprocessor_config.json").write_text(json.dumps(VIT | change))
    noise().save(tmp_path / "a.png")
    assert message in logosc("classify", folder, "--image", tmp_path / "a.png", status=1).stderr
