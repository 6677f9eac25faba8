"""Hierarchical Meta-Critic Networks (Xu, Cao and Chen, IEEE Access 7, 2019), on the CPU.

A critic is trained over a family of tasks (`meta_train`), frozen, and then teaches a fresh
actor each new task in a few trials (`adapt`). Equation and table numbers are the paper's.

Shapes: N tasks, G episodes of a task side by side, T steps, S observations, A actions.
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import count, cycle, pairwise
from numbers import Integral, Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import hmcn_files
from hmcn_files import save as save
from hmcn_parts import (
    Adam,
    Array,
    Episodes,
    Judge,
    NewTasks,
    Policy,
    Progress,
    Replay,
    Run,
    Scales,
    SharedAdam,
    Stack,
    Status,
    Steps,
    Tasks,
    chunks,
    count_observations,
    distinct,
    ignore,
    mlp,
    require,
    require_bounded,
    rollout,
    score,
)
from hmcn_parts import orthogonalise as orthogonalise
from hmcn_parts import use_one_core as use_one_core

__version__ = "0.2.0"
__path__ = [str(Path(__file__).parent)]  # makes this a package, so that `from hmcn import envs` works

# ---------------------------------------- Settings ----------------------------------------


def setting(default: Any, meaning: str, low: float = 0, high: float = 1, **paper: Any) -> Any:
    """A field of Settings with its limits and, where it differs, its `paper=` value."""
    return field(
        default=default,
        metadata={
            "help": meaning,
            "limits": (low, high),
            "type": type(default),
            "group": "training and scoring",
            **paper,
        },
    )


@dataclass(frozen=True)
class Settings:
    """Each setting is a keyword of `meta_train` and a flag. docs/method.md gives the reasons."""

    tables: ClassVar[tuple[str, ...]] = ("settings",)  # where a family keeps its overrides

    seed: int = setting(0, "seed of all randomness", 0, 2**31)
    # The four nets
    actor_width: int = setting(
        80, "units in each hidden layer of the actor (not MAML's)", 1, 1024, group="nets"
    )
    actor_depth: int = setting(1, "hidden layers of the actor (not MAML's)", 1, 8, group="nets")
    basic_width: int = setting(32, "hidden units of the basic critic", 1, 1024, paper=20, group="nets")
    basic_outputs: int = setting(16, "outputs of the basic critic", 1, 1024, paper=1, group="nets")
    lstm_width: int = setting(30, "units of the task-specified LSTM", 1, 1024, group="nets")
    embedding: int = setting(16, "width of the task embedding k", 1, 1024, paper=3, group="nets")
    meta_width: int = setting(
        48, "units in each hidden layer of the meta-critic", 1, 1024, paper=80, group="nets"
    )
    meta_depth: int = setting(2, "hidden layers of the meta-critic", 1, 8, group="nets")
    scaled: bool = setting(True, "standardise observations, rewards and values", paper=False, group="inputs")
    effects: bool = setting(True, "give the LSTM products of its inputs too", paper=False, group="inputs")
    slow_units: float = setting(
        0.5, "share of LSTM units that start slow to forget", paper=0.0, group="inputs"
    )
    # Stage 1
    updates: int = setting(1200, "updates of the shared nets", 1, 10**7, paper=20_000)
    max_steps: int = setting(10**7, "cap on the environment steps of meta-training", 1, 10**12)
    train_tasks: int = setting(
        0, "fixed pool of training tasks; 0: all are new", 0, 10**6, paper=500, group="task pool"
    )
    actors: int = setting(16, "L, the tasks and actors trained at once", 1, 4096)
    life: int = setting(13, "m, an actor's updates; never less than an episode's", 1, 10**6)
    segment: int = setting(16, "steps that each episode advances per update", 1, 1024)
    copies: int = setting(4, "episodes an actor plays side by side", 1, 256, paper=1)
    stagger: bool = setting(True, "replace the actors in turn, not all at once", paper=False)
    inherit: float = setting(0.75, "chance that a fresh actor takes over the task and context", paper=0.0)
    critic_rate: float = setting(
        8e-3, "learning rate of the shared nets", 0, 1e3, paper=1e-4, group="optimiser"
    )
    actor_rate: float = setting(
        1e-2, "learning rate of actors in stage 1", 0, 1e3, paper=1e-4, group="optimiser"
    )
    decay: bool = setting(
        True, "warm the shared nets' rate up, then lower it to 0", paper=False, group="optimiser"
    )
    momentum: float = setting(0.5, "Adam's beta 1", 0, 0.999, paper=0.9, group="optimiser")
    orthogonal: bool = setting(True, "orthogonalise the shared nets' updates", paper=False, group="optimiser")
    gamma: float = setting(0.99, "discount factor", 0, 0.9999, paper=0.99, group="targets")
    trace: float = setting(1.0, "lambda of the targets; 0: one step", paper=0.0, group="targets")
    gap: float = setting(0.9, "share of the advantage added to targets", 0, 0.99, paper=0.0, group="targets")
    epsilon: float = setting(
        0.1, "exploration rate at the end of an actor's life, from 1", group="exploration"
    )
    sticky: float = setting(
        0.8, "chance that an exploring action is the last one", paper=0.0, group="exploration"
    )
    imitate: bool = setting(
        True, "train actors by cross-entropy, not by Eq. 7", paper=False, group="teaching"
    )
    # Stage 2 and scoring
    trials: int = setting(10, "pulls or episodes allowed on a new task", 0, 10**4)
    test_tasks: int = setting(100, "new tasks to test on", 1, 10**6)
    adapt_steps: int = setting(32, "updates of the actor after each trial", 1, 10**4, group="teaching")
    adapt_rate: float = setting(
        2e-2, "learning rate of actors in stage 2", 0, 1e3, paper=1e-3, group="optimiser"
    )
    guided: bool = setting(
        True, "the critic, not the actor, plays the trials", paper=False, group="exploration"
    )
    runner_up: float = setting(0.25, "how often it then tries its second-best action", group="exploration")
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
        self.trained_on: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []

    @classmethod
    def untrained(cls, family: Tasks, preset: str = "default", **overrides: Any) -> Any:
        """Check the family and the settings, and build the nets from the seed."""
        settings = cls.Settings.of(family, preset, **overrides)
        require(family.n_actions >= 2, f"a family needs 2 actions or more, not {family.n_actions}")
        require(1 <= family.horizon <= 10**4, f"horizon must be from 1 to 10000, not {family.horizon}")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            learner = cls(count_observations(family.sample(1, 0)), family.n_actions, settings)
        use_one_core()
        learner.trained_on = {"family": type(family).__name__, "seed": settings.seed}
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


# ------------------------------------ The three shared nets ------------------------------------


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
        mean_return = float(steps.rewards.sum() / steps.ended.sum().clamp(min=1))
        if update % math.ceil(settings.updates / 100) == 0:
            critic.history.append({"update": update + 1, "loss": loss.item(), "return": mean_return})
        progress(Status((update + 1) / settings.updates, loss.item(), mean_return))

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


@torch.enable_grad()
def adapt(
    learner: Learner, tasks: Tasks, progress: Progress = ignore, shuffled: bool = False, **overrides: Any
) -> Run:
    """Learn each of `tasks` and score the actors. `overrides` are stage 2 Settings, like `trials`."""
    require(len(tasks), "there are no tasks: pass `family.sample(n, seed)`, not the family")
    require(tasks.horizon >= 1, f"horizon must be from 1 to 10000, not {tasks.horizon}")
    use_one_core()
    if shuffled and isinstance(learner, HMCN):
        with learner.embed.register_forward_hook(lambda net, inputs, k: k.roll(1, 0)):
            return adapt(learner, tasks, progress, **overrides)
    settings = for_stage_2(learner, overrides | {"test_tasks": len(tasks)})
    learner.check_test(tasks, settings)
    rng, score_rng = settings.rng("stage 2"), settings.rng("scoring")
    trials = [t for t in range(settings.trials + 1) if t < 5 or t % 5 == 0 or t == settings.trials]
    scores, last = np.empty((2, len(trials), len(tasks))), []
    returns = np.zeros((settings.trials, len(tasks)))

    def recorded(policy: Policy) -> Steps:
        steps = new.trial(policy)
        returns[trial, task] = steps.rewards.sum((1, 2))
        return steps

    trial = 0
    for task in chunks(len(tasks)):
        new = NewTasks.of(tasks, task, rng)
        lessons = learner.lessons(new._replace(trial=recorded), settings, rng)
        for trial, lesson in zip(range(settings.trials + 1), lessons):
            if trial in trials:
                scored = score(lesson.actors, tasks, task, settings.score_episodes, score_rng)
                scores[:, trials.index(trial), task] = scored
            progress(Status((task[0] + len(task) * trial / max(1, settings.trials)) / len(tasks)))
        last.append(lesson)
    actors = Stack(lesson.actors.sizes, torch.cat([each.actors.weights for each in last]))
    embeddings = torch.cat([each.embeddings for each in last])
    return Run(trials, scores[0], scores[1].mean(1), actors, embeddings, returns)


def diagnose(critic: Learner, tasks: Tasks, **overrides: Any) -> Any:
    """Compare the taught actors with ones taught from other tasks' embeddings."""
    actor = adapt(critic, tasks, **overrides).scores[-1]
    shuffled = adapt(critic, tasks, shuffled=True, **overrides).scores[-1]
    random = random_scores(tasks, critic.settings).mean()
    inferred = actor - shuffled > abs(actor - random) / 4
    verdict = f"The task is {'' if inferred else 'not '}inferred."
    return SimpleNamespace(
        actor=actor, critic=actor, shuffled=shuffled, random=random, inferred=inferred, verdict=verdict
    )


