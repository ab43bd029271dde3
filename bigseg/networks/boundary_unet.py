"""PlantSeg's 3D U-Nets. The layers have the names that pytorch-3dunet's checkpoints use."""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bigseg.networks.base import Conv3d, Network
from bigseg.networks.card import Card


class BoundaryUNet(Network):
    """`residual` is pytorch-3dunet's up to 1.3, as Kar et al. used it. Later ones are named by their first version."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        widths, kind = [card.width * 2**level for level in range(card.levels)], card.architecture
        self.multiple, self.bytes_per_voxel = (2 ** (card.levels - 1),) * 3, 40 * card.width
        self.encoders = nn.ModuleList(_Stage(kind, *sizes) for sizes in pairwise([1, *widths]))
        self.decoders = nn.ModuleList(_Decoder(kind, *sizes) for sizes in pairwise(widths[::-1]))
        self.final_conv = Conv3d(card.width, 1, 1)

    def forward(self, patches: Tensor) -> Tensor:
        features, skips = patches[:, None], list[Tensor]()
        for encoder in self.encoders:
            skips.append(features := encoder(functional.max_pool3d(features, 2) if skips else features))
        skips.pop()
        for decoder in self.decoders:
            features = decoder(features, skips.pop())
        return self.final_conv(features)

    def predict(self, patches: Tensor) -> Tensor:
        return self(patches).float().sigmoid()

    def loss(self, patches: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(self(patches), targets)


def card_of_checkpoint(weights: dict[str, Tensor]) -> Card:
    """A checkpoint holds no settings, but its layers' names and shapes tell them."""
    upsampling = "decoders.0.upsampling.upsample."
    if "encoders.0.basic_module.SingleConv1.conv.weight" in weights:
        kind = "plain"
    elif "encoders.0.basic_module.conv1.conv.weight" in weights:
        kind = "residual"
    elif f"{upsampling}conv_transposed.weight" in weights:
        kind = "residual-1.8.2"
    else:
        kind = "residual-1.4" if f"{upsampling}bias" in weights else "residual-1.4-unbiased"
    levels = len({name.split(".")[1] for name in weights if name.startswith("encoders.")})
    return Card(method="plantseg", architecture=kind, width=weights["final_conv.weight"].shape[1], levels=levels)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _unit(inputs: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    return _named(
        groupnorm=nn.GroupNorm(8 if inputs % 8 == 0 else 1, inputs),
        conv=Conv3d(inputs, outputs, 3, padding=1, bias=False),
        activation=activation(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        widening = Conv3d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.conv1 = _unit(inputs, outputs) if kind == "residual" else widening
        self.conv2, self.conv3 = _unit(outputs, outputs), _unit(outputs, outputs, nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        features = self.conv1(features)
        return (self.conv3(self.conv2(features)) + features).relu_()


class _Stage(nn.Module):
    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        middle = max(inputs, outputs // 2) if inputs < outputs else outputs
        self.basic_module = (
            _named(SingleConv1=_unit(inputs, middle), SingleConv2=_unit(middle, outputs))
            if kind == "plain"
            else _Residual(kind, inputs, outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.basic_module(features)


class _Decoder(nn.Module):
    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.is_plain = kind == "plain"
        self.basic_module = _Stage(kind, inputs + outputs if self.is_plain else outputs, outputs).basic_module
        self.upsampling: nn.Module = nn.Identity()
        if not self.is_plain:
            is_short, bias = kind == "residual-1.8.2", kind in ("residual", "residual-1.4")
            layer = nn.ConvTranspose3d(inputs, outputs, 3, 2, 1, output_padding=int(not is_short), bias=bias)
            self.upsampling = _named(upsample=_named(conv_transposed=layer) if is_short else layer)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        features = self.upsampling(features)
        if features.shape[2:] != skip.shape[2:]:
            features = functional.interpolate(features, skip.shape[2:])
        return self.basic_module(torch.cat([skip, features], dim=1) if self.is_plain else skip + features)
