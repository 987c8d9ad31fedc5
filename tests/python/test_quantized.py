"""Quantized safetensors checkpoints, against their definitions and transformers."""

import json
import re

import gguf
import logosc as package
import pytest
import torch
from quantized_weights import METHODS, gptq_method, mxfp4
from safetensors.torch import load_file, save_file
from test_gguf import write_gguf
from test_models import TOKENS, VOCABULARY, check_logits, randomize
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROWS_OF_TABLE = """
## Main
    Let count be a size up to the setting "block".
    Let Tokens be a count by 1 input tensor of Int.
    Let name be "table.weight" where there is a weight "table.weight"
        otherwise "table.0.down_proj.weight".
    Let Logits be rows Tokens of the weight name.
    Output Logits.
"""


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def program(tmp_path):
    (tmp_path / "rows.lg").write_text(ROWS_OF_TABLE)
    return ["--program", tmp_path / "rows.lg"]


def write(folder, quantization, tensors, settings=None):
    folder.mkdir(exist_ok=True)
    settings = (settings or {}) | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(settings))
    whole = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(whole, folder / "model.safetensors")
    return folder


def named(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.fixture
def read_table(logosc, program):
    """Gives the table's values, and its type in memory."""

    def read(model, rows):
        values = package.Model(model, program=program[1], target="reference").logits(
            torch.arange(rows)
        )
        graph = logosc("check", model, "--emit=graph", *program).stdout
        return values, re.search(r"constant (\w+)", graph)[1]

    return read


# Values


RAGGED = [
    "awq",
    "gptq",
    "gptq_8_symmetric",
    "fp8_powers",
    "packed_zeros",
    "packed_8",
    "bytes_zeros",
]


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, (131, 160)) for name in METHODS] + [(name, (21, 83)) for name in RAGGED],
)
def test_a_weight_has_exactly_its_values(read_table, tmp_path, name, size):
    method = METHODS[name]
    shape = [length + -length % unit for length, unit in zip(size, method.multiples, strict=True)]
    tensors, values = method.weight(shape)
    model = write(tmp_path / "model", method.config, named("table.", tensors))
    found, held_as = read_table(model, shape[0])
    assert torch.equal(found, values)
    is_ragged = shape[1] % 32 != 0 and method.held_as.startswith("q")
    assert held_as == ("f32" if is_ragged else method.held_as)


def test_fp8_blocks_are_those_of_transformers(read_table, tmp_path):
    method = METHODS["fp8_blocks"]
    tensors, _ = method.weight((3, 32, 120))
    expected = Fp8Dequantize(None)._dequantize_one(tensors["weight"], tensors["weight_scale_inv"])
    found, _ = read_table(write(tmp_path / "model", method.config, named("table.", tensors)), 96)
    assert torch.equal(found, expected.flatten(0, 1))


def test_a_scale_that_float16_lacks_is_not_rounded(read_table, tmp_path):
    method = METHODS["packed"]
    tensors, values = method.weight((5, 64))
    tensors["weight_scale"][3] *= 2**-20
    values[3] *= 2**-20
    found, held_as = read_table(write(tmp_path / "m", method.config, named("table.", tensors)), 5)
    assert torch.equal(found, values)
    assert held_as == "f32"


def gguf_blocks(blocks, scales):
    """There each run has its exponent, and then element i shares a byte with element i + 16."""
    codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2)
    return torch.cat([scales[..., None], codes[..., :16] | codes[..., 16:] << 4], -1).numpy()


@pytest.fixture
def write_mxfp4(monkeypatch, tmp_path):
    """Writes a GGUF file of one tensor."""
    kind = 39  # Version 0.17 of the gguf package lacks this type.
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, (32, 17))

    def write_one(architecture, keys, name, blocks, scales):
        stored = gguf_blocks(blocks, scales).reshape(scales.shape[-2], -1)
        return write_gguf(tmp_path / "model.gguf", architecture, keys, {name: (stored, kind)})

    return write_one


@pytest.mark.parametrize(
    ("exponents", "expected_type"),
    [((104, 144), "mxfp4"), ((103, 105), "bf16"), ((143, 145), "bf16"), ((0, 253), "bf16")],
)
def test_mxfp4_has_exactly_its_values(read_table, write_mxfp4, tmp_path, exponents, expected_type):
    tensors = mxfp4((1, 63, 96), exponents)
    # A run of zeros may have any scale.
    tensors["_blocks"][0, 2, 1], tensors["_scales"][0, 2, 1] = 0x80, 0
    blocks, scales = tensors.values()
    values = (
        convert_moe_packed_tensors(blocks, scales, dtype=torch.float64).mT.flatten(0, 1).float()
    )
    folder = write(tmp_path / "model", {"quant_method": "mxfp4"}, named("table.down_proj", tensors))

    file = write_mxfp4("table", {}, "table.weight", blocks, scales)
    for model in (folder, file):
        found, held_as = read_table(model, 63)
        assert torch.equal(found, values)
        assert held_as == expected_type


