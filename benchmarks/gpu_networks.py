"""The networks of the GPU benchmark as PyTorch modules with random weights, and the same as Oarlock's graphs.

The graphs are what the importer makes of Paddle's exports of these networks, so the benchmark needs no Paddle.
"""

import numpy as np
import torch
from torch import nn

from oarlock.core.symbolic import symbol
from oarlock.graph.graph import Graph, Port, Value
from oarlock.graph.types import TensorType
from oarlock.ops.activation import Gelu, HardSigmoid, HardSwish, Relu
from oarlock.ops.arithmetic import Add, Multiply
from oarlock.ops.builder import Builder
from oarlock.ops.convolution import Conv2d
from oarlock.ops.matmul import Matmul
from oarlock.ops.movement import Reshape, Transpose
from oarlock.ops.normalisation import LayerNorm, Softmax
from oarlock.ops.pooling import Pool2d
from oarlock.ops.reduction import Reduce

# Kernel, expanded channels, outputs, whether it has squeeze-excite, activation, stride.
_MOBILENET_BLOCKS = [
    (3, 16, 16, False, nn.ReLU, 1),
    (3, 64, 24, False, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 1),
    (5, 72, 40, True, nn.ReLU, 2),
    *[(5, 120, 40, True, nn.ReLU, 1)] * 2,
    (3, 240, 80, False, nn.Hardswish, 2),
    (3, 200, 80, False, nn.Hardswish, 1),
    *[(3, 184, 80, False, nn.Hardswish, 1)] * 2,
    (3, 480, 112, True, nn.Hardswish, 1),
    (3, 672, 112, True, nn.Hardswish, 1),
    (5, 672, 160, True, nn.Hardswish, 2),
    *[(5, 960, 160, True, nn.Hardswish, 1)] * 2,
]
_ACTIVATIONS = {nn.ReLU: Relu(), nn.Hardswish: HardSwish(), nn.Hardsigmoid: HardSigmoid(1 / 6, 0.5)}


class Joined(nn.Module):
    """The sum of two branches, or their product."""

    def __init__(self, one: nn.Module, other: nn.Module, is_product: bool = False) -> None:
        super().__init__()
        self.one, self.other, self.is_product = one, other, is_product

    def forward(self, x):
        return self.one(x) * self.other(x) if self.is_product else self.one(x) + self.other(x)


def _conv(inputs, outputs, size, stride=1, activation=nn.Identity, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1.0), activation(inplace=True))