def for_stage_2(learner: Learner, overrides: dict[str, Any]) -> Any:
    """The learner's settings with `overrides`, which may change only those of STAGE_2."""
    settings = replace(learner.settings, **overrides)
    for name in overrides:
        was = getattr(learner.settings, name)
        rule = f"{name} was {was} and cannot be set after meta-training; {', '.join(STAGE_2)} can"
        require(name in STAGE_2 or getattr(settings, name) == was, rule)
    return settings


def random_scores(tasks: Tasks, settings: Settings) -> Array:
    """[tasks]: `score` for the uniformly random policy, which is an actor whose weights are all 0."""
    size, rng, scores = count_observations(tasks), settings.rng("random policy"), []
    for task in chunks(len(tasks)):
        actors = Stack([size, tasks.n_actions], torch.zeros(len(task), (size + 1) * tasks.n_actions))
        scores.append(score(actors, tasks, task, settings.score_episodes, rng))
    return np.hstack(scores)[0]


def load(path: str | Path, kinds: Sequence[type[Learner]] = (HMCN,)) -> Learner:
    """Read what `save` wrote. No code in the file is run."""
    saved, by_name = hmcn_files.read(path), {kind.name: kind for kind in kinds}
    require(saved["name"] in by_name, f"{path} holds {saved['name']}: read it with baselines.load")
    kind, (n_observations, n_actions) = by_name[saved["name"]], saved["shape"]
    with torch.random.fork_rng(devices=[]):
        learner = kind(n_observations, n_actions, kind.Settings(**saved["settings"]))
    learner.load_state_dict(saved["weights"])
    learner.train_steps, learner.train_seconds = saved["train_steps"], saved["train_seconds"]
    learner.trained_on, learner.history = saved["trained_on"], saved["history"]
    return learner.requires_grad_(False)


if __name__ == "__main__":
    from hmcn.commands.single import main

    main()
