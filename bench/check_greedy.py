"""Checks that published models give the same greedy text here as in transformers' float32.

It downloads the models if they are not in the Hugging Face cache. Its arguments go to
`logosc generate`, such as `--target ptx`.
"""

import subprocess
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, logging

LOGOSC = Path(__file__).resolve().parents[1] / "build" / "logosc"
PROMPT = "Why is the sky blue?"
TOKENS = 64
USES_CHAT = {"HuggingFaceTB/SmolLM2-135M-Instruct": True, "openai-community/gpt2": False}


def transformers_text(name: str, chat: bool) -> str:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32", attn_implementation="eager")
    if chat:
        messages = [{"role": "user", "content": PROMPT}]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
    else:
        prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
    continuation = tokens[0, prompt["input_ids"].shape[1] :]
    return tokenizer.decode(
        continuation, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )


def logosc_text(name: str, chat: bool) -> str:
    words = [str(LOGOSC), "generate", name, "--prompt", PROMPT, "--max-tokens", str(TOKENS)]
    words += ["--chat"] * chat + sys.argv[1:]
    return subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.decode()


def main() -> int:
    logging.disable_progress_bar()
    failures = 0
    for name, chat in USES_CHAT.items():
        found, expected = logosc_text(name, chat), transformers_text(name, chat)
        if found == expected:
            print(f"{name}: the same text, {found!r}")
        else:
            print(f"{name}: DIFFERENT\n  logosc:       {found!r}\n  transformers: {expected!r}")
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
