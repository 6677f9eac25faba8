"""Hierarchical Meta-Critic Networks (Xu, Cao and Chen, IEEE Access 7, 2019), on the CPU.

A critic is trained over a family of tasks (`meta_train`), frozen, and then teaches a fresh
actor each new task in a few trials (`adapt`). Equation and table numbers are the paper's.

Start at "The three shared nets": the method runs from there to the end of "The two stages". Before it
come its tools; after it, scoring, files and the command.

Shapes: N tasks, G episodes of a task side by side, T steps, S observations, A actions.
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import argparse
import importlib
import io
import json
import math
import os
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import count, cycle, pairwise
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

Array = np.ndarray
Policy = Callable[[Array], Array]  # observations [N, G, S] -> actions [N, G]
Judge = Callable[[Tensor], Tensor]  # standard states [N, G, T, S] -> Q of every action [N, G, T, A]
Progress = Callable[[float], object]  # hears the share of the work that is done

# ---------------------------------------- Settings ----------------------------------------


def setting(default: Any, meaning: str, low: float = 0, high: float = 1, **paper: Any) -> Any:
    """A field of Settings with its limits and, where it differs, its `paper=` value."""
    return field(default=default, metadata={"help": meaning, "limits": (low, high), **paper})


@dataclass(frozen=True)
class Settings:
    """Each setting is a keyword of `meta_train` and a flag. docs/method.md gives the reasons."""

    tables: ClassVar[tuple[str, ...]] = ("settings",)  # where a family keeps its overrides

    seed: int = setting(0, "seed of all randomness", 0, 2**31)
    # The four nets
    actor_width: int = setting(80, "units in each hidden layer of the actor (not MAML's)", 1, 1024)
    actor_depth: int = setting(1, "hidden layers of the actor (not MAML's)", 1, 8)
    basic_width: int = setting(32, "hidden units of the basic critic", 1, 1024, paper=20)
    basic_outputs: int = setting(16, "outputs of the basic critic", 1, 1024, paper=1)
    lstm_width: int = setting(30, "units of the task-specified LSTM", 1, 1024)
    embedding: int = setting(16, "width of the task embedding k", 1, 1024, paper=3)
    meta_width: int = setting(48, "units in each hidden layer of the meta-critic", 1, 1024, paper=80)
    meta_depth: int = setting(2, "hidden layers of the meta-critic", 1, 8)
    scaled: bool = setting(True, "standardise observations, rewards and values", paper=False)
    effects: bool = setting(True, "give the LSTM products of its inputs too", paper=False)
    slow_units: float = setting(0.5, "share of LSTM units that start slow to forget", paper=0.0)
    # Stage 1
    updates: int = setting(1200, "updates of the shared nets", 1, 10**7, paper=20_000)
    max_steps: int = setting(10**7, "cap on the environment steps of meta-training", 1, 10**12)
    train_tasks: int = setting(0, "fixed pool of training tasks; 0: all are new", 0, 10**6, paper=500)
    actors: int = setting(16, "L, the tasks and actors trained at once", 1, 4096)
    life: int = setting(13, "m, an actor's updates; never less than an episode's", 1, 10**6)
    segment: int = setting(16, "steps that each episode advances per update", 1, 1024)
    copies: int = setting(4, "episodes an actor plays side by side", 1, 256, paper=1)
    stagger: bool = setting(True, "replace the actors in turn, not all at once", paper=False)
    inherit: float = setting(0.75, "chance that a fresh actor takes over the task and context", paper=0.0)
    critic_rate: float = setting(8e-3, "learning rate of the shared nets", 0, 1e3, paper=1e-4)
    actor_rate: float = setting(1e-2, "learning rate of actors in stage 1", 0, 1e3, paper=1e-4)
    decay: bool = setting(True, "warm the shared nets' rate up, then lower it to 0", paper=False)
    momentum: float = setting(0.5, "Adam's beta 1", 0, 0.999, paper=0.9)
    orthogonal: bool = setting(True, "orthogonalise the shared nets' updates", paper=False)
    gamma: float = setting(0.99, "discount factor", 0, 0.9999, paper=0.99)  # a family may ask for another
    trace: float = setting(1.0, "lambda of the targets; 0: one step", paper=0.0)
    gap: float = setting(0.9, "share of the advantage added to targets", 0, 0.99, paper=0.0)
    epsilon: float = setting(0.1, "exploration rate at the end of an actor's life, from 1")
    sticky: float = setting(0.8, "chance that an exploring action is the last one", paper=0.0)
    imitate: bool = setting(True, "train actors by cross-entropy, not by Eq. 7", paper=False)
    # Stage 2 and scoring
    trials: int = setting(10, "pulls or episodes allowed on a new task", 1, 10**4)
    test_tasks: int = setting(100, "new tasks to test on", 1, 10**6)
    adapt_steps: int = setting(32, "updates of the actor after each trial", 1, 10**4)
    adapt_rate: float = setting(2e-2, "learning rate of actors in stage 2", 0, 1e3, paper=1e-3)
    guided: bool = setting(True, "the critic, not the actor, plays the trials", paper=False)
    runner_up: float = setting(0.25, "how often it then tries its second-best action")
    score_episodes: int = setting(5, "episodes behind each score of each task", 1, 100)

    def __post_init__(self) -> None:
        for spec in fields(self):
            kind: type = type(spec.default)
            value, (low, high) = getattr(self, spec.name), spec.metadata["limits"]
            if not (isinstance(value, Real if kind is float else Integral) and low <= value <= high):
                number = f"a {'whole ' if kind is int else ''}number from {low} to {high}"
                raise ValueError(f"{spec.name} must be {'a bool' if kind is bool else number}, not {value!r}")
            object.__setattr__(self, spec.name, kind(value))  # checkpoints hold no numpy scalars

    @classmethod
    def of(cls, family: Any, preset: str = "default", **overrides: Any) -> Any:
        """The defaults, overridden in turn by the family, the preset and the caller."""
        require(preset in ("default", "paper"), f"preset must be default or paper, not {preset!r}")
        values = {name: x for table in cls.tables for name, x in getattr(family, table, {}).items()}
        if preset == "paper":
            values |= {f.name: f.metadata["paper"] for f in fields(cls) if "paper" in f.metadata}
            values |= getattr(family, "paper_settings", {})
        return cls(**values | overrides)

    def rng(self, purpose: str) -> Generator:
        """Each purpose has its own random stream, so that more scoring, say, changes no trial."""
        purposes = "stage 1", "stage 2", "scoring", "random policy", "first weights"
        return np.random.default_rng([self.seed, 1 + purposes.index(purpose)])


STAGE_2 = "seed", "trials", "test_tasks", "adapt_steps", "adapt_rate", "guided", "runner_up", "score_episodes"


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def require_bounded(loss: Tensor, whose: str) -> None:
    if not loss.detach().abs() < 1e12:
        raise FloatingPointError(f"the {whose} diverged: lower its learning rate")


def ignore(done: float) -> None:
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

    def __init__(self, n_observations: int, n_actions: int, settings: Settings, n: int = 1) -> None:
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

    def __init__(self, net: nn.Module, settings: Settings) -> None:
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


# ---------------------------------- What all algorithms share ----------------------------------


class Learner(nn.Module):
    """What an algorithm brings to a new task: all that `adapt`, `save` and `load` rely on."""

    name: ClassVar[str]
    Settings: ClassVar = Settings

    def __init__(self, n_observations: int, n_actions: int, settings: Any) -> None:
        super().__init__()
        self.n_observations, self.n_actions, self.settings = n_observations, n_actions, settings
        self.actor_sizes = [n_observations, *[settings.actor_width] * settings.actor_depth, n_actions]
        self.scales = Scales(n_observations, n_actions, settings)
        self.train_steps, self.train_seconds = 0, 0.0

    @classmethod
    def untrained(cls, family: Tasks, preset: str = "default", **overrides: Any) -> Any:
        """Check the family and the settings, and build the nets from the seed."""
        settings = cls.Settings.of(family, preset, **overrides)
        require(family.n_actions >= 2, f"a family needs 2 actions or more, not {family.n_actions}")
        require(1 <= family.horizon <= 10**4, f"horizon must be from 1 to 10000, not {family.horizon}")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            learner = cls(count_observations(family.sample(1, 0)), family.n_actions, settings)
        learner.check_training(family)
        learner.check_test(family, settings)
        return learner

    def check_training(self, family: Tasks) -> None:
        """Refuse a stage 1 that would pass a limit."""

    def check_test(self, family: Tasks, settings: Any) -> None:
        shape = count_observations(family.sample(1, 0)), family.n_actions
        own = self.n_observations, self.n_actions
        require(shape == own, f"trained for (observations, actions) = {own}, but the tasks have {shape}")
        kept = settings.test_tasks * (settings.trials + sum(i * o for i, o in pairwise(self.actor_sizes)))
        require(kept <= 10**9, f"test_tasks x (trials + actor weights) is {kept:,}; the limit is 10^9")

    def lessons(self, new: NewTasks, settings: Any, rng: Generator) -> Iterator[Lesson]:
        """The actors before any trial, then after each."""
        raise NotImplementedError


class Lesson(NamedTuple):
    actors: Stack  # on raw observations
    embeddings: Tensor = torch.empty(0)  # [N, embedding], if the algorithm has them


def count_observations(tasks: Tasks) -> int:
    return Episodes(tasks, np.zeros(2, int), 1, np.random.default_rng(0)).n_observations


# ------------------------------------ The three shared nets ------------------------------------


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


class HMCN(Learner):
    """Figure 3: Q(s, a, k) = meta-critic(basic critic(s, a), k), k = task-specified network(past)."""

    name = "hmcn"

    def __init__(self, n_observations: int, n_actions: int, settings: Settings) -> None:
        super().__init__(n_observations, n_actions, settings)
        self.basic_critic, judged = self.make_basic_critic(n_observations + n_actions)
        outcome = n_actions * (n_observations + 1) + 2 * n_observations if settings.effects else 1
        self.lstm = nn.LSTM(n_observations + n_actions + outcome + 1, settings.lstm_width, batch_first=True)
        self.embed = nn.Linear(settings.lstm_width, settings.embedding)
        hidden = [settings.meta_width] * settings.meta_depth
        self.meta_critic = mlp([judged + settings.embedding, *hidden, 1])
        # Slow units start out remembering up to 200 steps (Tallec and Ollivier 2018).
        slowness = torch.linspace(math.log(200), 0, round(settings.slow_units * settings.lstm_width))
        biases = self.lstm.get_parameter("bias_hh_l0").data.view(4, -1)  # a row for each gate
        biases[0, : len(slowness)] -= slowness  # input
        biases[1, : len(slowness)] += slowness  # forget

    def make_basic_critic(self, inputs: int) -> tuple[nn.Module, int]:
        outputs = self.settings.basic_outputs
        return mlp([inputs, self.settings.basic_width, outputs]), outputs

    def context(self, steps: Steps) -> Tensor:
        """Eq. 6: [N, T, features] of (state, action, reward), from the first of the G episodes."""
        steps = Steps(*(x[:, :1] for x in steps))
        size, action = self.n_observations, self.scales.actions[steps.actions * steps.valid]
        state, change, reward, end = self.scales.standard(Scales.facts(steps)).split([size, size, 1, 1], -1)
        outcome = [reward]
        if self.settings.effects:  # products tell a task apart, and an LSTM is slow to find them
            outcome = [(action[..., None] * torch.cat([change, reward], -1)[..., None, :]).flatten(-2)]
            outcome += [reward * state, end * state]
        return torch.cat([state, action, *outcome, end], -1)[:, 0]

    def read(self, steps: Steps, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Read on from `memory` [2, 1, N, lstm_width]. Returns k and the memory after the last step.

        `memory[0, 0]` is the LSTM's output h, and `memory[1, 0]` its cell.
        k is [N, 1, T + 1, embedding], and k at t has seen only the steps before t.
        """
        context, lengths = self.context(steps), steps.valid[:, 0].sum(1)
        if steps.valid.all():
            hidden, after = self.lstm(context, tuple(memory))
        else:  # packing hides the padding, but is slower
            packed = nn.utils.rnn.pack_padded_sequence(context, lengths, True, enforce_sorted=False)
            hidden, after = self.lstm(packed, tuple(memory))
            hidden, _ = nn.utils.rnn.pad_packed_sequence(hidden, batch_first=True)
        k = self.embed(torch.cat([memory[0, 0, :, None], hidden], 1))
        return k[:, None], torch.stack(after).detach()

    def forward(self, states: Tensor, k: Tensor) -> Tensor:
        """Q of every action [N, G, T, A], from standard states [N, G, T, S] and their k."""
        pairs = self.scales.with_each_action(states)  # [N, G, T, A, S + A]
        k = k[..., None, :].expand(*pairs.shape[:-1], -1)
        judged = self.basic_critic(pairs.flatten(0, -2))
        q = self.meta_critic(torch.cat([judged, k.flatten(0, -2)], 1))
        return self.scales.value(q.view(pairs.shape[:-1]))

    def lessons(self, new: NewTasks, settings: Any, rng: Generator) -> Iterator[Lesson]:
        return train_new_actors(self, new, settings, rng)

    def check_training(self, family: Tasks) -> None:
        s = self.settings
        batch = s.actors * s.copies * s.segment
        critic = s.meta_width * s.meta_depth + s.basic_width + s.basic_outputs + s.embedding
        units = batch * (critic * self.n_actions + sum(self.actor_sizes) + s.lstm_width)
        require(units <= 10**9, f"steps per update x hidden units is {units:,}; the limit is 10^9")
        steps = batch * s.updates
        require(steps <= s.max_steps, f"stage 1 would take {steps:,} steps: raise max_steps to allow it")


