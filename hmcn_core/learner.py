"""What an algorithm must offer, the checks on its tasks, and the log of its training."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from numbers import Real
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from .episodes import Actions, Array, Continuous, Discrete, Episodes, Replay, Steps, Tasks, closing, require
from .nets import Scales, Stack, count_weights, library_call
from .settings import Settings

if TYPE_CHECKING:
    from typing import Self


class Status(NamedTuple):
    """What a progress callback hears."""

    done: float  # the share of the work, from 0 to 1
    loss: float | None = None  # of the critic, in the last round of stage 1
    mean_return: float | None = None  # of the episodes played in that round


Progress = Callable[[Status], object]


def ignore(status: Status) -> None:
    """This is the progress callback that shows nothing."""


class Optimiser(Protocol):
    def descend(self, loss: Tensor, rate: float) -> None: ...


class Stage2:
    """The learning of N new tasks. `adapt` or an `Agent` brings the steps, so it never meets a task."""

    shuffled = False  # teach each actor with the embedding of its neighbour, as `diagnose` does
    counts_trials = True  # so it matters where one trial ends and the next begins

    def __init__(self, learner: Learner, n: int, settings: Any, rng: Generator) -> None:
        self.learner = learner
        self.settings = settings
        self.rng = rng
        self.k = torch.empty(n, 1, 0)  # the task embeddings so far, [N, 1, K], if the algorithm has them
        self.seen = Replay(n, learner.n_observations)
        self.trials = 0
        self.start(n)

    def start(self, n: int) -> None:
        """Set up the N actors."""

    def teaching_k(self) -> Tensor:
        return self.k.roll(1, 0) if self.shuffled else self.k

    def act(self, observations: Array, playing: Array) -> Array:
        """Return the actions of the trials, which explore."""
        raise NotImplementedError

    def learn(self, steps: Steps) -> None:
        """Take in one trial of each task."""
        self.trials += 1
        self.seen.add(steps.states, steps.valid)

    def taught_actors(self) -> Stack:
        """Return a copy of the actors, which takes raw observations."""
        raise NotImplementedError

    def best_actions(self, observations: Array) -> Array:
        actors = self.taught_actors()
        return actors.actions.mode(actors.outputs(observations))


class Learner(nn.Module):
    """What an algorithm brings to a new task. It is all that `adapt`, `Agent`, `save` and `load` rely on."""

    name: ClassVar[str]  # in flags and files
    settings_class: ClassVar[type[Settings]]
    # The settings that stage 1 leaves open.
    STAGE_2: tuple = "seed", "trials", "test_tasks", "score_episodes", "adapt_steps", "adapt_rate"
    train_steps = 0
    train_seconds = 0.0

    def __init__(self, n_observations: int, actions: Actions, horizon: int, settings: Any) -> None:
        super().__init__()
        self.n_observations = n_observations
        self.actions = actions
        self.horizon = horizon
        self.settings = settings
        self.scales = self.new_scales(1)
        self.trained_on: dict = {}
        self.history: list = []
        self.build(settings.rng("first weights"))

    def records(self) -> dict:
        """Return what files keep of stage 1."""
        names = "train_steps", "train_seconds", "trained_on", "history"
        return {name: getattr(self, name) for name in names}

    def new_scales(self, n: int) -> Scales:
        action_spread = self.actions.spread if self.settings.scaled else 1
        return Scales(self.n_observations, action_spread, self.settings.rng("fixed features"), n)

    def build(self, rng: Generator) -> None:
        """Make the nets that stage 1 trains."""

    def stage_1(self, family: Tasks, progress: Progress) -> None:
        """Meta-train, if the algorithm does."""

    def stage_2(self, n: int, settings: Any, rng: Generator) -> Stage2:
        raise NotImplementedError

    def planned_steps(self) -> int:
        """Return the environment steps that stage 1 needs."""
        return 0

    def actor_sizes(self, settings: Any) -> list[int]:
        hidden = [settings.actor_width] * settings.actor_depth
        return [self.n_observations, *hidden, self.actions.size]

    @classmethod
    @library_call()
    def untrained(cls, family: Tasks, preset: str = "default", **overrides: Any) -> Self:
        """Check the family and the settings, and build the nets from the seed."""
        settings = cls.settings_class.of(family, preset, **overrides)
        tasks = family.sample(1, 0)
        count = count_tasks(tasks)
        family.sample(2, 0)
        require(len(tasks) == count, "sample must return a new object, and leave earlier ones as they are")
        size, actions, horizon = shape_of(tasks)
        learner = cls(size, actions, horizon, settings.fitted_to(horizon))
        learner.trained_on = {"family": type(family).__name__, "seed": settings.seed}
        if preset != "default":
            learner.trained_on["preset"] = preset
        steps = learner.planned_steps()
        require(steps <= settings.max_steps, f"stage 1 would take {steps:,} steps: raise max_steps for that")
        learner.stage_2_settings({})
        return learner

    @classmethod
    @library_call()
    def trained(cls, family: Tasks, *, progress: Progress = ignore, **overrides: Any) -> Self:
        """Stage 1: train on a family of tasks, and freeze. `overrides` are a `preset` and any settings."""
        learner = cls.untrained(family, **overrides)
        began = time.perf_counter()
        learner.stage_1(family, progress)
        learner.train_seconds = time.perf_counter() - began
        return learner.requires_grad_(False)

    def stage_2_settings(self, overrides: dict) -> Any:
        """Return the settings with `overrides`, which may change only those in STAGE_2."""
        settings = self.settings.but(**overrides)
        for name in overrides.keys() - self.STAGE_2:
            was = getattr(self.settings, name)
            rule = f"{name} was {was} and cannot be set after meta-training; {', '.join(self.STAGE_2)} can"
            require(getattr(settings, name) == was, rule)
        kept = settings.test_tasks * (settings.trials + sum(count_weights(self.actor_sizes(settings))))
        require(kept <= 3e8, f"test_tasks x (trials + actor weights) is {kept:,}; the limit is 300 million")
        return settings


class Critic(Learner):
    """A learner with one Q(s, a, k) for all tasks."""

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        raise NotImplementedError

    def inputs(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """Return the standard states [N, T, S] and the encoded actions [N, T, 1, A] of these steps."""
        return self.scales.standard(steps.states), self.actions.encode(steps.actions)[:, :, None]

    def planned_steps(self) -> int:
        return self.settings.updates * self.settings.actors * self.settings.segment

    def forward(self, states: Tensor, k: Tensor, actions: Tensor | None = None) -> Tensor:
        """Return Q [N, B, C] of `actions` [C, A], by default of every discrete action.

        `states` [N, B, S] are in standard units, as `scales.standard(observations)` gives them.
        """
        if actions is None:
            require(self.actions.discrete, "give the continuous actions to judge, as [C, A]")
            actions = torch.eye(self.actions.size)
        return self.evaluate(k.expand(*states.shape[:2], -1), states, actions)

    @torch.inference_mode(False)  # continuous actions climb a gradient
    @torch.no_grad()
    def greedy_actions(self, k: Tensor, rng: Generator, observations: Array, *_: Array) -> Array:
        """Return the critic's best action in each row, for embeddings [rows, 1, K]."""
        states = self.scales.standard(torch.from_numpy(observations[:, None]))
        return self.actions.best(partial(self.evaluate, k, states), len(k), rng)