def resnet50() -> nn.Module:
    layers, inputs = [_conv(3, 64, 7, 2, nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 2 if block == 0 and width > 64 else 1
            main = _conv(inputs, width, 1, 1, nn.ReLU), _conv(width, width, 3, stride, nn.ReLU)
            shortcut = nn.Identity() if block else _conv(inputs, 4 * width, 1, stride)
            layers += [
                Joined(nn.Sequential(*main, _conv(width, 4 * width, 1)), shortcut),
                nn.ReLU(inplace=True),
            ]
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def mobilenet() -> nn.Module:
    layers, inputs = [_conv(3, 16, 3, 2, nn.Hardswish)], 16
    for size, wide, outputs, has_gate, activation, stride in _MOBILENET_BLOCKS:
        block = [_conv(inputs, wide, 1, 1, activation)] * (wide != inputs)
        block.append(_conv(wide, wide, size, stride, activation, groups=wide))
        if has_gate:
            narrow = -(-wide // 32) * 8
            gate = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, wide, 1)
            block.append(Joined(nn.Identity(), nn.Sequential(*gate, nn.Hardsigmoid()), is_product=True))
        main = nn.Sequential(*block, _conv(wide, outputs, 1))
        layers.append(Joined(main, nn.Identity()) if stride == 1 and inputs == outputs else main)
        inputs = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, _conv(inputs, 960, 1, 1, nn.Hardswish), *head)


def encoder() -> nn.Module:
    options = {"dropout": 0.0, "activation": "gelu", "batch_first": True}
    return nn.Sequential(*(nn.TransformerEncoderLayer(384, 12, 1536, **options) for _ in range(6)))


NETWORKS = {
    "resnet50": (resnet50, (3, 224, 224)),
    "mobilenet": (mobilenet, (3, 224, 224)),
    "encoder": (encoder, (128, 384)),
}


def network(name: str) -> nn.Module:
    """The batch norms see one batch, so that activations keep the size that training gives."""
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    module = build()
    with torch.no_grad():
        module(torch.randn(4, *shape))
    return module.eval()


def graph_of(module: nn.Module, shape: tuple[int, ...]) -> Graph:
    """For inputs of this shape, and any batch size."""
    b = _Converter()
    x = b.parameter(TensorType((symbol("x.0"), *shape), np.dtype(np.float32)), "x")
    y = b.convert(module, b.add(Transpose((0, 2, 3, 1)), x) if x.rank == 4 else x)
    return Graph(b.finish([y]), [Port("x", x.type)], [Port("y", y.type)])


class _Converter(Builder):
    def convert(self, module: nn.Module, x: Value) -> Value:
        match module:
            case nn.Sequential():
                for layer in module:
                    x = self.convert(layer, x)
                return x
            case nn.Identity():
                return x
            case Joined():
                sides = self.convert(module.one, x), self.convert(module.other, x)
                return self.add(Multiply() if module.is_product else Add(), *sides)
            case nn.Conv2d():
                op = Conv2d(
                    module.stride, tuple((p, p) for p in module.padding), module.dilation, module.groups
                )
                x = self.add(op, x, self._weight(module.weight))
                return x if module.bias is None else self.add(Add(), x, self._weight(module.bias))
            case nn.BatchNorm2d():
                factor = module.weight / (module.running_var + module.eps).sqrt()
                x = self.add(Multiply(), x, self._weight(factor))
                return self.add(Add(), x, self._weight(module.bias - module.running_mean * factor))
            case nn.MaxPool2d():
                return self.add(Pool2d("max", (3, 3), (2, 2), ((1, 1), (1, 1))), x)
            case nn.AdaptiveAvgPool2d():
                return self.add(Reduce("mean", (1, 2)), x)
            case nn.Flatten():
                return self.add(Reshape((x.shape[0], x.shape[3])), x)
            case nn.Linear():
                return self._linear(x, module.weight, module.bias)
            case nn.LayerNorm():
                return self.add(
                    LayerNorm(module.eps), x, self._weight(module.weight), self._weight(module.bias)
                )
            case nn.TransformerEncoderLayer():
                x = self.convert(module.norm1, self.add(Add(), x, self._attention(module.self_attn, x)))
                wide = self.add(Gelu(), self.convert(module.linear1, x))
                return self.convert(module.norm2, self.add(Add(), x, self.convert(module.linear2, wide)))
        return self.add(_ACTIVATIONS[type(module)], x)

    def _attention(self, module: nn.MultiheadAttention, x: Value) -> Value:
        heads = Reshape((*x.shape[:2], module.num_heads, module.head_dim))
        q, k, v = (
            self.add(Transpose((0, 2, 1, 3)), self.add(heads, self._linear(x, weight, bias)))
            for weight, bias in zip(module.in_proj_weight.chunk(3), module.in_proj_bias.chunk(3), strict=True)
        )
        q = self.add(Multiply(), q, self.constant(module.head_dim**-0.5, np.float32))
        scores = self.add(Softmax(3), self.add(Matmul(), q, self.add(Transpose((0, 1, 3, 2)), k)))
        mixed = self.add(Transpose((0, 2, 1, 3)), self.add(Matmul(), scores, v))
        return self.convert(module.out_proj, self.add(Reshape(x.shape), mixed))

    def _linear(self, x: Value, weight: torch.Tensor, bias: torch.Tensor) -> Value:
        return self.add(Add(), self.add(Matmul(), x, self._weight(weight.T)), self._weight(bias))

    def _weight(self, tensor: torch.Tensor) -> Value:
        return self.constant(tensor.detach().numpy().copy())
