"""`--weights` for experts and latent attention, against transformers with NumPy's rounding."""

import numpy as np
import pytest
import test_families
import torch
from gradient_checks import slice_of
from safetensors.numpy import load_file
from test_models import TOKENS
from test_numerics import rounded
from transformers import AutoModelForCausalLM

checkpoint = test_families.checkpoint

# Every matrix multiplication sums whole blocks of 32 terms.
WIDTHS = {"hidden_size": 96, "intermediate_size": 64}
EXPERTS = WIDTHS | {"moe_intermediate_size": 64, "head_dim": 16}
LATENT = WIDTHS | {"moe_intermediate_size": 32, "q_lora_rank": 32, "kv_lora_rank": 64}
LATENT |= {"qk_nope_head_dim": 32, "v_head_dim": 32}
MODELS = {
    "qwen3_moe": EXPERTS,
    "qwen3_moe_otherwise_joined_bf16": EXPERTS,
    "deepseek_v3": LATENT,
    "gpt_oss": WIDTHS | {"head_dim": 16},
    "llama4_text": WIDTHS | {"head_dim": 16, "intermediate_size_mlp": 32},
}
IN_BY_OUT = ("gpt_oss", "llama4_text")
ROUTERS = (".gate.weight", ".router.weight")


@pytest.fixture
def folder_of(checkpoint):
    return lambda name: checkpoint(name, **MODELS[name])


def rounded_weight(config, name, weight, format):
    def down_the_columns(stack):
        return rounded(stack.swapaxes(1, 2).copy(), format).swapaxes(1, 2)

    if name.endswith("kv_b_proj.weight"):
        # The keys' part multiplies the queries, so its sums run the other way.
        heads = weight.reshape(config.num_attention_heads, -1, config.kv_lora_rank)
        keys, values = np.split(heads, [config.qk_nope_head_dim], axis=1)
        return np.hstack([down_the_columns(keys), rounded(values, format)]).reshape(weight.shape)
    if weight.ndim == 3 and config.model_type in IN_BY_OUT:
        return down_the_columns(weight)
    is_lookup = "embed_tokens" in name and not config.tie_word_embeddings
    is_kept = weight.ndim == 1 or is_lookup or name.endswith((*ROUTERS, "bias"))
    return weight if is_kept else rounded(weight, format)


def check_rounded_logits(logosc, scratch, folder, format, tokens, *options):
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype="float32", attn_implementation="eager", experts_implementation="eager"
    )
    for name, weight in model.named_parameters():
        weight.data = torch.tensor(rounded_weight(model.config, name, weight.data.numpy(), format))
    with torch.inference_mode():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    words = ["--tokens", ",".join(map(str, tokens)), "--output", scratch / "logits.safetensors"]
    logosc("score", folder, *words, "--weights", format, *options)
    found = load_file(scratch / "logits.safetensors")["logits"]
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "format"),
    slice_of([(name, format) for format in ("q4_0", "q8_0", "q5_0", "f16") for name in MODELS], 7),
)
def test_logits_match_those_of_rounded_weights(logosc, tmp_path, folder_of, name, format):
    # Two blocks, and then one token alone.
    check_rounded_logits(logosc, tmp_path, folder_of(name), format, TOKENS, "--chunk", 18)


@pytest.mark.parametrize("target", slice_of(["ptx", "msl"], 2))
def test_they_match_on_a_simulated_gpu(logosc, tmp_path, folder_of, target):
    options = ["--chunk", 4, "--target", target, "--simulate"]
    check_rounded_logits(logosc, tmp_path, folder_of("deepseek_v3"), "q4_0", TOKENS[:5], *options)


def test_int8_activations_agree_with_the_reference(logosc, folder_of):
    logosc("verify", folder_of("deepseek_v3"), "--weights", "q4_0", "--fast", "--block", 21)
