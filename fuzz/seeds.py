"""Small inputs for each fuzz target to start from, made as the tests make theirs."""

import io
import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "tests" / "python"), str(ROOT / "bench")]

ELEMENT_TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
SHAPES = [(), (5,), (2, 3), (2, 1, 3), (0, 4)]
TEXT = "<|start|>the sky  is <left> 42 é\n한국 <right> 😀<|end|>"
TEMPLATES = [file.read_text() for file in sorted((ROOT / "stdlib" / "chat").glob("*.jinja"))]


def arrays() -> Iterator[np.ndarray]:
    for index, element in enumerate(ELEMENT_TYPES):
        shape = SHAPES[index % len(SHAPES)]
        yield np.arange(np.prod(shape)).astype(element).reshape(shape)


def npy_seeds() -> Iterator[bytes]:
    for index, array in enumerate(arrays()):
        for stored in (array, np.asfortranarray(array.astype(array.dtype.newbyteorder()))):
            file = io.BytesIO()
            np.lib.format.write_array(file, stored, version=(1 + index % 3, 0))
            yield file.getvalue()


def safetensors_seeds() -> Iterator[bytes]:
    for array in arrays():
        yield safetensors.numpy.save({"a": array})
        yield safetensors.numpy.save({"a": array, "é": np.ones(2, "f4")}, {"format": "pt"})


def small_tokenizers() -> Iterator[Any]:
    """Every style of the tests, with so few tokens that most mutations fall on the stages."""
    import test_sentencepiece
    import test_tokenizer
    from tokenizers import Tokenizer, decoders, models

    for style, (normalizer, pre_tokenizer) in test_tokenizer.STYLES.items():
        vocabulary = {token: id for id, token in enumerate(["t", "h", "Ġ", "Ã", "th", "Ġth"])}
        merges = [("t", "h"), ("Ġ", "th")]
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=style == "llama3"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<|end|>"])
        yield tokenizer
    for style in test_sentencepiece.STYLES:
        tokens = ["<|start|>", "<unk>", "<0xC3>", "<0xA9>", "▁", "t", "▁t"]
        vocabulary = {token: id for id, token in enumerate(tokens)}
        tokenizer = test_sentencepiece.make(style, vocabulary, [("▁", "t")])
        tokenizer.add_tokens(test_tokenizer.ADDED)
        yield tokenizer


def tokenizer_seeds() -> Iterator[bytes]:
    for tokenizer in small_tokenizers():
        yield f"{tokenizer.to_str()}\0{TEXT}".encode()


def gguf_seeds() -> Iterator[bytes]:
    import test_gguf
    from random_models import random_matrix
    from test_sentencepiece import scored_keys

    bytewise, *_, scored = small_tokenizers()
    styles = test_gguf.PRE_TOKENIZERS.values()
    vocabularies = [test_gguf.tokenizer_keys(bytewise, pre=pre, bos_token_id=0) for pre in styles]
    vocabularies.append(scored_keys(scored.get_vocab(), eos_token_id=1, add_eos_token=True))
    sizes = {"llama.embedding_length": 8, "llama.attention.head_count": 2}
    sizes |= {"general.alignment": 8}
    with TemporaryDirectory() as folder:
        for index, kind in enumerate(test_gguf.FORMATS + test_gguf.RARER_FORMATS):
            keys = vocabularies[index % len(vocabularies)] | sizes
            keys["tokenizer.chat_template"] = TEMPLATES[index % len(TEMPLATES)]
            tensors = {
                "token_embd.weight": (random_matrix(np.random.default_rng(0), kind, 1, 256), kind),
                "blk.0.attn_q.bias": (np.ones(2, "f4"), test_gguf.Type.F32),
            }
            yield test_gguf.write_gguf(Path(folder, "seed"), "llama", keys, tensors).read_bytes()


def config_seeds() -> Iterator[bytes]:
    settings = {
        "model_type": "llama",
        "head_dim": 8,
        "eos_token_id": [1, 2],
        "layer_types": ["full", [0.5, float("inf")]],
        "rope_parameters": {"rope_type": "yarn", "factor": {"__float__": "Infinity"}},
    }
    head = [json.dumps(settings), json.dumps({"weight_map": {"w": "shard"}})]
    marks = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    for template in TEMPLATES:
        named = {"chat_template": [{"name": "default", "template": template}]}
        yield "\0".join([*head, json.dumps(marks), template]).encode()
        yield "\0".join([*head, json.dumps(marks | named)]).encode()


def quantized_seeds() -> Iterator[bytes]:
    import safetensors.torch
    import torch
    from quantized_weights import METHODS, mxfp4

    torch.manual_seed(0)
    models = [(method.config, "w.", method.weight((8, 64))[0]) for method in METHODS.values()]
    models.append(({"quant_method": "mxfp4"}, "w.gate_up_proj", mxfp4((2, 4, 64))))
    for config, prefix, tensors in models:
        stored = {prefix + name: tensor.contiguous() for name, tensor in tensors.items()}
        settings = json.dumps({"quantization_config": config})
        yield settings.encode() + b"\0" + safetensors.torch.save(stored)


