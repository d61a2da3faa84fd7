import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from models.outputs import assert_same_outputs
from torch import nn

from ldsnet.models.surgery.covering import CoveringConv2d, use_matrix_products
from ldsnet.models.surgery.freeze import freeze, layers_of, top_of, weights_of
from ldsnet.models.surgery.hooks import hooked, input_of
from ldsnet.models.surgery.inference import for_inference
from ldsnet.models.surgery.norms import batch_norms


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_every_norm_is_folded_however_convolutions_round(name, coarse, as_if_trained):
    model, x = as_if_trained(timm.create_model(name)), 10 * torch.randn(16, 3, 32, 32)
    # Under random statistics the images' differences fade, layer by layer, to less than float32 can tell.
    torch.optim.swa_utils.update_bn([x], model)
    model.eval()
    with torch.autocast("cpu", enabled=coarse):
        folded = for_inference(model, lambda copy: copy(x))
    assert batch_norms(model) and not batch_norms(folded)
    assert_same_outputs(folded(x), model(x))


class Tapped(nn.Sequential):
    def forward(self, x):
        x = self[0](x)
        return self[1](x) + x


class Shifted(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x).add_(1))


@pytest.mark.parametrize("kind", [Tapped, Shifted])
def test_a_norm_stays_if_something_else_uses_its_input(kind, as_if_trained):
    model, x = as_if_trained(kind(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3))).eval(), torch.randn(1, 3, 5, 5)
    torch.testing.assert_close(for_inference(model, lambda copy: copy(x))(x), model(x))


@pytest.mark.parametrize(("norms", "trained"), [(False, {"2", "3"}), (True, {"2"})])
def test_the_lower_share_freezes_with_its_norms(norms, trained):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))
    layers = layers_of(model, lambda: model(torch.randn(1, 3, 2, 2)))
    top = top_of(model, layers, 0.5)
    freeze(model, weights_of(model.get_submodule(name) for name in layers if name not in top), norms)
    assert {name[0] for name, weight in model.named_parameters() if weight.requires_grad} == trained


def test_hooks_see_only_their_own_thread():
    model, x, seen = nn.Sequential(nn.ReLU(), nn.Identity()), torch.tensor([-1.0, 2.0]), []
    with hooked(model, after=lambda *call: seen.append(call)), ThreadPoolExecutor() as pool:
        assert pool.submit(input_of, model[1], lambda: model(x)).result().tolist() == [0, 2]
        assert seen == []
        model(x)
    model(x)
    assert len(seen) == 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_a_covering_convolution_gives_the_same_outputs_and_gradients(layout, bias):
    plain = nn.Conv2d(5, 6, (3, 4), bias=bias).to(memory_format=layout)
    use_matrix_products([product := copy.deepcopy(plain)])
    assert isinstance(product, CoveringConv2d) and product.state_dict().keys() == plain.state_dict().keys()
    maps = torch.randn(2, 5, 3, 4, requires_grad=True)
    torch.testing.assert_close(product(maps), plain(maps))
    found, wanted = (
        torch.autograd.grad(layer(maps).square().sum(), [maps, *layer.parameters()])
        for layer in (product, plain)
    )
    torch.testing.assert_close(found, wanted)
