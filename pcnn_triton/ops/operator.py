"""A function of some inputs and a `Geometry`, with one backward rule for eager and for traced code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.ops.dispatch import is_eager, needs_gradient
from pcnn_triton.ops.geometry import ARGUMENTS, DIFFERENTIABLE, SCHEMA, TENSORS, Geometry

Gradients = Sequence[Tensor | None]


class Call(NamedTuple):
    """What a backward rule knows of the forward pass."""

    saved: Sequence[Tensor]
    options: Sequence[Any]  # the inputs that are not tensors
    geometry: Geometry
    to_inputs: Sequence[bool]  # which gradients are needed
    to_geometry: Sequence[bool]


class Operator:
    """`function(*inputs, geometry)`, and the op `pcnn_triton::name` whose trailing arguments are a flat geometry.

    Only the first output has a gradient. `save(inputs, output)` picks the tensors for `backward(call, grad)`, which
    returns the gradients to the inputs and to `geometry.differentiable`.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        function: Callable[..., Any],
        fake: Callable[..., Any],
        backward: Callable[[Call, Tensor], tuple[Gradients, Gradients]] | None = None,
        save: Callable[[Sequence[Any], Any], Sequence[Tensor]] = lambda inputs, output: inputs[:1],
    ) -> None:
        self._function, self._backward, self._save = function, backward, save
        inputs, outputs = schema.split(" -> ")
        self._registered = torch.library.custom_op(
            f"pcnn_triton::{name}",
            _taking_flat(self._run),
            mutates_args=(),
            schema=f"({inputs}, {SCHEMA}) -> {outputs}",
        )
        self._registered.register_fake(_taking_flat(fake))
        if backward:
            self._registered.register_autograd(self._flat_backward, setup_context=self._flat_setup)

    def __call__(self, *arguments: Any) -> Any:
        *inputs, geometry = arguments
        tensors = (*inputs, *geometry.differentiable)
        if not is_eager(*inputs, geometry.taps.sigma, geometry.taps.offsets, geometry.taps.width):
            return self._registered(*inputs, *geometry.flatten())
        if needs_gradient(*tensors):
            return _Eager.apply(self, geometry, *tensors)
        return self._run(*arguments)

    def _run(self, first: Tensor, *others: Any) -> Any:
        if not checks.is_autocast(first):
            return self._function(first, *others)
        with torch.autocast(first.device.type, enabled=False):  # the operators have already chosen every dtype
            return self._function(first, *others)

    def _setup(self, ctx: Any, inputs: Sequence[Any], output: Any, geometry_tensors: Sequence[Tensor]) -> None:
        ctx.save_for_backward(*self._save(inputs, output), *geometry_tensors)
        ctx.options = [value for value in inputs if not isinstance(value, Tensor)]
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    def _gradients(self, call: Call, grad: Tensor | None) -> Gradients:
        if grad is None:
            return (None,) * (len(call.to_inputs) + DIFFERENTIABLE)
        assert self._backward
        checks.refuse_forward_mode()
        to_inputs, to_geometry = self._backward(call, grad)
        return (*to_inputs, *to_geometry)

    def _flat_setup(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        self._setup(ctx, inputs[:-ARGUMENTS], output, inputs[-ARGUMENTS:][:TENSORS])
        ctx.settings = inputs[TENSORS - ARGUMENTS :]

    def _flat_backward(self, ctx: Any, grad: Tensor | None, *_: Any) -> Gradients:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        geometry = Geometry.unflatten((*saved[-TENSORS:], *ctx.settings))
        call = Call(saved[:-TENSORS], ctx.options, geometry, needed[:-ARGUMENTS], needed[-ARGUMENTS:][:DIFFERENTIABLE])
        return (*self._gradients(call, grad), *[None] * (ARGUMENTS - DIFFERENTIABLE))


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, geometry: Geometry, *tensors: Any) -> Any:
        inputs = tensors[:-DIFFERENTIABLE]
        output = operator._run(*inputs, geometry)
        operator._setup(ctx, inputs, output, tensors[-DIFFERENTIABLE:])
        ctx.operator, ctx.geometry = operator, geometry
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Gradients:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        geometry = ctx.geometry.with_differentiable(saved[-DIFFERENTIABLE:])
        call = Call(saved[:-DIFFERENTIABLE], ctx.options, geometry, needed[2:-DIFFERENTIABLE], needed[-DIFFERENTIABLE:])
        return (None, None, *ctx.operator._gradients(call, grad))


def _taking_flat(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*flat: Any) -> Any:
        return function(*flat[:-ARGUMENTS], Geometry.unflatten(flat[-ARGUMENTS:]))

    return run
