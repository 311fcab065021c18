"""PyTensor Ops over the edge kernels."""

from __future__ import annotations

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_type

from bison_pymc.edges import kernels
from bison_pymc.kernel_op import KernelOp


class MarginalLikelihood(KernelOp):
    """Each edge's log-likelihood with its residual integrated out; only that first output has a gradient."""

    kernel = staticmethod(kernels.interpolate)
    output_ndims = (1, 1, 1)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Say that the likelihood depends on the mean and the sd."""
        return [[position < 2, False, False] for position in range(len(node.inputs))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        """Use the derivatives that the kernel returns beside the values."""
        by_mean, by_sd = (cotangents[0] * derivative for derivative in outputs[1:])
        return [by_mean, by_sd.sum(), *(disconnected_type() for _ in inputs[2:])]


class Recurrence(KernelOp):
    """The path x[t] = factor[t]·x[t − 1] + addend[t], down each column."""

    kernel = staticmethod(kernels.recur)
    output_ndims = (2,)

    def infer_shape(self, node: Any, shapes: list[Any]) -> list[Any]:
        """Give the path the addend's shape."""
        return [shapes[1]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        """Run the same recurrence backward in time."""
        by_addend = self(lagged(inputs[0][::-1]), cotangents[0][::-1])[::-1]
        return [by_addend * lagged(outputs[0]), by_addend]


def lagged(path: Any) -> Any:
    """Return the previous row in place of each row, and 0 in place of the first."""
    return pt.concatenate([pt.zeros_like(path[:1]), path[:-1]])
