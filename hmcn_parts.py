"""What all four algorithms run on: rollouts, stacked actors, input scaling, optimisers and scoring."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

Array = np.ndarray
Policy = Callable[[Array], Array]  # observations [N, G, S] -> actions [N, G]
Judge = Callable[[Tensor], Tensor]  # standard states [N, G, T, S] -> Q of every action [N, G, T, A]


class Status(NamedTuple):
    done: float
    loss: float | None = None
    mean_return: float | None = None


Progress = Callable[[Status], object]


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def require_bounded(loss: Tensor, whose: str) -> None:
    if not loss.detach().abs() < 1e12:
        raise FloatingPointError(f"the {whose} diverged: lower its learning rate")


def ignore(status: Status) -> None:
    """The Progress that shows nothing."""


# ------------------------------------ Tasks and rollouts ------------------------------------


class Tasks(Protocol):
    """A family, or tasks drawn from it. Row i of each array plays task number `task[i]`.

    `step` returns (state, reward, terminated, truncated); `observe` returns [rows, S].
    Episodes are also cut off after `horizon` steps. See docs/own-tasks.md for an example.
    """

    n_actions: int
    horizon: int

    def sample(self, n: int, seed: Any) -> Tasks: ...
    def __len__(self) -> int: ...
    def reset(self, task: Array, rng: Generator) -> Array: ...
    def step(self, task: Array, state: Array, action: Array, rng: Generator) -> tuple: ...
    def observe(self, state: Array) -> Array: ...


class Steps(NamedTuple):
    """What a learner sees: [N, G, T] unless noted."""

    states: Tensor  # [N, G, T + 1, S]; after an episode's end comes the next one's start
    results: Tensor  # [N, G, T, S], the observation that each step led to, before any reset
    actions: Tensor
    rewards: Tensor
    terminated: Tensor  # by a fall or a goal
    ended: Tensor  # terminated, or out of time
    valid: Tensor  # false in the padding after a last episode


class Episodes:
    """Running episodes: `copies` rows for each of the N task numbers in `task`."""

    def __init__(self, tasks: Tasks, task: Array, copies: int, rng: Generator) -> None:
        self.tasks, self.rng, self.shape, self.task = tasks, rng, (len(task), copies), task.repeat(copies)
        self.state, self.clock = np.array(tasks.reset(self.task, rng)), np.zeros(len(self.task), int)
        shape = np.shape(tasks.observe(self.state))
        require(shape[:-1] == self.task.shape, f"observe gave shape {shape}, not ({len(self.task)}, S)")
        self.n_observations = shape[1]

    def assign(self, slot: int, task: int) -> None:
        self.task.reshape(self.shape)[slot] = task

    def restart(self, rows: Array) -> None:
        self.state[rows], self.clock[rows] = self.tasks.reset(self.task[rows], self.rng), 0

    def step(self, rows: Array, action: Array) -> tuple[Array, Array, Array, Array]:
        before = self.state[rows]
        outcome = self.tasks.step(self.task[rows], before, action, self.rng)
        require(len(outcome) == 4, "step must return (state, reward, terminated, truncated)")
        state, reward, terminated, truncated = outcome  # `truncated` may be a plain False
        got = np.shape(state), np.shape(reward), np.shape(terminated), np.shape(truncated) or rows.shape
        if got != (wanted := (before.shape, *[rows.shape] * 3)):
            raise ValueError(f"step gave (state, reward, terminated, truncated) shapes {got}, not {wanted}")
        # A start of whole numbers must not round the later states.
        self.state = self.state.astype(np.result_type(state, self.state), copy=False)
        self.state[rows] = state
        self.clock[rows] += 1
        ended = np.logical_or(terminated, truncated) | (self.clock[rows] >= self.tasks.horizon)
        return self.tasks.observe(state), reward, terminated, ended


def rollout(episodes: Episodes, policy: Policy, length: int | None = None) -> Steps:
    """Play `length` steps, restarting episodes as they end; by default, play each to its end."""
    limit, rows = length or episodes.tasks.horizon, np.arange(len(episodes.task))  # the rows still playing
    states, results = np.zeros((2, limit + 1, len(rows), episodes.n_observations), np.float32)
    actions, rewards = (np.zeros((limit, len(rows)), kind) for kind in (np.int64, np.float32))
    terminated, ended, valid = np.zeros((3, limit, len(rows)), bool)
    states[0], t = episodes.tasks.observe(episodes.state), 0
    while t < limit and len(rows):
        at = (t, rows) if len(rows) < len(episodes.task) else t  # a plain index is faster
        actions[at] = policy(states[t].reshape(*episodes.shape, -1)).ravel()[rows]
        results[at], rewards[at], terminated[at], ended[at] = episodes.step(rows, actions[at])
        valid[at], states[t + 1], over = True, results[t], ended[at]
        t += 1
        if length is None:
            rows = rows[~over]
        elif over.any():
            episodes.restart(rows[over])
            states[t, over] = episodes.tasks.observe(episodes.state[over])
    for name, x in ("observation", states[: t + 1]), ("observation", results[:t]), ("reward", rewards[:t]):
        require(np.isfinite(x).all(), f"a task's {name} is NaN or infinite")
    record = [states[: t + 1]] + [x[:t] for x in (results, actions, rewards, terminated, ended, valid)]
    return Steps(*(torch.from_numpy(x.swapaxes(0, 1).copy()).unflatten(0, episodes.shape) for x in record))


class NewTasks(NamedTuple):
    """All that stage 2 gets of its N tasks: `trial(policy)` plays one episode of each."""

    n: int
    horizon: int
    trial: Callable[[Policy], Steps]

    @staticmethod
    def of(tasks: Tasks, task: Array, rng: Generator) -> NewTasks:
        return NewTasks(len(task), tasks.horizon, lambda act: rollout(Episodes(tasks, task, 1, rng), act))


class Scales(nn.Module):
    """Running means and spreads of what was seen: over all tasks, or for each of `n` tasks."""

    def __init__(self, n_observations: int, n_actions: int, settings: Any, n: int = 1) -> None:
        super().__init__()
        self.size, self.settings = n_observations, settings
        self.actions = torch.eye(n_actions) * (n_actions if settings.scaled else 1)  # mean 1
        shape = n, 1, 1, 2 * n_observations + 3  # state, its change, reward, terminated, value
        self.mean: Tensor = nn.Buffer(torch.zeros(shape))
        self.spread: Tensor = nn.Buffer(torch.ones(shape))
        self.count, self.sum, self.sum_of_squares = np.zeros((3, n, 1, 1, shape[-1] - 1))  # all but value

    @staticmethod
    def facts(steps: Steps) -> Tensor:  # [N, G, T, 2 S + 2]: all but the value; 0 in the padding
        states, outcomes = steps.states[:, :, :-1], torch.stack([steps.rewards, steps.terminated], -1)
        return torch.cat([states, steps.results - states, outcomes], -1).where(steps.valid[..., None], 0)

    def update(self, steps: Steps) -> None:
        if not self.settings.scaled:
            return
        facts = self.facts(steps).double().view(len(self.mean), 1, -1, self.sum.shape[-1])
        valid = steps.valid.double().view(len(self.mean), 1, 1, -1)
        self.count += valid.sum(-1, keepdim=True).numpy()
        self.sum += (valid @ facts).numpy()
        self.sum_of_squares += (valid @ (facts * facts)).numpy()
        mean, square = self.sum / self.count, self.sum_of_squares / self.count
        variance = np.where(square > mean**2 * (1 + 1e-12), square - mean**2, 0)  # not rounding noise
        # Values are not seen, so they get a rough guess: that of a stream of such rewards which stops
        # with chance `stop` at each step. Its luck lies in the rewards, and in when it stops.
        reward, stop, gamma = mean[..., -2:-1], mean[..., -1:], self.settings.gamma
        length = 1 / (1 - gamma * (1 - stop))  # in discounted steps
        luck = variance[..., -2:-1] + reward**2 * stop * (1 - stop) / (1 - gamma**2 * (1 - stop))
        spread = np.sqrt(np.concatenate([variance, luck * (length / 2) ** 2], -1))
        self.mean = torch.from_numpy(np.concatenate([mean, reward * length], -1)).float()
        self.spread = torch.from_numpy(np.where(spread > 0, spread, 1)).float()

    def standard(self, x: Tensor) -> Tensor:
        """States, or whole rows of `facts`, in standard units."""
        return (x - self.mean[..., : x.shape[-1]]) / self.spread[..., : x.shape[-1]]

    def with_each_action(self, states: Tensor) -> Tensor:
        """[..., S] -> [..., A, S + A]: what a critic reads."""
        shape = *states.shape[:-1], len(self.actions), -1
        return torch.cat([states[..., None, :].expand(shape), self.actions.expand(shape)], -1)

    def value(self, standard: Tensor) -> Tensor:
        return torch.addcmul(self.mean[..., -1:], standard, self.spread[..., -1:])


class Replay:
    """The latest rows that each of N tasks produced, in order and without padding."""

    def __init__(self, n: int, most: int, width: int) -> None:
        self.rows, self.count = torch.zeros(n, min(most, 10_000), width), np.zeros((n, 1), int)

    def add(self, rows: Tensor, valid: Tensor) -> None:  # [N, 1, T, width], [N, 1, T]
        task, t = valid[:, 0].numpy().nonzero()
        self.rows.numpy()[task, (self.count[task, 0] + t) % self.rows.shape[1]] = rows.numpy()[task, 0, t]
        self.count += valid.sum(-1).numpy()

    def sample(self, rng: Generator, n: int, run: int = 1) -> Tensor:
        """[N, n, run, width]: n runs of consecutive rows, which wrap from the newest to the oldest."""
        held = self.count.clip(max=self.rows.shape[1])[..., None]
        index = ((rng.random((len(held), n, 1)) * held).astype(int) + np.arange(run)) % held
        return torch.from_numpy(self.rows.numpy()[np.arange(len(held))[:, None, None], index])


def distinct(states: Tensor) -> Tensor:
    """Only the first of [N, G, ...] if all G are alike, as in a bandit: no need to judge twice."""
    return states[:, :1] if states.equal(states[:, :1].expand_as(states)) else states


# ------------------------------- Stacked actors, and optimisers ---------------------------------


class Stack:
    """N separate ReLU networks that run as one. Row i of `weights` is all of network i."""

    def __init__(self, sizes: Sequence[int], weights: Tensor) -> None:
        self.sizes, self.weights = sizes, weights

    @classmethod
    def fresh(cls, sizes: Sequence[int], n: int, rng: Generator) -> Stack:
        """Initialised as nn.Linear is, but for a last layer near 0: a new actor acts at random."""
        bounds = np.array(sizes[:-1]) ** -0.5
        bounds[-1] /= 100
        bounds = bounds.repeat([(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)])
        weights = (2 * rng.random((n, len(bounds)), np.float32) - 1) * bounds.astype(np.float32)
        return cls(sizes, torch.from_numpy(weights).requires_grad_())

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Views of the weights [N, outputs, inputs] and biases [N, outputs, 1]."""
        shapes = [(outputs, n) for inputs, outputs in pairwise(self.sizes) for n in (inputs, 1)]
        parts = self.weights.split([rows * columns for rows, columns in shapes], 1)
        views = [part.unflatten(1, shape) for part, shape in zip(parts, shapes)]
        return list(zip(views[::2], views[1::2]))

    def __call__(self, x: Tensor, layers: list | None = None) -> Tensor:
        """[N, ..., inputs] -> [N, outputs, ...]: torch is much faster with the short axis first."""
        hidden = x.flatten(1, -2).mT
        for depth, (weight, bias) in enumerate(layers or self.layers()):
            hidden = torch.baddbmm(bias, weight, hidden.relu_() if depth else hidden)
        return hidden.unflatten(2, x.shape[1:-1])

    def log_policy(self, states: Tensor) -> Tensor:
        return self(states).log_softmax(1).movedim(1, -1)  # [N, ..., A]

    def unscaled(self, scales: Scales) -> Stack:
        """A copy that takes raw observations, where this one takes standard ones."""
        copy = Stack(self.sizes, self.weights.detach().clone())
        weight, bias = copy.layers()[0]
        weight /= scales.spread[:, 0, :, : scales.size]
        bias -= weight @ scales.mean[:, 0, :, : scales.size].mT
        return copy

    def policy(self, rng: Generator) -> Policy:
        layers = self.layers()

        def act(states: Array) -> Array:  # Gumbel noise makes the argmax a draw from the softmax
            logits = self(torch.from_numpy(states), layers).numpy()
            return (logits + rng.gumbel(size=logits.shape)).argmax(1)

        return act

    def module(self, i: int) -> nn.Sequential:
        """Actor i as plain torch, from an observation to the probability of each action."""
        with torch.random.fork_rng(devices=[]):
            net = mlp(self.sizes).append(nn.Softmax(-1))
        nn.utils.vector_to_parameters(self.weights[i].detach().clone(), net.parameters())
        return net


