"""The CPU back end: which kernel each group gets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oarlock.backends.cpu.batched import BatchedStage
from oarlock.backends.cpu.dense import PointwiseStage, WindowStage
from oarlock.backends.cpu.depthwise import DepthwiseStage
from oarlock.backends.cpu.formula import formula_function
from oarlock.backends.cpu.images import Image
from oarlock.backends.cpu.library import Library
from oarlock.backends.cpu.pipeline import run_in_patches
from oarlock.backends.cpu.recurrent import recurrent_kernel
from oarlock.backends.cpu.sequences import sequence_of_row_kernel, viterbi_kernel
from oarlock.backends.cpu.serial import scan_kernel, scatter_kernel, sort_kernel
from oarlock.backends.cpu.stage import CACHED_WEIGHT_BYTES, MapStage, Stage
from oarlock.backends.cpu.suppression import greedy_nms_kernel
from oarlock.backends.cpu.winograd import WinogradStage, tile_size
from oarlock.backends.formulas import formulas, has_formula
from oarlock.backends.site import Site
from oarlock.compiler import tensor as te
from oarlock.compiler.buffer import Buffer
from oarlock.compiler.loops import Function
from oarlock.compiler.target import Target
from oarlock.core.symbolic import total
from oarlock.graph.graph import Node
from oarlock.graph.op import Op
from oarlock.ops.decoding import Viterbi
from oarlock.ops.matmul import Matmul
from oarlock.ops.movement import Concat
from oarlock.ops.ragged import SequenceOfRow
from oarlock.ops.recurrent import Elman, Gru, GruResetFirst, Lstm
from oarlock.ops.reduction import Scan
from oarlock.ops.scattering import Scatter
from oarlock.ops.sorting import Sort
from oarlock.ops.suppression import GreedyNms
from oarlock.passes.fusion import Group
from oarlock.passes.linear import Linear

# Float32 kernels for ops that are no formula. Each writes its loops into the site.
KERNELS: dict[type[Op], Callable[[Site, Node], None]] = {
    **dict.fromkeys((Elman, Gru, GruResetFirst, Lstm), recurrent_kernel),
    GreedyNms: greedy_nms_kernel,
    SequenceOfRow: sequence_of_row_kernel,
    Viterbi: viterbi_kernel,
    Scan: scan_kernel,
    Scatter: scatter_kernel,
    Sort: sort_kernel,
}


class CpuBackend:
    def __init__(self, target: Target, precision: str) -> None:
        self.target, self.precision = target, precision
        self.library = Library(target)
        self.intern = self.library.intern

    def supports(self, node: Node) -> bool:
        if type(node.op) in KERNELS:
            return all(value.dtype == np.float32 or value.dtype.kind in "ib" for value in node.inputs)
        return has_formula(node)

    def can_feed(self, producer: Group, consumer: Group) -> bool:
        if not producer.is_float32 or producer.outputs[0].rank > 4:
            return False
        if consumer.is_concat:
            return producer.anchor is None
        layer, before = _layer(consumer), _layer(producer)
        if layer is None or layer.is_depthwise or producer.outputs[0] is not layer.x:
            return False
        if producer.anchor is not None and isinstance(producer.anchor.op, Concat):
            parts = producer.anchor.inputs
            return (
                not layer.is_per_pixel
                and producer.anchor.op.axis == 3
                and all(type(p.shape[3]) is int for p in parts)
            )
        if producer.anchor is None:
            return True
        if before is None or not layer.is_per_pixel:
            return False
        chained = sum(
            earlier.filters.nbytes
            for node in producer.walk()
            if (earlier := Linear.of(node.op, *node.inputs))
        )
        return before.is_depthwise or chained + layer.filters.nbytes <= CACHED_WEIGHT_BYTES // 3

    def kernel(self, site: Site, group: Group) -> Function:
        anchor, result = group.anchor, group.outputs[0]
        if anchor is not None and type(anchor.op) in KERNELS:
            KERNELS[type(anchor.op)](site, anchor)
            return site.finish(anchor.op.name)
        if _layer(group) is None and not _is_batched(group):
            return self._formula(site, group)
        stage = _stage(site, group)
        flops = total(node.op.flops(*(value.type for value in node.inputs)) for node in group.walk())
        sink = Image.of(site.write(result, contiguous=True), result.shape)
        run_in_patches(site, stage, sink, flops + 16 * result.type.size)
        return site.finish(type(stage).__name__.removesuffix("Stage").lower())

    def copy(self, source: Buffer, target: Buffer) -> Function:
        x = _placeholder(source)
        result = te.compute(target.shape, lambda *index: x[index], "output").bind(target)
        return formula_function("copy", [x], [result], self.target)

    def _formula(self, site: Site, group: Group) -> Function:
        inputs = {value: _placeholder(site.read(value)) for value in group.inputs()}
        tensors = formulas(group.nodes, inputs)
        results = [tensors[value].bind(site.write(value)) for value in group.outputs]
        name = group.anchor.op.name if group.anchor else "elementwise"
        return formula_function(name, list(inputs.values()), results, self.target)


def _placeholder(buffer: Buffer) -> te.Tensor:
    return te.placeholder(buffer.shape, buffer.dtype, buffer.name).bind(buffer)


def _layer(group: Group) -> Linear | None:
    """The group's convolution or product with constant weights, if a tuned kernel takes it."""
    layer = group.anchor and Linear.of(group.anchor.op, *group.anchor.inputs)
    if layer is None or not group.is_float32 or group.outputs[0].rank > 4:
        return None
    return (
        None if isinstance(layer.op, Matmul) and layer.outputs == 1 else layer
    )  # a dot product vectorises along K


def _is_batched(group: Group) -> bool:
    shape = group.outputs[0].shape
    is_product = group.anchor is not None and isinstance(group.anchor.op, Matmul)
    return is_product and group.is_float32 and len(shape) <= 4 and shape[-1] != 1


def _stage(site: Site, group: Group) -> Stage:
    layer = _layer(group)
    if group.anchor is None:
        return MapStage.of(site, group.outputs[0], group)
    if layer is None:
        return BatchedStage(site, group)
    if layer.is_depthwise:
        return DepthwiseStage(site, group, layer)
    if layer.is_per_pixel:
        feed = group.feeds.get(layer.x)
        return PointwiseStage(site, group, layer, feed and _stage(site, feed))
    side = tile_size(layer)
    return WindowStage(site, group, layer) if side is None else WinogradStage(site, group, layer, side)