def hub_name_seeds() -> Iterator[bytes]:
    yield from (b"gpt2", b"hf.co/owner/name:Q4_K_M@v1.0", b"hf://owner/name@refs/pr/3/a.gguf")
    yield b"https://huggingface.co/owner/name/resolve/refs%2Fpr%2F3/a/b.gguf?download=true"


def jinja_seeds() -> Iterator[bytes]:
    import random_templates

    draw = random.Random(0)
    yield from (template.encode() for template in TEMPLATES)
    for _ in range(100):
        yield "".join(random_templates.expression_template(draw) for _ in range(2)).encode()
        yield random_templates.statement_template(draw).encode()
        yield random_templates.spacing_template(draw).encode()


def program_seeds() -> Iterator[bytes]:
    for folder in ("examples", "book/listings", "fusion/classes", "stdlib", "tests"):
        yield from (file.read_bytes() for file in sorted((ROOT / folder).rglob("*.lg")))


def bundle_seeds() -> Iterator[bytes]:
    """Plans without their own checksum, which the fuzzer adds after each mutation."""
    for flags in (["--target", "cpu"], ["--target", "ptx"], ["--weights", "bf16"]):
        with TemporaryDirectory() as folder:
            command = ["./dev", "build", "fuzz/bundle.lg", "-o", folder, *flags]
            subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
            plan = json.loads(Path(folder, "plan.json").read_text())
        del plan["checksum"]
        yield json.dumps(plan, separators=(",", ":")).encode()


def request_seeds() -> Iterator[bytes]:
    shared = {"model": "m", "n": 2, "seed": -1, "stop": ["\n", "é"], "logit_bias": {"7": -2.5}}
    shared |= {"top_p": 0.9, "max_tokens": 5, "stream_options": {"include_usage": True}}
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": [1]}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "2"},
    ]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}, "strict": False}}]
    chat = {"messages": messages, "logprobs": True, "top_logprobs": 2, "tool_choice": "auto"}
    yield json.dumps(shared | chat | {"tools": tools, "chat_template_kwargs": {"a": 1}}).encode()
    for texts in ("Hi", ["a", "b"], [1, 2], [[1], [2, 3]]):
        yield json.dumps(shared | {"prompt": texts, "echo": True, "logprobs": 1}).encode()
        yield json.dumps({"input": texts, "encoding_format": "base64", "dimensions": 4}).encode()
    yield b'So \n<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>\n<tool_call>{' * 3


def image_seeds() -> Iterator[bytes]:
    from PIL import Image

    vit = {"image_processor_type": "ViTImageProcessor", "image_mean": [0.4, 0.5, 0.6]}
    convnext = {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.7}
    configs: list[dict[str, Any]] = [
        vit | {"size": {"height": 9, "width": 7}, "do_center_crop": True, "crop_size": [4, 5]},
        vit | {"do_resize": False, "rescale_factor": 0.01, "image_std": 0.3},
        convnext | {"size": {"shortest_edge": 8}, "resample": 3},
    ]
    kinds = [("PNG", mode) for mode in ("1", "P", "LA", "RGB", "RGBA", "I;16")]
    kinds += [("JPEG", mode) for mode in ("L", "RGB", "RGB", "CMYK")]
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (7, 11), np.uint8))
    for index, (kind, mode) in enumerate(kinds):
        exif = Image.Exif()
        exif[0x112] = index  # The orientation.
        file = io.BytesIO()
        noise.convert(mode).save(file, kind, exif=exif, progressive=index % 2 == 0)
        yield json.dumps(configs[index % len(configs)]).encode() + b"\0" + file.getvalue()


def tuning_seeds() -> Iterator[bytes]:
    schedules = ["rows:1,cols:16,tiles:2", "rows:2,cols:8,tiles:1;rows:4,cols:32,tiles:3"]
    schedules += ["rows:48,cols:64,depth:32,tiles:4,splits:2,hopper:1", "rows:1,cols:1,tiles:1"]
    for first in range(len(schedules)):
        entries = enumerate(schedules[first:] + schedules[:first])
        yield "".join(f"{id:016x} {sizes} matmul_0\n" for id, sizes in entries).encode()


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "bundle": bundle_seeds,
    "config": config_seeds,
    "gguf": gguf_seeds,
    "hub_name": hub_name_seeds,
    "image": image_seeds,
    "jinja": jinja_seeds,
    "npy": npy_seeds,
    "program": program_seeds,
    "quantized": quantized_seeds,
    "request": request_seeds,
    "safetensors": safetensors_seeds,
    "tokenizer": tokenizer_seeds,
    "tuning": tuning_seeds,
}