class Adam:
    """Adam for each row of `weights` apart. (torch.optim also takes a second to import.)"""

    def __init__(self, weights: Tensor, momentum: float) -> None:
        self.weights, self.momentum = weights, momentum
        self.mean, self.square = torch.zeros(2, *weights.shape)
        self.count = torch.zeros(len(weights), 1)

    def forget(self, rows: Array) -> None:
        self.mean[rows] = self.square[rows] = self.count[rows] = 0

    def direction(self, gradient: Tensor) -> Tensor:
        gradient = gradient + 1e-15  # keeps the moments of dead units out of slow denormal numbers
        self.count += 1
        self.mean.lerp_(gradient, 1 - self.momentum)
        self.square.lerp_(gradient.square_(), 1 - 0.95)
        correction = (1 - 0.95**self.count).sqrt() / (1 - self.momentum**self.count)
        return (self.mean * correction).div_(self.square.sqrt().add_(1e-8))

    def descend(self, loss: Tensor, rate: float) -> None:
        self.weights.data.sub_(self.direction(*torch.autograd.grad(loss, self.weights)), alpha=rate)


class SharedAdam(Adam):
    """Adam for all the parameters of a module, which may orthogonalise the step of each matrix."""

    def __init__(self, net: nn.Module, settings: Any) -> None:
        self.parameters, self.orthogonal = list(net.parameters()), settings.orthogonal
        row = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(row, self.parameters)  # they become views of it, and move with it
        super().__init__(row[None], settings.momentum)

    def descend(self, loss: Tensor, rate: float) -> None:
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.parameters)])
        step = self.direction(gradient[None])[0]
        for part, parameter in zip(step.split([p.numel() for p in self.parameters]), self.parameters):
            if self.orthogonal and parameter.ndim == 2:
                part.view_as(parameter).copy_(orthogonalise(part.view_as(parameter)))
        self.weights -= rate * step


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near one size, by Muon's iteration (Jordan et al. 2024)."""
    if len(matrix) > len(matrix.T):
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x * 0.2 * len(x.T) ** 0.5  # about as long as a step of Adam


