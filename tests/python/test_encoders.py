"""Encoders and vision models, against transformers on tiny checkpoints with unusual settings."""

import json

import logosc as package
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

TEXT = {
    "vocab_size": 37,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 20,
    "max_position_embeddings": 90,
}
IMAGE = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 20,
}
STAGES = {"embedding_size": 8, "hidden_sizes": [16, 40], "depths": [2, 1]}
MODELS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**TEXT, layer_norm_eps=1e-3)),
    "bert_tokens": lambda: hf.BertForTokenClassification(
        hf.BertConfig(**TEXT, hidden_act="relu", num_labels=5)
    ),
    "xlm_roberta": lambda: hf.XLMRobertaForSequenceClassification(
        hf.XLMRobertaConfig(**TEXT, pad_token_id=3)
    ),
    "distilbert": lambda: hf.DistilBertForSequenceClassification(
        hf.DistilBertConfig(vocab_size=37, dim=24, n_layers=2, n_heads=3, hidden_dim=20)
    ),
    "vit": lambda: hf.ViTForImageClassification(
        hf.ViTConfig(**IMAGE, image_size=20, patch_size=6, qkv_bias=False)
    ),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(**STAGES, downsample_in_bottleneck=True)
    ),
    "resnet_basic": lambda: hf.ResNetModel(
        hf.ResNetConfig(
            **STAGES, layer_type="basic", downsample_in_first_stage=True, hidden_act="silu"
        )
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    made = {}

    def save(name):
        if name not in made:
            torch.manual_seed(0)
            model = MODELS[name]().eval()
            for key, tensor in model.state_dict().items():
                if tensor.is_floating_point():
                    tensor.copy_(
                        torch.rand_like(tensor) + 0.5
                        if "running_var" in key
                        else torch.randn_like(tensor) / 3
                    )
            folder = tmp_path_factory.mktemp(name)
            model.save_pretrained(folder)
            made[name] = model, folder
        return made[name]

    return save


def inputs_for(name, batch, length):
    generator = torch.Generator().manual_seed(batch)
    if name.startswith(("vit", "resnet")):
        sides = (20, 20) if name == "vit" else (length, length + 6)
        return {"pixel_values": torch.randn(batch, 3, *sides, generator=generator)}
    mask = (
        torch.arange(length) < torch.randint(1, length + 1, (batch, 1), generator=generator)
    ).long()
    mask[-1] = mask[-1].flip(0)  # Padded on the left.
    ids = torch.randint(4, 37, (batch, length), generator=generator)
    return {"input_ids": ids.masked_fill(mask == 0, 3), "attention_mask": mask}


def check(found, model, inputs):
    with torch.no_grad():
        expected = model(**inputs)
    shared = [name for name in found if expected.get(name) is not None]
    assert shared
    for name in shared:
        torch.testing.assert_close(found[name], expected[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_pass_gives_what_transformers_does(logosc, saved, tmp_path, name):
    model, folder = saved(name)
    inputs = inputs_for(name, 3, 71 if "bert" in name else 17)
    if name == "bert":
        inputs["token_type_ids"] = inputs["input_ids"] % 2
    save_file(inputs, tmp_path / "in.safetensors")
    logosc(
        "run",
        folder,
        "--input",
        tmp_path / "in.safetensors",
        "--output",
        tmp_path / "out.safetensors",
    )
    check(load_file(tmp_path / "out.safetensors"), model, inputs)


def test_one_compilation_serves_every_batch_and_length(saved):
    model, folder = saved("xlm_roberta")
    compiled = package.load(folder)
    for batch, length in [(2, 86), (5, 2), (1, 7), (3, 1)]:
        inputs = inputs_for("xlm_roberta", batch, length)
        check(compiled.results(**inputs), model, inputs)


def test_a_mask_and_token_types_may_be_left_out(saved):
    model, folder = saved("bert")
    ids = inputs_for("bert", 2, 9)["input_ids"]
    check(package.load(folder).results(ids), model, {"input_ids": ids})


def test_an_id_out_of_range_is_named_as_it_was_given(logosc, saved, tmp_path):
    save_file({"input_ids": torch.tensor([[0, 37], [1, 2]])}, tmp_path / "in.safetensors")
    failed = logosc("run", saved("bert")[1], "--input", tmp_path / "in.safetensors", status=1)
    message = "item 2 of `input_ids` must be from 0 to 36, but it is 37"
    assert message in failed.stderr
    with pytest.raises(package.Error, match=message):
        package.load(saved("bert")[1])(torch.tensor([[0, 37], [1, 2]]))


def test_batch_norms_fold_into_the_weights(logosc, saved):
    def ops(*flags):
        kernels = json.loads(logosc("explain", saved("resnet")[1], "--json", *flags).stdout)[
            "kernels"
        ]
        return sum(len(kernel["ops"]) for kernel in kernels)

    convolutions = 12
    assert ops("--disable", "folded_batch_norm") - ops() == 3 * convolutions


@pytest.mark.parametrize("target", ["ptx", "msl"])
def test_padded_attention_in_the_simulators(logosc, saved, target):
    logosc("verify", saved("distilbert")[1], "--target", target, "--simulate")


def test_a_model_of_the_other_kind_is_refused(logosc, saved):
    assert (
        "runs in one pass" in logosc("score", saved("bert")[1], "--tokens", "1,2", status=1).stderr
    )
