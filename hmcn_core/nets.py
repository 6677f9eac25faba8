"""Seeded layers, many actors that run as one, and the scales of what they read.

Shapes: N tasks, T steps, B states, S observations, C candidate actions.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import linear

from .episodes import Actions, Array, Policy, Steps, floats

# A critic with k filled in: standard states [N, B, S] and encoded actions [..., C, A] -> Q [N, B, C].
QFunction = Callable[[Tensor, Tensor], Tensor]

ONE_CALL_AT_A_TIME = threading.RLock()


@contextmanager
def library_call() -> Iterator[None]:
    """Run on one CPU thread, in 32-bit floats, with gradients, and then put the caller's choices back."""
    on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")  # this slows every operation
    no_autocast = torch.autocast("cpu", enabled=False)
    with ONE_CALL_AT_A_TIME, on_cpu, no_autocast, torch.inference_mode(False), torch.enable_grad():
        threads = torch.get_num_threads()
        dtype = torch.get_default_dtype()
        try:
            torch.set_num_threads(1)  # more would only slow such small nets
            np.empty(31 << 20, np.uint8)  # once this is freed, glibc stops remapping smaller blocks
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)


# --------------------------------------------- Layers ---------------------------------------------


def buffer(start: object) -> Tensor:
    """Return numbers that a checkpoint keeps, and that no gradient changes."""
    return nn.Buffer(floats(start))


def initialise(layer: nn.Module, fan_in: int, rng: Generator) -> None:
    """Fill a layer that was made on the "meta" device as torch would, but from `rng`."""
    bound = fan_in**-0.5
    for name, empty in layer.named_parameters():
        setattr(layer, name, nn.Parameter(floats(rng.uniform(-bound, bound, empty.shape))))


class LSTM(nn.LSTM):
    """torch's LSTM, which starts with its forget gates open and skips padding."""

    def __init__(self, inputs: int, width: int, rng: Generator) -> None:
        super().__init__(inputs, width, batch_first=True, device="meta")
        initialise(self, width, rng)
        biases = self.get_parameter("bias_ih_l0").data
        biases[width : 2 * width] += 2  # or else early steps fade within a few more

    def read(self, x: Tensor, valid: Tensor, memory: tuple) -> tuple:
        """Return the outputs for `x` [N, T, inputs], and the memory after each row's last valid step."""
        if valid.all():  # packing hides the padding, but is slower
            return self(x, memory)
        packed = nn.utils.rnn.pack_padded_sequence(x, valid.sum(1), batch_first=True, enforce_sorted=False)
        outputs, memory = self(packed, memory)
        outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)
        return outputs, memory


class MLP(nn.Sequential):
    """Linear layers of these sizes, with a ReLU between each two."""

    def __init__(self, sizes: list[int], rng: Generator) -> None:
        layers: list = []
        for inputs, outputs in pairwise(sizes):
            layers += [nn.Linear(inputs, outputs, device="meta"), nn.ReLU(inplace=True)]
            initialise(layers[-2], inputs, rng)
        super().__init__(*layers[:-1])
        self.weights = list(self.parameters())  # calling each layer would cost as much as its arithmetic

    def forward(self, *parts: Tensor) -> Tensor:
        """Read `parts` as if they were broadcast and concatenated, without copying each for the others."""
        weight, bias, *rest = self.weights
        blocks = weight.split_with_sizes([part.shape[-1] for part in parts], 1)
        x = linear(parts[-1], blocks[-1], bias)
        for part, block in zip(parts[:-1], blocks):
            x = x + linear(part, block)
        for weight, bias in zip(rest[::2], rest[1::2]):
            x = linear(x.relu_(), weight, bias)
        return x


@dataclass
class Stack:
    """N separate ReLU networks that run as one. Row i of `weights` is all of network i."""

    sizes: list[int]
    weights: Tensor
    actions: Actions  # what the outputs stand for, if the networks are actors

    @staticmethod
    def fresh(sizes: list[int], n: int, actions: Actions, rng: Generator) -> Stack:
        """Initialise as nn.Linear does, but with a last layer near 0: a new actor prefers no action."""
        bounds = np.array(sizes[:-1]) ** -0.5
        bounds[-1] /= 100
        bounds = bounds.repeat(count_weights(sizes))
        uniform = 2 * rng.random((n, len(bounds)), np.float32) - 1
        weights = floats(uniform) * floats(bounds)
        return Stack(sizes, weights.requires_grad_(), actions)

    def layers(self) -> list[tuple]:
        """Return views of each layer's weights [N, outputs, inputs] and biases [N, outputs, 1]."""
        lengths = []
        for inputs, outputs in pairwise(self.sizes):
            lengths += [outputs * inputs, outputs]
        parts = self.weights.split(lengths, 1)
        pairs = zip(parts[::2], parts[1::2])
        return [(weight.view(*bias.shape, -1), bias[..., None]) for weight, bias in pairs]

    def __call__(self, x: Tensor) -> Tensor:
        """Map inputs [N, B, inputs] to outputs [N, B, outputs]."""
        few_states = x.shape[1] < 16  # torch is much faster with the long axis last: units, or else states
        hidden = x if few_states else x.mT.contiguous()
        for depth, (weight, bias) in enumerate(self.layers()):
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

    def outputs(self, observations: Array) -> Array:
        """Map [rows, S] to [rows, A]. Each actor takes an equal run of consecutive rows."""
        by_actor = observations.reshape(len(self.weights), -1, observations.shape[1])
        return self(torch.from_numpy(by_actor)).numpy().reshape(len(observations), -1)

    def policy(self, rng: Generator) -> Policy:
        return lambda observations, playing: self.actions.sample(self.outputs(observations), rng)

    @library_call()
    def module(self, i: int) -> nn.Sequential:
        """Return actor i as plain torch, from an observation to probabilities or to the action."""
        last = nn.Softmax(-1) if self.actions.discrete else nn.Tanh()
        net = nn.Sequential(*MLP(self.sizes, np.random.default_rng(0)), last)
        nn.utils.vector_to_parameters(self.weights[i], net.parameters())
        for parameter in net.parameters():
            parameter.data = parameter.data.clone()  # so that no two share memory
        return net