# ---------------------------------------- The two losses ----------------------------------------


def actor_loss(log_policy: Tensor, q: Tensor, settings: Settings) -> Tensor:
    """Eq. 7: raise the sum over actions of pi(a|s) Q(s, a, k), with Q held constant.

    Its gradient dies once pi is sure of a wrong action. `imitate` aims at the same best action by
    cross-entropy, weighted by how much the choice matters. Summed over tasks, to keep actors apart.
    """
    q = q.detach()
    if not settings.imitate:
        return -(log_policy.exp() * q).sum(-1).mean((1, 2)).sum()
    best = q.amax(-1, keepdim=True)
    stakes = (best - q).sum(-1, keepdim=True)
    stakes = stakes / (stakes.sum((1, 2), keepdim=True) + 1e-30)
    return -(stakes * ((q == best) + 1e-3 / q.shape[-1]) * log_policy).sum()  # smoothed by 0.1%


def td_errors(q: Tensor, value: Tensor, next_value: Tensor, steps: Steps, settings: Settings) -> Tensor:
    """Eq. 8: r + gamma Q(s', a', k') - Q(s, a, k), for each step [N, G, T].

    `q` is Q of every action. `value` and `next_value` are its mean under the actor before and after
    the step. Only Q(s, a, k) carries a gradient. With `gap` and `trace` at 0, this is the paper's.
    """
    taken = q.take_along_dim(steps.actions[..., None], -1)[..., 0]
    with torch.no_grad():
        future = settings.gamma * next_value + settings.gap * (taken - value)
        errors = steps.rewards + future.where(~steps.terminated, 0) - taken
        target = taken + discounted(errors, settings.gamma * settings.trace, steps.ended)
    return target - taken  # the discounted errors again, now with the gradient of `taken`