def count_observations(tasks: Tasks) -> int:
    return Episodes(tasks, np.zeros(2, int), 1, np.random.default_rng(0)).n_observations


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


# ------------------------------------------- Scoring -------------------------------------------


@dataclass
class Run:
    """How well new tasks were learned."""

    trials: list[int]  # 0 to 5, every multiple of 5, and the budget
    task_scores: Array  # [len(trials), tasks]
    terminated: Array  # [len(trials)], the share of scored episodes that ended by a fall or a goal
    actors: Stack  # after the last trial; `actors.module(i)` takes one out
    embeddings: Tensor  # [tasks, embedding], after the last trial
    trial_returns: Array  # [trials, tasks], what each trial earned

    @property
    def scores(self) -> Array:
        """The learning curve: the mean score over the tasks after each count of `trials`."""
        return self.task_scores.mean(1)


def score(actors: Stack, tasks: Any, task: Array, repeats: int, rng: Generator) -> Array:
    """[2, N]: each actor's mean return, and how often it terminated. These episodes teach nothing."""
    if hasattr(tasks, "expected_rewards"):  # a bandit's score is exact
        states = np.array(tasks.observe(tasks.reset(task, rng)), np.float32)
        policy = actors.log_policy(torch.from_numpy(states[:, None])).exp().numpy()[:, 0]
        return np.stack([(policy * tasks.expected_rewards(task)).sum(1), np.ones(len(task))])
    steps = rollout(Episodes(tasks, task, repeats, rng), actors.policy(rng))
    return torch.stack([steps.rewards.double(), steps.terminated]).sum(-1).mean(-1).numpy()


def play(actors: Stack, tasks: Any, rng: Generator) -> Any:
    """Play one episode of each task."""
    steps = rollout(Episodes(tasks, np.arange(len(tasks)), 1, rng), actors.policy(rng))
    return SimpleNamespace(
        **steps._replace(states=steps.states[:, :, :-1])._asdict(), next_states=steps.results
    )


def chunks(n: int) -> list[Array]:
    """Task numbers, a few hundred at a time: memory stays flat and the work stays in the cache."""
    return np.array_split(np.arange(n), math.ceil(n / 256))


def use_one_core() -> None:
    """Set this process up for small nets, which more threads and fresh memory pages only slow."""
    torch.set_num_threads(1)
    np.empty(31 << 20, np.uint8)  # after freeing this, glibc keeps smaller blocks instead of remapping
