"""Turns Hugging Face folders into FOLDER/model.gguf with llama.cpp's own converter.

Usage: convert_with_llama_cpp.py CHECKOUT FOLDER...

It is a process of its own because the checkout has its own `gguf` package.
"""

import json
import sys
import traceback
from pathlib import Path

checkout, *folders = map(Path, sys.argv[1:])
sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402


def convert(folder):
    config = json.loads((folder / "config.json").read_text())
    kind = conversion.get_model_class(config["architectures"][0])
    # These models have no tokenizer, and no layers for speculative decoding.
    changes = {"model_arch": kind.model_arch, "set_vocab": lambda self: None, "no_mtp": True}
    # Gemma 3's converter counts the tokens, to cut the embedding's padding.
    vocabulary = {"model": {"vocab": list(range(config["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    joins = "joined" in folder.name
    type(kind.__name__, (kind,), changes)(
        folder,
        gguf.LlamaFileType.MOSTLY_Q8_0,
        folder / "model.gguf",
        eager=True,
        hparams=config if "rotary_pct" in config else None,  # transformers would drop that key.
        **({"fuse_qkv": True, "fuse_gate_up_exps": True} if joins else {}),
    ).write()


for folder in folders:
    try:
        convert(folder)
    except Exception:  # The test of this folder reports it, and the others go on.
        (folder / "fault.txt").write_text(traceback.format_exc())