def discounted(x: Tensor, factor: float, ended: Tensor) -> Tensor:
    """x[t] + factor x[t + 1] + factor^2 x[t + 2] + ..., to the end of each episode."""
    total, carry = x.numpy().astype(np.float32), np.where(ended.numpy(), 0, np.float32(factor))
    for t in reversed(range(total.shape[-1] - 1)):
        total[..., t] += carry[..., t] * total[..., t + 1]
    return torch.from_numpy(total)


def critic_loss(
    critic: HMCN, actors: Stack, steps: Steps, k: Tensor, q: Tensor, log_policy: Tensor
) -> Tensor:
    """Eq. 8, squared and averaged. `k`, `q` and `log_policy` belong to the T + 1 states."""
    with torch.no_grad():
        value = (log_policy.exp() * q).sum(-1)
        next_value = value[..., 1:]
        if (steps.ended & ~steps.terminated).any():  # at a time limit, judge the state before the reset
            results = critic.scales.standard(steps.results)
            next_value = (actors.log_policy(results).exp() * critic(results, k[:, :, 1:])).sum(-1)
    errors = td_errors(q[:, :, :-1], value[..., :-1], next_value, steps, critic.settings)
    return (errors / critic.scales.spread[..., -1]).square().mean()  # in units of the values' spread