def count_weights(sizes: list[int]) -> list[int]:
    return [(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)]


# --------------------------------------------- Scales ---------------------------------------------


class Scales(nn.Module):
    """The running means and spreads of what was seen, over all tasks or for each of `n` tasks.

    They let one set of learning rates serve tasks in any units. Their columns are the state [S], its
    change [S], the reward, the termination and the value. Until the first `update`, they change nothing.
    """

    def __init__(self, n_observations: int, action_spread: float, rng: Generator, n: int) -> None:
        super().__init__()
        self.size = n_observations
        self.mean = buffer(torch.zeros(n, 1, 2 * n_observations + 3))
        self.spread = buffer(self.mean + 1)
        self.action_spread = buffer(action_spread)
        self.moments = Moments()

        # Whatever would grow with the square of S works on a random sketch of at most 16 numbers.
        self.n_changes = min(n_observations, 16)
        sketch = np.eye(n_observations, self.n_changes)
        if n_observations > 16:
            sketch = rng.normal(0, n_observations**-0.5, sketch.shape)
        self.sketch = buffer(sketch)

    @staticmethod
    def columns(steps: Steps) -> Tensor:
        """Return all columns but the value, [N, T, 2 S + 2]."""
        return torch.dstack([steps.states, steps.next_states - steps.states, steps.rewards, steps.terminated])

    def update(self, steps: Steps, gamma: float) -> None:
        n = len(self.mean)  # with n = 1, all tasks count as one
        rows = self.columns(steps).reshape(n, -1, 2 * self.size + 2)
        mean, variance = self.moments.add(rows, steps.valid.reshape(n, -1, 1))
        value, value_spread, _ = self.guess_values(gamma)
        spread = np.where(variance > 0, np.sqrt(variance), np.maximum(1, abs(mean)))
        self.mean = floats(np.dstack([mean, value]))
        self.spread = floats(np.dstack([spread, value_spread]))

    def guess_values(self, gamma: float | Array) -> tuple[Array, ...]:
        """Return the mean and the spread of values, and how much one step can change a return.

        Values are never seen. So this takes a stream of such rewards as were seen, which stops as often as
        episodes terminate. Its return varies with the rewards and with the time of the stop.
        """
        reward = self.moments.mean[..., -2]
        stop = self.moments.mean[..., -1]
        length = 1 / (1 - gamma * (1 - stop))  # the mean of the discounted number of steps
        relative_variance = stop * (1 - stop) / (1 - gamma**2 * (1 - stop))  # of that number, roughly
        noise = np.sqrt(self.moments.variance[..., -2] + reward**2 * relative_variance)
        noise = np.select([noise > 0, reward != 0], [noise, abs(reward)], 1)  # a constant suits any unit
        spread = noise * (length + 1) / 2  # between one step's noise and that of all steps
        return reward * length, spread, noise

    def standard(self, x: Tensor) -> Tensor:
        """Return states, or whole rows of `columns`, in standard units."""
        width = x.shape[-1]
        return (x - self.mean[..., :width]) / self.spread[..., :width]

    def standard_steps(self, steps: Steps) -> tuple[Tensor, ...]:
        """Return the states, their sketched changes, the rewards and the terminations, each [N, T, ...]."""
        states, changes, *rest = self.standard(self.columns(steps)).split([self.size, self.size, 1, 1], -1)
        return states, changes @ self.sketch, *rest

    def value(self, standard: Tensor) -> Tensor:
        """Return a net's output [N, B, C] in the units of the rewards."""
        return torch.addcmul(self.mean[..., -1:], standard, self.spread[..., -1:])

    @property
    def value_spread(self) -> Tensor:
        return self.spread[..., -1]

    @property
    def reward_spread(self) -> Tensor:
        return self.spread[..., -3]

    @property
    def stop(self) -> Tensor:
        """The share of steps that terminate, over all tasks."""
        return self.mean[0, 0, -2]


class Moments:
    """The mean and variance of each column, [n, 1, columns], in which recent rows weigh more."""

    count = mean = square = variance = np.zeros(1)
    low = np.array(np.inf)
    high = -low

    def add(self, rows: Tensor, valid: Tensor) -> tuple:
        """Take in `rows` [n, B, columns], where `valid` [n, B, 1] is true. Return the mean and variance."""
        filled = rows.where(valid, rows[:, :1]).double()  # padding must not set a record
        self.low = np.minimum(self.low, filled.amin(1, keepdim=True).numpy())
        self.high = np.maximum(self.high, filled.amax(1, keepdim=True).numpy())

        count = valid.numpy().sum(1, keepdims=True)
        self.count = self.count + count
        share = 1 - (1 - count / self.count) ** 4  # the weight of a row grows as the cube of its number
        weights = torch.from_numpy(valid.numpy() / count).mT
        self.mean = self.mean + share * ((weights @ filled).numpy() - self.mean)
        self.square = self.square + share * ((weights @ filled.square_()).numpy() - self.square)

        # A constant has no variance. A rare event has enough to put it at most 30 spreads from the rest.
        span = self.high - self.low
        variance = np.maximum(self.square - self.mean**2, (span / 30) ** 2)
        self.variance = np.where(span > 0, variance, 0)
        return self.mean, self.variance
