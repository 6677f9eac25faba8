"""Seeded layers, many actors that run as one, and their optimiser.

Shapes: N tasks, T steps, B states.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from hmcn_rollouts import Actions, Array, Policy, floats
from hmcn_scales import Scales


def initialised(layer: nn.Module, fan_in: int, rng: Generator) -> Any:
    """Fill a layer that was made on the "meta" device as torch would, but from `rng`."""
    bound = fan_in**-0.5
    for name, empty in layer.named_parameters():
        setattr(layer, name, nn.Parameter(floats(rng.uniform(-bound, bound, empty.shape))))
    return layer


def mlp(sizes: Sequence[int], rng: Generator) -> nn.Sequential:
    """Return linear layers of these sizes, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        linear = nn.Linear(inputs, outputs, device="meta")
        layers += [initialised(linear, inputs, rng), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def lstm(inputs: int, width: int, rng: Generator) -> nn.LSTM:
    return initialised(nn.LSTM(inputs, width, batch_first=True, device="meta"), width, rng)


def run_lstm(net: nn.LSTM, x: Tensor, valid: Tensor, memory: tuple) -> tuple[Tensor, tuple]:
    """Return the outputs for `x` [N, T, inputs], and the memory after each row's last valid step."""
    if valid.all():  # packing hides the padding, but is slower
        return net(x, memory)
    packed = nn.utils.rnn.pack_padded_sequence(x, valid.sum(1), batch_first=True, enforce_sorted=False)
    outputs, memory = net(packed, memory)
    outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)
    return outputs, memory


def count_weights(sizes: Sequence[int]) -> list[int]:
    return [(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)]


@dataclass
class Stack:
    """N separate ReLU networks that run as one. Row i of `weights` is all of network i."""

    sizes: Sequence[int]
    weights: Tensor
    actions: Actions  # what the outputs stand for, if the networks are actors

    @staticmethod
    def fresh(sizes: Sequence[int], n: int, actions: Actions, rng: Generator) -> Stack:
        """Initialise as nn.Linear does, but with a last layer near 0: a new actor prefers no action."""
        bounds = np.array(sizes[:-1]) ** -0.5
        bounds[-1] /= 100
        bounds = bounds.repeat(count_weights(sizes))
        uniform = 2 * rng.random((n, len(bounds)), np.float32) - 1
        weights = floats(uniform) * floats(bounds)
        return Stack(sizes, weights.requires_grad_(), actions)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Return views of each layer's weights [N, outputs, inputs] and biases [N, outputs, 1]."""
        lengths = []
        for inputs, outputs in pairwise(self.sizes):
            lengths += [outputs * inputs, outputs]
        parts = self.weights.split(lengths, 1)
        layers = []
        for weight, bias in zip(parts[::2], parts[1::2]):
            matrix = weight.unflatten(1, (bias.shape[1], -1))
            layers.append((matrix, bias[:, :, None]))
        return layers

    def __call__(self, x: Tensor, layers: list | None = None) -> Tensor:
        """Map inputs [N, B, inputs] to outputs [N, B, outputs]."""
        few_states = x.shape[1] < 16  # torch is much faster with the long axis last: units, or else states
        hidden = x if few_states else x.mT.contiguous()
        for depth, (weight, bias) in enumerate(layers or self.layers()):
            if depth > 0:
                hidden = hidden.relu_()
            if few_states:
                hidden = torch.baddbmm(bias.mT, hidden, weight.mT)
            else:
                hidden = torch.baddbmm(bias, weight, hidden)
        return hidden if few_states else hidden.mT

    def unscaled(self, scales: Scales) -> Stack:
        """Return a copy that takes raw observations, where this one takes standard ones."""
        copy = replace(self, weights=self.weights.detach().clone())
        weight, bias = copy.layers()[0]
        weight /= scales.spread[..., : scales.size]
        bias -= weight @ scales.mean[..., : scales.size].mT
        return copy

    def policy(self, rng: Generator, explore: bool = False) -> Policy:
        """Return the actors' policy. Each actor plays an equal run of consecutive rows."""
        layers = self.layers()
        choose = self.actions.explore if explore else self.actions.sample

        def act(states: Array, playing: Array) -> Array:
            by_actor = states.reshape(len(self.weights), -1, states.shape[1])
            outputs = self(torch.from_numpy(by_actor), layers).numpy()
            return choose(outputs.reshape(len(states), -1), rng)

        return act

    def module(self, i: int) -> nn.Sequential:
        """Return actor i as plain torch, from an observation to probabilities or to the action."""
        net = mlp(self.sizes, np.random.default_rng(0)).append(self.actions.last_layer)
        nn.utils.vector_to_parameters(self.weights[i].detach().clone(), net.parameters())
        return net


class Adam:
    """Adam, which may orthogonalise the step of each matrix, as Muon does (Jordan et al. 2024).

    It is written out because the first use of torch.optim imports for over a second, which is a
    third of a cartpole run. It treats each weight apart, so stacked actors stay separate.
    """

    def __init__(self, parameters: Iterable[Tensor], momentum: float, orthogonal: bool = False) -> None:
        self.parameters = list(parameters)
        self.momentum = momentum
        self.orthogonal = orthogonal
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.count = 0

    def descend(self, loss: Tensor, rate: float) -> None:
        """Take one step down the gradient of `loss`. No other parameter gets a gradient."""
        gradients = torch.autograd.grad(loss, self.parameters)
        self.count += 1
        correction = (1 - 0.95**self.count) ** 0.5 / (1 - self.momentum**self.count)
        for parameter, gradient, mean, square in zip(self.parameters, gradients, self.means, self.squares):
            gradient = gradient + 1e-15  # keeps the moments of dead units out of slow denormal numbers
            mean.lerp_(gradient, 1 - self.momentum)
            square.lerp_(gradient.square_(), 1 - 0.95)
            step = mean * (square + 1e-16).rsqrt_()
            if self.orthogonal and step.ndim == 2:
                parameter.data.sub_(orthogonalise(step), alpha=rate)
            else:
                parameter.data.sub_(step, alpha=rate * correction)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near one size, by Muon's Newton-Schulz iteration."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x * (0.2 * columns**0.5)  # about as long as a step of Adam