@pytest.mark.parametrize("exponents", [(104, 144), (90, 110)])
def test_a_joined_mxfp4_weight_is_cut_whether_or_not_it_is_widened(
    read_table, write_mxfp4, program, exponents
):
    blocks, scales = mxfp4((1, 32, 64), exponents).values()
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[0].T
    keys = {"head_count": 2, "head_count_kv": 1, "key_length": 8}
    keys = {f"qwen2.attention.{key}": value for key, value in keys.items()}
    file = write_mxfp4("qwen2", keys, "blk.0.attn_qkv.weight", blocks, scales)
    text = ROWS_OF_TABLE.replace("table.weight", "model.layers.0.self_attn.v_proj.weight")
    ignoring = (
        '    Ignore the weights starting with "".\n    Ignore the settings starting with "".\n'
    )
    program[1].write_text(text + ignoring)
    assert torch.equal(read_table(file, 8)[0], values[24:])


# Models

SIZES = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "eos_token_id": None}
SIZES |= {"hidden_size": 96, "intermediate_size": 168, "head_dim": 16}
SIZES |= {"num_attention_heads": 10, "num_key_value_heads": 5}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 5, "num_experts_per_tok": 2}
EXPERTS |= {"moe_intermediate_size": 160, "mlp_only_layers": [1]}


def save_plain(folder, settings, is_joined=False):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SIZES | settings))
    randomize(model)
    model.save_pretrained(folder, save_original_format=not is_joined)
    return json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")


@pytest.fixture
def assert_matches(logosc, tmp_path):
    """Compares the quantized model with transformers on the plain one, given the same values."""

    def check(quantization, settings, stored, values, *options):
        save_file(values, tmp_path / "plain/model.safetensors", {"format": "pt"})
        model = write(tmp_path / "model", quantization, stored, settings)

        def run(command, _, *rest):
            return logosc(command, model, *rest)

        check_logits(run, tmp_path, tmp_path / "plain", "--chunk=12", *options, tokens=TOKENS[:13])

    return check


def quantize(method, values, exceptions=None):
    """Gives the stored tensors, and changes `values` to match."""
    stored = {}
    for name, weight in values.items():
        if "_proj" not in name or name.endswith("bias"):
            stored[name] = weight
            continue
        own = next((other for part, other in (exceptions or {}).items() if part in name), method)
        tensors, values[name] = own.weight(weight.shape)
        values[name] = values[name].contiguous()
        if name.endswith("weight"):
            stored |= named(name.removesuffix("weight"), tensors)
        else:
            stored |= {name: tensors["weight"], f"{name}_scale_inv": tensors["weight_scale_inv"]}
    return stored


@pytest.mark.parametrize("name", ["awq", "gptq_desc_act", "fp8_blocks", "packed_8"])
def test_a_model_with_experts_matches_transformers(assert_matches, tmp_path, name):
    settings, values = save_plain(tmp_path / "plain", EXPERTS | {"attention_bias": True})
    assert_matches(METHODS[name].config, settings, quantize(METHODS[name], values), values)


def test_experts_in_one_tensor_have_a_grid_of_scales_each(assert_matches, tmp_path):
    method = METHODS["fp8_powers"]
    settings, values = save_plain(tmp_path / "plain", EXPERTS | {"moe_intermediate_size": 19}, True)
    assert_matches(method.config, settings, quantize(method, values), values)


def test_experts_that_need_different_types_share_the_widest(assert_matches, tmp_path):
    odd = {"experts.1.up": METHODS["gptq_desc_act"], "experts.3.down": gptq_method(4, 32, "q4_z")}
    method = METHODS["gptq_symmetric"]
    settings, values = save_plain(tmp_path / "plain", EXPERTS)
    assert_matches(method.config, settings, quantize(method, values, odd), values)


def test_gpt_oss_keeps_its_experts_in_blocks(logosc, assert_matches, tmp_path):
    sizes = {"intermediate_size": 160, "num_local_experts": 5, "num_experts_per_tok": 2}
    settings, values = save_plain(tmp_path / "plain", sizes | {"model_type": "gpt_oss"})
    stored = dict(values)
    for name in [name for name in values if name.endswith("_proj")]:
        tensors = mxfp4(stored.pop(name).mT.shape)
        stored |= named(name, tensors)
        values[name] = convert_moe_packed_tensors(*tensors.values(), dtype=torch.float32)
    assert_matches({"quant_method": "mxfp4"}, settings, stored, values)
    assert logosc("check", tmp_path / "model", "--emit=graph").stdout.count("constant mxfp4") == 6


