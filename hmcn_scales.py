"""The running scales that let one set of learning rates serve tasks in any units.

Shapes: N tasks, T steps, B states, S observations, C candidate actions.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hmcn_rollouts import Actions, Array, Steps, floats

REWARD = -3  # two of the columns of Scales
VALUE = -1


class Scales(nn.Module):
    """The running means and spreads of what was seen, over all tasks or for each of `n` tasks.

    Its columns are the state [S], its change [S], the reward, the termination and the value.
    Without the setting `scaled` they stay at 0 and 1, and the nets get raw inputs, as in the paper.
    """

    def __init__(self, n_observations: int, actions: Actions, settings: Any, n: int = 1) -> None:
        super().__init__()
        self.size = n_observations
        self.settings = settings
        columns = 2 * n_observations + 3
        self.mean: Tensor = nn.Buffer(torch.zeros(n, 1, columns))
        self.spread: Tensor = nn.Buffer(torch.ones(n, 1, columns))
        self.action_spread: Tensor = nn.Buffer(floats(actions.spread if settings.scaled else 1))
        self.gamma: Tensor = nn.Buffer(torch.full((n, 1), settings.gamma))
        self.noise: Tensor = nn.Buffer(torch.ones(n, 1))  # how much one step can change a return
        self.stop: Tensor = nn.Buffer(torch.zeros(n, 1))  # the share of steps that terminate
        self.moments = Moments()

        rng = settings.rng("fixed features")
        frequencies = rng.normal(0, 2 / n_observations**0.5, (n_observations, settings.sines))
        phases = rng.uniform(0, 2 * np.pi, settings.sines)
        self.frequencies: Tensor = nn.Buffer(floats(frequencies))
        self.phases: Tensor = nn.Buffer(floats(phases))
        self.n_inputs = n_observations + settings.sines + actions.size

        # Whatever would grow with the square of S works on a random sketch of at most 16 numbers.
        sketch = np.eye(n_observations, min(n_observations, 16))
        if n_observations > 16:
            sketch = rng.normal(0, n_observations**-0.5, sketch.shape)
        self.sketch: Tensor = nn.Buffer(floats(sketch))

    @staticmethod
    def columns(steps: Steps) -> Tensor:
        """Return all columns but the value, [N, T, 2 S + 2], with 0 in the padding."""
        change = steps.next_states - steps.states
        outcomes = torch.stack([steps.rewards, steps.terminated], -1)
        columns = torch.cat([steps.states, change, outcomes], -1)
        return columns.where(steps.valid[..., None], 0)

    def update(self, steps: Steps) -> None:
        n = len(self.mean)
        timed_out = steps.ended & ~steps.terminated & steps.valid
        seen = torch.cat([self.columns(steps), timed_out[..., None]], -1)
        seen = seen.reshape(n, -1, seen.shape[-1])  # with n = 1, all tasks count as one
        self.moments.add(seen, steps.valid.reshape(n, -1, 1))
        time_limits = self.moments.mean[..., -1]  # the share of steps at which time ran out
        mean = self.moments.mean[..., :-1]
        variance = self.moments.variance()[..., :-1]

        # Where episodes mostly run out of time, there is no use in looking far past their end.
        gamma = np.maximum(0.9, 1 - self.settings.myopia * time_limits)
        gamma = np.minimum(gamma, self.settings.gamma)

        reward = mean[..., -2]
        stop = mean[..., -1]
        value, value_spread, noise = guess_values(reward, variance[..., -2], stop, gamma)
        self.gamma = floats(gamma)
        self.stop = floats(stop)
        self.noise = floats(noise)
        if self.settings.scaled:
            spread = np.sqrt(variance)
            spread = np.where(spread > 0, spread, np.maximum(1, abs(mean)))
            self.mean = floats(np.dstack([mean, value]))
            self.spread = floats(np.dstack([spread, value_spread]))

    def standard(self, x: Tensor) -> Tensor:
        """Return states, or whole rows of `columns`, in standard units."""
        width = x.shape[-1]
        return (x - self.mean[..., :width]) / self.spread[..., :width]

    def standard_columns(self, steps: Steps) -> tuple[Tensor, ...]:
        """Return the states, their changes, the rewards and the terminations, in standard units."""
        columns = self.standard(self.columns(steps))
        return columns.split([self.size, self.size, 1, 1], -1)

    @property
    def reward_spread(self) -> Tensor:
        return self.spread[..., REWARD]

    @property
    def value_spread(self) -> Tensor:
        return self.spread[..., VALUE]

    def inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        """Pair standard states [N, B, S] with encoded actions [..., C, A], as [N, B, C, inputs].

        Fixed random sines of the state let a small net tell nearby states apart (Rahimi and Recht 2007).
        """
        sines = nn.functional.linear(states, self.frequencies.T, self.phases).sin()
        shape = (*states.shape[:2], actions.shape[-2], -1)
        parts = [states[:, :, None], sines[:, :, None], actions / self.action_spread]
        return torch.cat([part.expand(shape) for part in parts], -1)

    def value(self, standard: Tensor) -> Tensor:
        """Return a net's output [N, B, C] in the units of the rewards."""
        return torch.addcmul(self.mean[..., VALUE:], standard, self.spread[..., VALUE:])


def guess_values(reward: Array, variance: Array, stop: Array, gamma: Array) -> tuple[Array, Array, Array]:
    """Return the mean and the spread of values, and how much one step can change a return.

    Values are never seen. So this takes a stream of rewards with this mean and variance, which
    stops at each step with chance `stop`. Its return varies with the rewards and with the time of the stop.
    """
    length = 1 / (1 - gamma * (1 - stop))  # the mean of the discounted number of steps
    relative_variance = stop * (1 - stop) / (1 - gamma**2 * (1 - stop))  # of that number, roughly
    noise = np.sqrt(variance + reward**2 * relative_variance)
    if_constant = np.where(reward != 0, abs(reward), 1)  # then any unit will do
    noise = np.where(noise > 0, noise, if_constant)
    spread = noise * (length + 1) / 2  # between one step's noise and that of all steps
    return reward * length, spread, noise


class Moments:
    """The mean and variance of each column, [n, 1, columns], in which recent rows weigh more."""

    def __init__(self) -> None:
        self.count: Any = 0
        self.mean: Any = 0.0
        self.square: Any = 0.0
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, rows: Tensor, valid: Tensor) -> None:
        """Take in `rows` [n, B, columns], where `valid` [n, B, 1] is true."""
        filled = rows.where(valid, rows[:, :1])  # padding must not set a record
        self.low = np.minimum(self.low, filled.amin(1, keepdim=True).numpy())
        self.high = np.maximum(self.high, filled.amax(1, keepdim=True).numpy())

        count = valid.numpy().sum(1, keepdims=True)
        self.count = self.count + count
        share = 1 - (1 - count / self.count) ** 4  # the weight of a row grows as the cube of its number
        weights = torch.from_numpy(valid.numpy() / count).mT
        precise = filled.double()
        mean = (weights @ precise).numpy()
        square = (weights @ precise.square_()).numpy()
        self.mean = self.mean + share * (mean - self.mean)
        self.square = self.square + share * (square - self.square)

    def variance(self) -> Array:
        """A constant has none. A rare event has enough to put it at most 30 spreads from the rest."""
        span = self.high.astype(float) - self.low
        variance = np.maximum(self.square - self.mean**2, (span / 30) ** 2)
        return np.where(span > 0, variance, 0)
