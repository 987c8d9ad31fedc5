"""Published architectures through `torch.compile`, against eager PyTorch.

Each takes seconds, so they take turns. With LOGOS_ALL=1, all of them run.
"""

import logosc  # noqa: F401
import pytest
import torch
from architectures import ARCHITECTURES, build, error_of
from chains import CHAINS
from gradient_checks import slice_of

TRAINED = [
    *("resnet", "resnext", "mobilenet_v3", "unet", "unet3d", "convnext"),
    *("vit", "swin", "bert", "gpt2", "llama", "t5", "whisper", "hifigan"),
]


def compiled(model):
    torch._dynamo.reset()
    return torch.compile(model, backend="logosc", fullgraph=True)


@pytest.mark.parametrize(
    "name",
    slice_of([*ARCHITECTURES], len(ARCHITECTURES) // 2) + slice_of([*CHAINS], len(CHAINS) // 10),
)
@torch.no_grad()
def test_results(name):
    model, inputs = build((ARCHITECTURES | CHAINS)[name])
    assert error_of(compiled(model)(*inputs), model(*inputs)) < 1e-4


@pytest.mark.parametrize("name", slice_of(TRAINED, len(TRAINED)))
def test_gradients(name):
    model, inputs = build(ARCHITECTURES[name])

    def gradients(function):
        result = function(*inputs)
        arriving = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        weights = [each for each in model.parameters() if each.requires_grad]
        return torch.autograd.grad(result, weights, arriving, materialize_grads=True)

    assert error_of(gradients(compiled(model)), gradients(model)) < 1e-4
