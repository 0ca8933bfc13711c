"""Muon for hidden matrices and AdamW for the rest, with an average of the weights. A CUDA graph can hold a step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recipe.device import CUDA


class Optimizer:
    def __init__(self, module: nn.Module, is_hidden: Callable[[str], bool]) -> None:
        self.rate = torch.zeros(())
        self._module, self._named = module, dict(module.named_parameters())
        self._parameters: list[Tensor] = list(self._named.values())
        self._average = [parameter.detach().clone() for parameter in self._parameters]
        self._gradients = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._matrices: dict[torch.Size, list[Tensor]] = {}
        rest: list[Tensor] = []
        for (name, parameter), gradient in zip(self._named.items(), self._gradients, strict=True):
            parameter.grad = gradient
            is_matrix = parameter.ndim == 2 and is_hidden(name)
            (self._matrices.setdefault(parameter.shape, []) if is_matrix else rest).append(parameter)
        self._adam = torch.optim.AdamW(rest, self.rate, (0.9, 0.98), weight_decay=0.01, fused=CUDA, capturable=CUDA)
        self._momentum = {shape: torch.zeros(len(group), *shape) for shape, group in self._matrices.items()}

    def backward(self, loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, self._parameters)
        with torch.no_grad():
            torch._foreach_copy_(self._gradients, gradients)
        return loss.detach()

    @torch.no_grad()
    def step(self) -> None:
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._adam.step()
        for shape, group in self._matrices.items():
            gradient = torch.stack([matrix.grad for matrix in group if matrix.grad is not None])
            direction = _orthogonal(gradient.lerp(self._momentum[shape].lerp_(gradient, 0.05), 0.95))
            update = (0.2 * max(shape) ** 0.5 * direction + 0.05 * torch.stack(group)) * self.rate
            torch._foreach_sub_(group, update.contiguous().unbind())
        torch._foreach_lerp_(self._average, self._parameters, 0.003)

    def averaged(self) -> dict[str, Tensor]:
        """The module's state, with its weight matrices in float16."""
        averages = zip(self._named, self._average, strict=True)
        state = self._module.state_dict() | {
            name: value.half() if value.ndim > 1 else value for name, value in averages
        }
        return {name: value.cpu().contiguous() for name, value in state.items()}


def _orthogonal(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if tall else matrices).bfloat16()
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return (x.mT if tall else x).float()
