"""What the four algorithms have in common: the Learner, its log, and what it does with its steps.

Shapes: N tasks, T steps, B states, S observations, A actions (or the size of one), C candidates.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from hmcn_nets import Stack, count_weights
from hmcn_rollouts import (
    Actions,
    Array,
    NewTasks,
    Tasks,
    actions_of,
    count_observations,
    count_tasks,
    horizon_of,
    require,
)
from hmcn_scales import Scales

MAX_FLOATS = 3 * 10**8  # a job that must hold more than this at once is refused
SURVEY_SEGMENTS = 4  # of random play before stage 1; see hmcn_departures.survey
ONE_CALL_AT_A_TIME = threading.RLock()


class Status(NamedTuple):
    """What a progress callback hears."""

    done: float  # the share of the work, from 0 to 1
    loss: float | None = None  # of the critic, in the last round of stage 1
    mean_return: float | None = None  # of the episodes played in that round


Progress = Callable[[Status], object]


class Evaluation(NamedTuple):
    q: Tensor  # [N, B, C]
    features: Tensor  # [N, B, C, D], how the critic sees each state and action
    outcomes: Tensor | None = None  # [N, B, C, O], what a regression expects to follow


# A critic with k filled in. It takes standard states [N, B, S] and encoded actions [..., C, A].
QFunction = Callable[[Tensor, Tensor], Evaluation]


def ignore(status: Status) -> None:
    """This is the progress callback that shows nothing."""


def use_one_core() -> None:
    """Set this process up for small nets, which more threads and fresh memory pages only slow."""
    torch.set_num_threads(1)
    np.empty(31 << 20, np.uint8)  # once this is freed, glibc keeps smaller blocks instead of remapping them


@contextmanager
def library_call() -> Iterator[None]:
    """Run on one thread, in 32-bit floats, with gradients, and then put the caller's choices back."""
    with (
        ONE_CALL_AT_A_TIME,
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", None, False),
    ):
        threads = torch.get_num_threads()
        dtype = torch.get_default_dtype()
        try:
            use_one_core()
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)


def require_bounded(loss: Tensor, whose: str) -> None:
    if not loss.detach().abs() < 1e12:
        raise FloatingPointError(f"the {whose} diverged: lower its learning rate")


# ------------------------------------------ Steps and replay ------------------------------------------


def discounted(x: Tensor, factor: Any, ended: Tensor) -> Tensor:
    """Return x[t] + factor x[t + 1] + factor^2 x[t + 2] + ..., to the end of each episode."""
    total = x.numpy().astype(np.float32)
    carry = (factor * ~ended).numpy()
    for t in reversed(range(total.shape[-1] - 1)):
        total[..., t] += carry[..., t] * total[..., t + 1]
    return torch.from_numpy(total)


def distinct(states: Tensor) -> Tensor:
    """Return only the first of `states` [N, B, S] if all B are alike, as they are in a bandit."""
    first = states[:, :1]
    return first if states.equal(first.expand_as(states)) else states


class RandomActions:
    """The random actions of epsilon-greedy play. Each repeats the last with chance `sticky`."""

    def __init__(self, n: int, space: Actions, sticky: float, rng: Generator) -> None:
        self.space = space
        self.sticky = sticky
        self.rng = rng
        self.last = space.random(n, rng)

    def mix(self, actions: Array, epsilon: float) -> tuple[Array, Array]:
        """Replace each of `actions` with chance `epsilon`. Also return which ones were replaced."""
        if epsilon == 0:
            return actions, np.zeros(len(actions), bool)
        redrawn = self.rng.random(len(actions)) >= self.sticky
        self.last[redrawn] = self.space.random(int(redrawn.sum()), self.rng)
        replaced = self.rng.random(len(actions)) < epsilon
        mixed = actions.copy()
        mixed[replaced] = self.last[replaced]
        return mixed, replaced


class Replay:
    """The latest rows that each of N tasks produced, in order and without padding."""

    limit = 10_000

    def __init__(self, n: int, most: int, width: int) -> None:
        self.rows = np.zeros((n, min(most, self.limit), width), np.float32)
        self.count = np.zeros(n, int)

    def add(self, rows: Tensor, valid: Tensor) -> None:
        """Keep those of `rows` [N, T, width] that are `valid` [N, T]."""
        task, t = valid.numpy().nonzero()
        place = (self.count[task] + t) % self.rows.shape[1]
        self.rows[task, place] = rows.numpy()[task, t]
        self.count += valid.sum(1).numpy()

    def sample(self, n: int, rng: Generator, run: int = 1) -> Tensor:
        """Return n runs of consecutive rows, one after the other: [N, n x run, width]."""
        held = self.count.clip(max=self.rows.shape[1])[:, None]
        starts = (rng.random((len(held), n)) * held).astype(int)
        places = starts.repeat(run, 1) + np.tile(np.arange(run), n)
        task = np.arange(len(held))[:, None]
        return torch.from_numpy(self.rows[task, places % held])


# --------------------------------------------- Learners ---------------------------------------------


class Snapshot(NamedTuple):
    """What stage 2 has made of its N tasks so far."""

    actors: Stack  # on raw observations
    embeddings: Tensor | None = None  # [N, K], if the algorithm has them