def test_autogptq_gave_biases_of_zeros_to_a_model_without_any(logosc, assert_matches, tmp_path):
    method = METHODS["gptq_symmetric"]
    settings, values = save_plain(tmp_path / "plain", {"model_type": "llama", "hidden_size": 160})
    stored = quantize(method, values)
    for name in [name for name in stored if name.endswith("scales")]:
        stored[name.replace("scales", "bias")] = torch.zeros_like(stored[name][0])
    assert_matches(method.config, settings, stored, values)

    stored["model.layers.1.mlp.up_proj.bias"][3] = 1
    model = write(tmp_path / "model", method.config, stored, settings)
    assert "model.layers.1.mlp.up_proj.bias" in logosc("check", model, status=1).stderr


# Refusals


@pytest.fixture
def refusal(logosc, program, tmp_path):
    def refuse(quantization, tensors):
        model = write(tmp_path / "model", quantization, tensors)
        message = logosc("check", model, *program, status=1).stderr
        assert str(model) in message
        return message

    return refuse


def with_weights(**scheme):
    return {"config_groups": {"a": {"weights": {"strategy": "channel"} | scheme}}}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ("awq", {"quant_method": None}, "quant_method is missing"),
        ("awq", {"version": "gemv"}, 'version is "gemv"'),
        ("awq", {"zero_point": False}, "zero_point is false"),
        ("awq", {"bits": 8}, "bits is 8"),
        ("awq", {"group_size": 0}, "group_size is 0"),
        ("awq", {"group_size": 64}, 'the tensor "table.scales" has the shape [2, 8]'),
        ("gptq", {"bits": 3}, "bits is 3"),
        ("gptq", {"bits": 8}, "call for [1, 2]"),
        ("gptq", {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        ("gptq", {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, "dynamic is set"),
        ("gptq", {"rotation": "hadamard"}, 'rotation is "hadamard"'),
        ("fp8_blocks", {"weight_block_size": [16]}, "weight_block_size is set"),
        ("fp8_blocks", {"weight_block_size": [2, 2]}, "fits no way"),
        ("packed", {"format": "nvfp4-pack-quantized"}, 'format is "nvfp4-pack-quantized"'),
        ("packed", {"transform_config": {"config_groups": {}}}, "transform_config is set"),
        ("packed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("packed", with_weights(num_bits=3), "config_groups.a.weights.num_bits is 3"),
        ("packed", with_weights(num_bits=8), "does not hold a weight of the shape [8, 64]"),
        ("packed_8", with_weights(num_bits=8, actorder="group"), "table.weight_g_idx"),
        ("packed_8", with_weights(num_bits=8, symmetric=False), "table.weight_zero_point"),
    ],
)
def test_another_variant_is_refused_by_name(refusal, name, changes, message):
    tensors, _ = METHODS[name].weight((8, 64))
    assert message in refusal(METHODS[name].config | changes, named("table.", tensors))


@pytest.mark.parametrize("name", ["awq", "gptq_desc_act", "fp8_blocks", "packed_zeros", "mxfp4"])
def test_a_tensor_that_is_missing_short_or_of_another_type_is_refused(
    logosc, program, tmp_path, name
):
    if name == "mxfp4":
        config, tensors = {"quant_method": name}, named("table.down_proj", mxfp4((1, 24, 96)))
    else:
        config, tensors = METHODS[name].config, named("table.", METHODS[name].weight((24, 96))[0])
    tensors.pop("table.input_scale", None)
    for damaged, tensor in tensors.items():
        others = {other: tensors[other] for other in tensors if other != damaged}
        for change in [None, tensor[..., :1], tensor[:0], tensor[None], tensor.double()]:
            stored = others if change is None else others | {damaged: change}
            model = write(tmp_path / "model", config, stored)
            assert "table" in logosc("check", model, *program, status=1).stderr


def test_impossible_groups_and_scales_are_refused(refusal):
    method = METHODS["gptq_desc_act"]
    for part, value, message in [
        ("g_idx", 2, "names the group 2"),
        ("g_idx", -1, "names the group -1"),
        ("scales", torch.inf, "not finite"),
    ]:
        tensors, _ = method.weight((8, 64))
        tensors[part][-1] = value
        assert message in refusal(method.config, named("table.", tensors))
    tensors = named("table.down_proj", mxfp4((1, 2, 32), (255, 256)))
    assert "overflows" in refusal({"quant_method": "mxfp4"}, tensors)


def test_fp8_means_nothing_without_its_configuration(refusal):
    tensors, _ = METHODS["fp8_tensor"].weight((8, 64))
    assert '"F8_E4M3", which is not supported' in refusal(None, named("table.", tensors))