# ---------------------------------------- The two stages ----------------------------------------


def exploring(
    policy: Policy, n_actions: int, age: Any, whim: Array, settings: Settings, rng: Generator
) -> Policy:
    """Play `whim` in place of `policy`, with a chance that falls from 1 to `epsilon` as `age` nears 1.

    `whim` [N, G] holds random actions. They are redrawn in place, so a sticky one outlasts a segment.
    """
    epsilon = settings.epsilon**age

    def act(states: Array) -> Array:
        keep, explore, draw = rng.random((3, *whim.shape))
        np.copyto(whim, (draw * n_actions).astype(int), where=keep >= settings.sticky)
        return np.where(explore < epsilon, whim, policy(states))

    return act


@torch.enable_grad()
def meta_train(family: Tasks, kind: type[HMCN] = HMCN, progress: Progress = ignore, **overrides: Any) -> HMCN:
    """Stage 1 (Table 1): train the three shared nets. `overrides` are a `preset` and Settings."""
    began, critic = time.perf_counter(), kind.untrained(family, **overrides)
    settings, scales, n = critic.settings, critic.scales, critic.settings.actors
    rng, critic_adam = settings.rng("stage 1"), SharedAdam(critic, settings)

    # Each of the n slots holds an actor, its age, its task's episodes and the LSTM's memory of them.
    life = max(settings.life, math.ceil(family.horizon / settings.segment))
    enough = n * (settings.updates // life + 2)  # for every actor to have a task of its own
    pool = family.sample(settings.train_tasks or enough, rng)
    next_task = cycle(range(len(pool)))
    episodes = Episodes(pool, np.fromiter(next_task, int, n), settings.copies, rng)
    actors = Stack.fresh(critic.actor_sizes, n, rng)
    actor_adam, memory = Adam(actors.weights, settings.momentum), torch.zeros(2, 1, n, settings.lstm_width)
    age = np.arange(n) * life // n if settings.stagger else np.zeros(n, int)
    whim = rng.integers(family.n_actions, size=episodes.shape)

    for update in range(settings.updates):
        # Table 1, line 9: each actor plays its task, and the critic judges what happened.
        policy = actors.unscaled(scales).policy(rng)
        policy = exploring(policy, family.n_actions, age[:, None] / life, whim, settings, rng)
        steps = rollout(episodes, policy, settings.segment)
        scales.update(steps)
        critic.train_steps += steps.valid.numel()
        k, memory = critic.read(steps, memory)
        states = scales.standard(distinct(steps.states))
        q, log_policy = critic(states, k), actors.log_policy(states)
        loss = critic_loss(critic, actors, steps, k, q, log_policy)
        require_bounded(loss, "critic")

        # Lines 10 to 14: train the actors, then the three shared nets, end to end.
        actor_adam.descend(actor_loss(log_policy, q, settings), settings.actor_rate)
        schedule = min(1, (update + 1) / 10, 1.5 * (1 - update / settings.updates)) if settings.decay else 1
        critic_adam.descend(loss, settings.critic_rate * schedule)

        # Lines 4 and 5: an actor whose life is over makes way for a new task and a fresh actor.
        age = (age + 1) % life
        if len(old := np.flatnonzero(age == 0)):
            actors.weights.data[old] = Stack.fresh(actors.sizes, len(old), rng).weights.data
            actor_adam.forget(old)
            for slot in old[rng.random(len(old)) >= settings.inherit]:
                episodes.assign(slot, next(next_task))
                memory[:, :, slot] = 0
            episodes.restart((age == 0).repeat(settings.copies))
        progress((update + 1) / settings.updates)

    critic.train_seconds = time.perf_counter() - began
    return critic.requires_grad_(False)


def trial_policy(
    judge: Judge, actors: Stack, scales: Scales, trial: int, settings: Settings, rng: Generator
) -> Policy:
    """What to try on a new task."""
    if not settings.guided:
        whim = rng.integers(actors.sizes[-1], size=(len(actors.weights), 1))
        policy = actors.unscaled(scales).policy(rng)
        return exploring(policy, actors.sizes[-1], min(1, trial / 10), whim, settings, rng)

    def act(states: Array) -> Array:  # only the runner-up can show that the favourite is not best
        ranking = judge(scales.standard(torch.from_numpy(states[:, :, None]))).detach().numpy().argsort()
        doubt = rng.random(states.shape[:2]) < settings.runner_up
        return np.where(doubt, ranking[:, :, 0, -2], ranking[:, :, 0, -1])

    return act


def teach(actors: Stack, adam: Adam, judge: Judge, draw: Callable[[], Tensor], settings: Settings) -> None:
    """Table 2, line 4: train the actors on standard states from `draw`, as `judge` values them."""
    for step in range(settings.adapt_steps):
        if step % 4 == 0:  # judging costs more than learning, so each batch serves four times
            states = distinct(draw())
            q = judge(states).detach()
        loss = actor_loss(actors.log_policy(states), q, settings)
        adam.descend(loss, settings.adapt_rate)
    require_bounded(loss / len(q), "actor")


def train_new_actors(critic: HMCN, new: NewTasks, settings: Settings, rng: Generator) -> Iterator[Lesson]:
    """Stage 2 (Table 2): the frozen critic teaches one fresh actor for each new task."""
    actors, scales = Stack.fresh(critic.actor_sizes, new.n, rng), critic.scales
    adam, memory = Adam(actors.weights, settings.momentum), torch.zeros(2, 1, new.n, settings.lstm_width)
    seen, k = Replay(new.n, settings.trials * new.horizon, critic.n_observations), critic.embed(memory[0, 0])

    def judge(states: Tensor) -> Tensor:  # with the latest k: all that is known of the task so far
        return critic(states, k[:, None, None])

    for trial in count():
        yield Lesson(actors.unscaled(scales), k)
        steps = new.trial(trial_policy(judge, actors, scales, trial, settings, rng))
        seen.add(steps.states[:, :, :-1], steps.valid)
        _, memory = critic.read(steps, memory)
        k = critic.embed(memory[0, 0])
        teach(actors, adam, judge, lambda: scales.standard(seen.sample(rng, 64)), settings)


# ------------------------------------------- Scoring -------------------------------------------


@dataclass
class Run:
    """How well new tasks were learned."""

    trials: list[int]  # 0 to 5, every multiple of 5, and the budget
    task_scores: Array  # [len(trials), tasks]
    terminated: Array  # [len(trials)], the share of scored episodes that ended by a fall or a goal
    actors: Stack  # after the last trial; `actors.module(i)` takes one out
    embeddings: Tensor  # [tasks, embedding], after the last trial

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


def chunks(n: int) -> list[Array]:
    """Task numbers, a few hundred at a time: memory stays flat and the work stays in the cache."""
    return np.array_split(np.arange(n), math.ceil(n / 256))


@torch.enable_grad()
def adapt(learner: Learner, tasks: Tasks, progress: Progress = ignore, **overrides: Any) -> Run:
    """Learn each of `tasks` and score the actors. `overrides` are stage 2 Settings, like `trials`."""
    require(len(tasks), "there are no tasks: pass `family.sample(n, seed)`, not the family")
    settings = for_stage_2(learner, overrides | {"test_tasks": len(tasks)})
    learner.check_test(tasks, settings)
    rng, score_rng = settings.rng("stage 2"), settings.rng("scoring")
    trials = [t for t in range(settings.trials + 1) if t < 5 or t % 5 == 0 or t == settings.trials]
    scores, last = np.empty((2, len(trials), len(tasks))), []
    for task in chunks(len(tasks)):
        lessons = learner.lessons(NewTasks.of(tasks, task, rng), settings, rng)
        for trial, lesson in zip(range(settings.trials + 1), lessons):
            if trial in trials:
                scored = score(lesson.actors, tasks, task, settings.score_episodes, score_rng)
                scores[:, trials.index(trial), task] = scored
            progress((task[0] + len(task) * trial / settings.trials) / len(tasks))
        last.append(lesson)
    actors = Stack(lesson.actors.sizes, torch.cat([each.actors.weights for each in last]))
    embeddings = torch.cat([each.embeddings for each in last])
    return Run(trials, scores[0], scores[1].mean(1), actors, embeddings)


def for_stage_2(learner: Learner, overrides: dict[str, Any]) -> Any:
    """The learner's settings with `overrides`, which may change only those of STAGE_2."""
    settings = replace(learner.settings, **overrides)
    for name in overrides:
        was = getattr(learner.settings, name)
        rule = f"{name} was {was} and cannot be set after meta-training; {', '.join(STAGE_2)} can"
        require(name in STAGE_2 or getattr(settings, name) == was, rule)
    return settings


def random_scores(tasks: Tasks, settings: Settings) -> Array:
    """[2, tasks]: `score` for the uniformly random policy, which is an actor whose weights are all 0."""
    size, rng, scores = count_observations(tasks), settings.rng("random policy"), []
    for task in chunks(len(tasks)):
        actors = Stack([size, tasks.n_actions], torch.zeros(len(task), (size + 1) * tasks.n_actions))
        scores.append(score(actors, tasks, task, settings.score_episodes, rng))
    return np.hstack(scores)


# ------------------------------------ Checkpoints and results ------------------------------------

FORMAT = 1  # of checkpoints and of result files


def write(path: str | Path, data: bytes) -> None:
    """Replace the file at once or not at all, so that a crash never leaves half of one."""
    path = Path(path).expanduser().resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Path(folder, "new").write_bytes(data)
        Path(folder, "new").replace(path)


def save(learner: Learner, path: str | Path) -> None:
    facts = {key: getattr(learner, key) for key in ("name", "train_steps", "train_seconds")}
    shape = int(learner.n_observations), int(learner.n_actions)
    content = dict(shape=shape, settings=asdict(learner.settings), weights=learner.state_dict())
    torch.save({"hmcn_format": FORMAT} | facts | content, buffer := io.BytesIO())
    write(path, buffer.getvalue())


def load(path: str | Path, kinds: Sequence[type[Learner]] = (HMCN,)) -> Learner:
    """Read what `save` wrote. No code in the file is run."""
    data, by_name = io.BytesIO(Path(path).expanduser().read_bytes()), {kind.name: kind for kind in kinds}
    try:
        require(zipfile.ZipFile(data).testzip() is None, "wrong checksum")  # torch.load does not look
        data.seek(0)
        saved = torch.load(data, weights_only=True)
        version = int(dict(saved)["hmcn_format"])
    except Exception as error:  # torch raises many kinds
        raise ValueError(f"{path} is cut off, damaged or not an hmcn checkpoint") from error
    require(version <= FORMAT, f"{path} has format {version}, from a newer hmcn: upgrade to read it")
    require(saved["name"] in by_name, f"{path} holds {saved['name']}: read it with baselines.load")
    kind, (n_observations, n_actions) = by_name[saved["name"]], saved["shape"]
    with torch.random.fork_rng(devices=[]):
        learner = kind(n_observations, n_actions, kind.Settings(**saved["settings"]))
    learner.load_state_dict(saved["weights"])
    learner.train_steps, learner.train_seconds = saved["train_steps"], saved["train_seconds"]
    return learner.requires_grad_(False)


def new_tasks(family: Tasks, settings: Settings) -> Any:
    """The test tasks of a seed: the same for every algorithm, and apart from those of stage 1."""
    return family.sample(settings.test_tasks, seed=settings.seed + 1)


def record(learner: Learner, run: Run) -> dict[str, Any]:
    """One seed's entry in each list of a result file."""
    curves = dict(seeds=learner.settings.seed, scores=run.scores.tolist(), terminated=run.terminated.tolist())
    return curves | dict(train_steps=learner.train_steps, train_seconds=learner.train_seconds)


def result(task: str, config: dict, trials: list[int], random: float, records: dict[str, list]) -> dict:
    """A result file (docs/usage.md), from the `record`s of each algorithm."""
    lists = {name: {key: [r[key] for r in rows] for key in rows[0]} for name, rows in records.items()}
    return dict(format=FORMAT, task=task, config=config, trials=trials, random=random, results=lists)


# ------------------------------------------ The command ------------------------------------------


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_task_flags(parser: argparse.ArgumentParser, envs: Any) -> None:
    parser.add_argument("--task", required=True, choices=envs.TASKS, help="the family of tasks")
    parser.add_argument("--arms", type=int, help="arms of the bandit (default: 4)")
    parser.add_argument("--test-height", type=float, help="height of mountain car's test goal (default: 0.5)")


def add_setting_flags(parser: argparse.ArgumentParser, envs: Any, kind: type[Settings]) -> None:
    add = parser.add_argument
    add("--preset", choices=["default", "paper"], help="paper: its letter (default: default)")
    by_task = {task: kind.of(envs.named(task)[0]) for task in envs.TASKS}
    for spec in fields(kind):
        defaults = {"default": spec.default} | {task: getattr(s, spec.name) for task, s in by_task.items()}
        defaults["paper"] = spec.metadata.get("paper", spec.default)
        shown = "; ".join(f"{k}: {v}" for k, v in defaults.items() if k == "default" or v != spec.default)
        how: dict[str, Any] = dict(type=type(spec.default), metavar="N")
        if isinstance(spec.default, bool):
            how = dict(action=argparse.BooleanOptionalAction)
        add("--" + spec.name.replace("_", "-"), help=f"{spec.metadata['help']} ({shown})", **how)


def chosen(flags: argparse.Namespace, kind: type[Settings]) -> dict[str, Any]:
    """The preset and the settings that the user typed."""
    names = "preset", *(spec.name for spec in fields(kind))
    return {name: getattr(flags, name) for name in names if getattr(flags, name) is not None}


def check_outputs(*outputs: str | None, source: str | None = None) -> None:
    paths = [Path(name).expanduser().resolve() for name in outputs if name is not None]
    sources = [Path(source).expanduser().resolve()] if source else []
    for path in paths:
        require((paths + sources).count(path) == 1, f"{path} is named twice: it would be overwritten")
        require(path.is_file() or not path.exists(), f"cannot write {path}: it is not a regular file")
        require(path.parent.is_dir(), f"cannot write {path}: its folder does not exist")
        require(os.access(path, os.W_OK) or not path.exists(), f"cannot write {path}: it is read-only")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from error


def progress_line(label: str) -> Progress:
    """A live line with the time left, on a terminal only."""
    began = shown = time.monotonic()

    def show(done: float) -> None:
        nonlocal shown
        if sys.stderr.isatty() and done > 0 and (time.monotonic() > shown + 0.1 or done == 1):
            shown = time.monotonic()
            line = f"{label} {done:.0%}, {(shown - began) * (1 / done - 1):.0f} s left"
            print(f"\r{line if done < 1 else '':50}\r", end="", file=sys.stderr, flush=True)

    return show


def mean_and_interval(scores: Array, digits: int) -> str:
    text = f"{scores.mean():.{digits}f}"
    if len(scores) > 1:  # Student's 97.5% quantile, as a series in 1 / df
        t = np.polyval([1.4, 1.59, 2.556, 2.823, 2.372, 1.96], 1 / (len(scores) - 1))
        text += f" +- {t * scores.std(ddof=1) / len(scores) ** 0.5:.{digits}f}"
    return text


def print_scores(name: str, tasks: Any, run: Run, random: Array) -> None:
    bandit = name == "bandit"
    rows = [*zip(run.trials, run.task_scores, run.terminated), ("random", random[0], random[1].mean())]
    rows += [("best arm", tasks.params.max(1), 1)] if bandit else []
    print(f"{'pulls' if bandit else 'episodes':>8}  score on {len(tasks):,} new tasks, with 95% interval")
    for label, scores, reached in rows:
        goal = f"  goal reached {reached:4.0%}" if name == "mountaincar" else ""
        print(f"{label:>8}  {mean_and_interval(scores, 3 if bandit else 1):15}{goal}".rstrip())


def use_one_core() -> None:
    """Set this process up for small nets, which more threads and fresh memory pages only slow."""
    torch.set_num_threads(1)
    np.empty(31 << 20, np.uint8)  # after freeing this, glibc keeps smaller blocks instead of remapping


@contextmanager
def as_command() -> Iterator[None]:
    """Bad input, divergence and Ctrl-C end in one line, not a traceback."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    use_one_core()
    try:
        yield
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)


@as_command()
def main() -> None:
    envs = importlib.import_module(".envs" if __package__ else "envs", __package__)
    parser = Parser(description="Meta-train HMCN, freeze it, and test it on new tasks.", allow_abbrev=False)
    parser.add_argument("--json", metavar="FILE", help="write the result (default: no file)")
    parser.add_argument("--save", metavar="FILE", help="write the trained critic (default: no file)")
    parser.add_argument("--load", metavar="FILE", help="read a critic and skip stage 1 (default: train)")
    add_task_flags(parser, envs)
    add_setting_flags(parser, envs, Settings)
    flags = parser.parse_args()
    overrides = chosen(flags, Settings)
    family, test_family = envs.named(flags.task, flags.arms, flags.test_height)
    check_outputs(flags.json, flags.save, source=flags.load)

    if flags.load is None:
        critic: Learner = meta_train(family, progress=progress_line("stage 1"), **overrides)
    else:
        if flags.preset:  # it stands for all the settings of stage 1
            full = asdict(Settings.of(family, **overrides))
            overrides = {name: x for name, x in full.items() if name in overrides or name not in STAGE_2}
        critic = load(flags.load)
        critic.settings = for_stage_2(critic, overrides)
        critic.check_test(family, critic.settings)
    if flags.save:
        save(critic, flags.save)
    tasks = new_tasks(test_family, critic.settings)
    run, random = adapt(critic, tasks, progress_line("stage 2")), random_scores(tasks, critic.settings)

    print(f"HMCN on {flags.task}; stage 1 took {critic.train_steps:,} steps and {critic.train_seconds:.1f} s")
    print_scores(flags.task, tasks, run, random)
    if flags.json:
        config = asdict(critic.settings) | envs.describe(test_family)
        content = result(flags.task, config, run.trials, random[0].mean(), {"hmcn": [record(critic, run)]})
        write(flags.json, json.dumps(content).encode())


if __name__ == "__main__":
    main()