def size_of(family: Tasks, name: str, low: int, high: int) -> int:
    size: Any = getattr(family, name, None)
    rule = f"{name} must be a whole number from {low} to {high}, not {size!r}"
    require(isinstance(size, Real) and size in range(low, high + 1), rule)
    return int(size)


def count_tasks(tasks: Tasks) -> int:
    require(isinstance(tasks, Sized), f"{type(tasks).__name__} needs a __len__ that counts its tasks")
    require(len(tasks), "there are no tasks: pass `family.sample(n, seed)`, not the family")
    return len(tasks)


def shape_of(tasks: Tasks) -> tuple[int, Actions, int]:
    """Return the size of an observation, the actions and the horizon. Refuse any past the limits."""
    horizon = size_of(tasks, "horizon", 1, 10_000)
    if getattr(tasks, "n_actions", None) is not None:
        actions: Actions = Discrete(size_of(tasks, "n_actions", 2, 1000))
    else:
        require(hasattr(tasks, "action_size"), "a family needs either n_actions or action_size")
        actions = Continuous(size_of(tasks, "action_size", 1, 1000))
    with closing(tasks):
        size = Episodes(tasks, np.zeros(2, int), np.random.default_rng(0)).observations.shape[1]
    require(1 <= size <= 16_384, f"an observation has {size:,} numbers; the limit is 1 to 16,384")
    require(size * horizon <= 10**7, f"horizon x observations is {size * horizon:,}; the limit is 10 million")
    return size, actions, horizon


@dataclass
class Log:
    """Counts the updates of stage 1, keeps its history in the learner, and reports its progress."""

    learner: Learner
    updates: int
    progress: Progress
    done = 0
    losses: tuple = ()
    status = Status(0)

    def end_update(self, loss: Tensor | None = None) -> None:
        if loss is not None:
            require_bounded(loss, "critic")
            self.losses += (loss.item(),)
        self.done += 1
        self.progress(self.status._replace(done=self.done / self.updates))

    def end_round(self, mean_return: float) -> None:
        loss = fmean(self.losses) if self.losses else None
        self.losses = ()
        self.status = Status(0, loss, mean_return)
        percent = (100 * self.done - 1) // self.updates  # each hundredth keeps its latest round
        self.learner.history[percent:] = [{"update": self.done, "loss": loss, "return": mean_return}]


def require_bounded(x: Tensor, whose: str) -> None:
    if not x.abs().max() < 1e12:
        raise FloatingPointError(f"the {whose} diverged: lower its learning rate or gamma")


def run_command(name: str) -> None:
    """Run `python hmcn.py` or `python hmcn_plus.py`."""
    try:
        command = import_module("hmcn.commands.single")
    except ModuleNotFoundError:
        sys.exit("error: to run this, also copy commands/, envs.py, baselines.py, stats.py and hmcn_plus.py")
    command.main(name)