class Learner(nn.Module):
    """What an algorithm brings to a new task. It is all that `adapt`, `save` and `load` rely on."""

    name: ClassVar[str]
    Settings: ClassVar[Any]

    def __init__(self, n_observations: int, actions: Actions, settings: Any) -> None:
        super().__init__()
        self.n_observations = n_observations
        self.actions = actions
        self.settings = settings
        self.actor_sizes = self.sizes_of_actor(n_observations, actions, settings)
        self.scales = Scales(n_observations, actions, settings)
        self.train_steps = 0
        self.train_seconds = 0.0
        self.trained_on: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []

    @classmethod
    @library_call()
    def untrained(cls, family: Tasks, preset: str = "default", **overrides: Any) -> Any:
        """Check the family and the settings, and build the nets from the seed."""
        settings = cls.Settings.of(family, preset, **overrides).fitted_to(horizon_of(family))
        actions = actions_of(family)
        tasks = family.sample(1, 0)
        count_tasks(tasks)
        learner = cls(count_observations(tasks), actions, settings)
        learner.trained_on = {"family": type(family).__name__, "seed": settings.seed}
        learner.check_training(horizon_of(family))
        learner.check_test(tasks, settings)
        return learner

    @staticmethod
    def sizes_of_actor(n_observations: int, actions: Actions, settings: Any) -> list[int]:
        hidden = [settings.actor_width] * settings.actor_depth
        return [n_observations, *hidden, actions.size]

    def stage_2(self, new: NewTasks, settings: Any, rng: Generator, shuffled: bool) -> Iterator[Snapshot]:
        """Run stage 2, and yield the actors after each count of trials that `is_scored`."""
        raise NotImplementedError

    def check_training(self, horizon: int) -> None:
        """Refuse a stage 1 that would pass a limit. MAML and AC have limits of their own."""
        settings = self.settings
        batch = settings.actors * settings.segment
        survey = SURVEY_SEGMENTS if settings.scaled else 0
        steps = batch * (settings.updates + survey)
        require(
            steps <= settings.max_steps, f"stage 1 would take {steps:,} steps: raise max_steps to allow it"
        )
        weights = sum(parameter.numel() for parameter in self.parameters())
        per_task = self.floats_per_task(settings.segment, settings.segment)
        if not settings.guided:
            per_task += self.floats_per_actor(settings.segment)
        held = 8 * weights + settings.actors * per_task
        require_fits(held, "one update of stage 1", "lower actors, segment or the widths")

    def check_test(self, tasks: Tasks, settings: Any) -> None:
        """Refuse tasks that do not fit, and a stage 2 that would pass a limit."""
        ours = f"{self.n_observations} observations and {self.actions}"
        theirs = f"{count_observations(tasks)} observations and {actions_of(tasks)}"
        require(ours == theirs, f"trained for {ours}, but the tasks have {theirs}")
        kept = settings.test_tasks * (settings.trials + sum(count_weights(self.actor_sizes)))
        require_fits(kept, "test_tasks x (trials + actor weights)", "test fewer tasks at a time")
        held = 3 * self.floats_in_stage_2(horizon_of(tasks), settings)
        require_fits(held, "stage 2 on three tasks", "lower the horizon or the widths")

    def floats_per_task(self, steps: int, judged: int) -> int:
        """Estimate the numbers held to read so many `steps`, and to judge so many states."""
        settings = self.settings
        basic_critic = self.scales.n_inputs + settings.basic_width + 2 * settings.basic_outputs
        meta_critic = settings.embedding + settings.meta_width * settings.meta_depth
        pairs = 3 * steps + judged * self.actions.n_candidates
        critic = pairs * (basic_critic + meta_critic) + 8 * settings.basic_outputs**2
        return 10 * steps * (self.n_observations + settings.task_width) + critic

    def floats_per_actor(self, states: int) -> int:
        return 8 * sum(count_weights(self.actor_sizes)) + 3 * states * sum(self.actor_sizes)

    def floats_in_stage_2(self, horizon: int, settings: Any) -> int:
        replay = min(settings.trials * horizon, Replay.limit) * (2 * self.n_observations + self.actions.size)
        return replay + self.floats_per_task(horizon, 64) + self.floats_per_actor(64)


class Log:
    """Counts the work of stage 1, keeps its history in the learner, and reports its progress."""

    def __init__(self, learner: Learner, updates: int, progress: Progress) -> None:
        self.learner = learner
        self.progress = progress
        self.began = time.perf_counter()
        self.updates_done = 0
        self.updates_left = updates
        self.losses: list[float] = []
        self.status = Status(0.0)

    def end_update(self, steps: int, loss: Tensor | None = None) -> None:
        if loss is not None:
            require_bounded(loss, "critic")
            self.losses.append(loss.item())
        self.updates_done += 1
        self.updates_left -= 1
        self.learner.train_steps += steps
        self.learner.train_seconds = time.perf_counter() - self.began
        done = self.updates_done / (self.updates_done + self.updates_left)
        self.progress(self.status._replace(done=done))

    def end_round(self, returns: Any) -> None:
        loss = float(np.mean(self.losses)) if self.losses else None
        self.losses = []
        self.status = Status(0.0, loss, float(np.mean(returns)))
        history = self.learner.history
        history.append({"update": self.updates_done, "loss": loss, "return": self.status.mean_return})
        if len(history) > 100:  # drop an entry where they lie closest together
            gaps = np.diff([entry["update"] for entry in history[:-1]])
            del history[1 + gaps.argmin()]


def is_scored(trial: int, budget: int) -> bool:
    return trial < 5 or trial % 5 == 0 or trial == budget


def require_fits(count: int, what: str, remedy: str) -> None:
    require(count <= MAX_FLOATS, f"{what} needs {count:,} numbers, and the limit is {MAX_FLOATS:,}: {remedy}")
