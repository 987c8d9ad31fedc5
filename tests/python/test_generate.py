"""Sampling, batches and conversations."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
import test_models
import torch
import transformers
from safetensors.numpy import load_file, save_file
from test_models import byte_tokenizer, expected_tokens

checkpoint, llama_copy = test_models.checkpoint, test_models.llama_copy

DRAWS = 20_000
LOGITS = np.random.default_rng(0).normal(0, 1.5, (1, 23)).astype(np.float32)
SEEN = [2, 5, int(LOGITS.argmax())]
CLAUSES = {
    "penalizing Seen by 1.6": transformers.RepetitionPenaltyLogitsProcessor(1.6),
    "at temperature 1.7": transformers.TemperatureLogitsWarper(1.7),
    "from the top 11": transformers.TopKLogitsWarper(11),
    "with top p 0.8": transformers.TopPLogitsWarper(0.8),
    "with min p 0.3": transformers.MinPLogitsWarper(0.3),
}


@pytest.mark.parametrize("clauses", [[], *([each] for each in CLAUSES), list(CLAUSES)], ids=str)
def test_frequencies_fit_transformers_distribution(logosc, tmp_path, clauses):
    (tmp_path / "draw.lg").write_text(f"""## Main
Let Logits be a {DRAWS} by 23 tensor of Real.
Let Seen be a {DRAWS} by 23 tensor of Real.
Let Seeds be transpose of the numbers from 1 to {DRAWS} of Int.
Let Token be a sample of Logits with seeds Seeds {" ".join(clauses)}.
""")
    seen = np.zeros((DRAWS, 23), np.float32)
    seen[:, SEEN] = 1
    save_file({"Logits": LOGITS.repeat(DRAWS, 0), "Seen": seen}, tmp_path / "in.safetensors")
    logosc("run", "draw.lg", "--input", "in.safetensors", "--output", "out", cwd=tmp_path)
    tokens = load_file(tmp_path / "out")["Token"][:, 0] - 1

    scores = torch.tensor(LOGITS)
    for clause in clauses:
        scores = CLAUSES[clause](torch.tensor([SEEN]), scores)
    chances = scores.softmax(-1)[0].numpy()
    assert chances[tokens].min() > 0
    # Neighbouring seeds must be independent too, so pairs of draws are counted as well.
    pairs = (tokens[::2] * 23 + tokens[1::2], np.outer(chances, chances).flatten())
    for draws, each in ((tokens, chances), pairs):
        expected, counts = each * len(draws), np.bincount(draws, minlength=len(each))
        common = expected >= 5
        chi_squared = ((counts - expected)[common] ** 2 / expected[common]).sum()
        assert chi_squared < common.sum() + 4 * np.sqrt(2 * common.sum())


@pytest.fixture
def tokens_of(logosc, checkpoint):
    """Gives each prompt's tokens."""

    def run(prompts, *options, name="llama"):
        words = [word for prompt in prompts for word in ("--prompt", prompt)]
        done = logosc("generate", checkpoint(name), *words, "--max-tokens", 9, "--json", *options)
        return [each["tokens"] for each in json.loads(done.stdout)["continuations"]]

    return run


def test_a_seed_repeats_and_another_differs(logosc, checkpoint, tokens_of):
    first, again, other = (tokens_of(["Hi"], "--top-p", 0.9, "--seed", n) for n in (1, 1, 2))
    assert first == again != other
    assert "--seed" in logosc("generate", checkpoint("llama"), "--prompt=a", "--top-k=3").stderr


@pytest.mark.parametrize("option", ["--top-k=1", "--top-p=1e-6", "--min-p=1", "--temperature=1e-6"])
def test_the_narrowest_sampling_is_greedy(checkpoint, tokens_of, option):
    assert tokens_of(["Hi"], option, "--require=sampling") == [
        expected_tokens(checkpoint("llama"), "Hi", 9)
    ]


def test_a_penalty_matches_transformers(checkpoint, tokens_of):
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama"))
    prompt = torch.tensor([byte_tokenizer().encode("Hello").ids])
    expected = model.generate(prompt, max_new_tokens=9, do_sample=False, repetition_penalty=3.0)
    assert tokens_of(["Hello"], "--repetition-penalty", 3) == [expected[0, 5:].tolist()]


def test_a_prompt_in_brackets_is_one_text(checkpoint, tokens_of):
    assert tokens_of(["[a, b]"]) == [expected_tokens(checkpoint("llama"), "[a, b]", 9)]


PROMPTS = ["Why so blue? Who knows", "a", "Hello"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", []),
        ("gpt2", ["--block=4"]),
        ("qwen3_windows", ["--block=5"]),
        ("llama", ["--target=ptx", "--simulate"]),
    ],
)
def test_a_batch_gives_each_prompt_its_greedy_text(checkpoint, tokens_of, name, options):
    found = tokens_of(PROMPTS, "--require=mixed_batch_attention", *options, name=name)
    assert found == [expected_tokens(checkpoint(name), prompt, 9) for prompt in PROMPTS]


def test_a_batch_samples_as_its_prompts_would_alone(tokens_of):
    options = ["--top-k=40", "--repetition-penalty=1.5", "--cache=f16", "--context=26"]
    alone = [tokens_of([text], *options, "--seed", 7 + n)[0] for n, text in enumerate(PROMPTS)]
    assert tokens_of(PROMPTS, *options, "--seed", 7) == alone
    assert [len(tokens) for tokens in alone] == [5, 9, 9]


def test_a_program_that_cannot_be_batched_is_refused(logosc, checkpoint, tmp_path):
    (tmp_path / "last.lg").write_text("""## Main
Let count be a size up to the setting "block".
Let Tokens be a count by 1 input tensor of Int.
Let Last be a 1 by 259 state tensor.
Ignore the weights starting with "model.".
Let Table be the weight "lm_head.weight".
Let Logits be ((rows Tokens of Table) projected by Table) plus Last.
Set Last to the last row of Logits.
Ignore the settings starting with "".
Output Logits.
""")
    words = ["generate", checkpoint("llama"), "--program", tmp_path / "last.lg", "--prompt=a"]
    logosc(*words, "--max-tokens=2")
    assert "last.lg:7:1: error[E0506]" in logosc(*words, "--prompt=b", status=1).stderr


@pytest.mark.parametrize("options", [[], ["--temperature=1"], ["--prompt=b"]])
def test_a_nan_logit_is_an_error(logosc, llama_copy, options):
    weights = load_file(llama_copy / "model.safetensors")
    weights["lm_head.weight"][77] = np.nan
    save_file(weights, llama_copy / "model.safetensors")
    done = logosc("generate", llama_copy, "--prompt=a", *options, status=1)
    assert "the logit of token 77 is NaN" in done.stderr


@pytest.fixture
def chatty(llama_copy):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(llama_copy / "tokenizer.json"))
    return llama_copy


def test_a_conversation_remembers_its_turns(logosc, chatty):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(chatty / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(chatty)
    history, expected = [], ""
    for turn in ("Hi", "And?"):
        text = f"<|im_start|>user\n{turn}<|im_end|>\n<|im_start|>assistant\n"
        history += tokenizer.encode(("<|im_end|>\n" if history else "") + text)
        history = model.generate(torch.tensor([history]), max_new_tokens=4)[0].tolist()
        expected += tokenizer.decode(history[-4:]) + "\n"
    words = ["generate", chatty, "--chat", "--chat-format=chatml", "--max-tokens=4", "--context=80"]
    done = logosc(*words, input=b"Hi\r\n\nAnd?\nThis turn is too long for what is left\nMore\n")
    assert done.stdout == expected
    assert "end of the context" in done.stderr


def test_ctrl_c_stops_cleanly(root, checkpoint):
    words = ["generate", checkpoint("llama"), "--prompt=a", "--context=1000000"]
    with subprocess.Popen(
        [root / "build" / "logosc", *words, "--max-tokens=999999"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        os.read(process.stdout.fileno(), 1)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 0
    assert errors.endswith(b"Interrupted.\n")
