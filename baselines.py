"""The paper's three baselines, on the rollout, scoring and settings of hmcn.py.

learner = baselines.train("maml", family, seed=0)     # or "ac", "mc", "hmcn"
run = hmcn.adapt(learner, family.sample(100, seed=1))
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import hmcn


@dataclass(frozen=True)
class Settings(hmcn.Settings):
    """HMCN's settings, and those that only a baseline has."""

    tables = "settings", "baseline_settings"

    ac_rate: float = hmcn.setting(
        1e-2, "AC: learning rate of the critic", 0, 1e3, paper=1e-4, group="baselines"
    )
    maml_rate: float = hmcn.setting(
        30.0, "MAML: inner step size, times the horizon", 0, 1e3, group="baselines"
    )
    maml_kl: float = hmcn.setting(
        0.01, "MAML: KL divergence of each outer step", 1e-6, 1, paper=0.01, group="baselines"
    )
    maml_updates: int = hmcn.setting(120, "MAML: outer steps", 1, 10**5, group="baselines")
    first_order: bool = hmcn.setting(False, "MAML: drop the second-order term", group="baselines")


class MetaCritic(hmcn.HMCN):
    """Sung et al. 2017: one network reads (s, a, k). It is HMCN without the basic critic."""

    name = "mc"

    def make_basic_critic(self, inputs: int) -> tuple[nn.Module, int]:
        return nn.Identity(), inputs


class ActorCritic(hmcn.Learner):
    """AC (Eq. 4 and 5): an actor and a critic from scratch, for each new task on its own."""

    name, Settings = "ac", Settings

    def lessons(self, new: hmcn.NewTasks, settings: Any, rng: Generator) -> Iterator[hmcn.Lesson]:
        n, size = new.n, self.n_observations
        actors = hmcn.Stack.fresh(self.actor_sizes, n, rng)
        critics = hmcn.Stack.fresh([size + self.n_actions, 20, 1], n, rng)
        actor_adam, critic_adam = (hmcn.Adam(net.weights, settings.momentum) for net in (actors, critics))
        scales = hmcn.Scales(size, self.n_actions, settings, n)
        seen = hmcn.Replay(n, settings.trials * new.horizon, 2 * size + 4)
        run = min(settings.segment, new.horizon)  # steps are replayed in runs, for the trace to follow

        def judge(states: Tensor) -> Tensor:
            return scales.value(critics(scales.with_each_action(states))[:, 0])

        def draw() -> Tensor:
            return scales.standard(seen.sample(rng, 64)[..., :size])

        for trial in count():
            yield hmcn.Lesson(actors.unscaled(scales))
            steps = new.trial(hmcn.trial_policy(judge, actors, scales, trial, settings, rng))
            scales.update(steps)
            outcomes = torch.stack([steps.actions, steps.rewards, steps.terminated, steps.ended], -1)
            seen.add(torch.cat([steps.states[:, :, :-1], steps.results, outcomes], -1), steps.valid)
            for _ in range(settings.adapt_steps):
                rows = seen.sample(rng, max(1, 64 // run), run)
                states, results, outcomes = rows.split([size, size, 4], -1)
                action, reward, terminated, ended = outcomes.unbind(-1)
                past = steps._replace(  # the four fields that `td_errors` reads
                    actions=action.long(), rewards=reward, terminated=terminated > 0, ended=ended > 0
                )
                both = hmcn.distinct(scales.standard(torch.cat([states, results], 2)))
                q = judge(both)
                with torch.no_grad():
                    value, next_value = (actors.log_policy(both).exp() * q).sum(-1).chunk(2, -1)
                errors = hmcn.td_errors(q[:, :, :run], value, next_value, past, settings)
                loss = (errors / scales.spread[..., -1]).square().mean((1, 2)).sum()
                critic_adam.descend(loss, settings.ac_rate)
            hmcn.require_bounded(loss / n, "critic")
            hmcn.teach(actors, actor_adam, judge, draw, settings)


class MAML(hmcn.Learner):
    """Finn et al. 2017: a 2 x 100 policy, placed so that one policy-gradient step fits a task."""

    name, Settings = "maml", Settings

    def __init__(self, n_observations: int, n_actions: int, settings: Any) -> None:
        super().__init__(n_observations, n_actions, settings)
        self.actor_sizes = [n_observations, 100, 100, n_actions]
        fresh = hmcn.Stack.fresh(self.actor_sizes, 1, settings.rng("first weights"))
        self.start = nn.Parameter(fresh.weights)

    def check_training(self, family: hmcn.Tasks) -> None:
        least = 2 * batch_sizes(family.horizon)[2]
        hmcn.require(least <= self.settings.max_steps, f"MAML needs max_steps of {least:,} or more")

    def policy(self, weights: Tensor, rng: Generator) -> hmcn.Policy:
        return hmcn.Stack(self.actor_sizes, weights).unscaled(self.scales).policy(rng)

    def log_policy(self, weights: Tensor, batch: Batch) -> Tensor:
        return hmcn.Stack(self.actor_sizes, weights).log_policy(batch.states)

    def inner_step(self, weights: Tensor, batch: Batch, second_order: bool = False) -> Tensor:
        """One REINFORCE step for each task: `weights` [N, P] -> [N, P]."""
        gain = (self.log_policy(weights, batch) * batch.credit).sum()
        (gradient,) = torch.autograd.grad(gain, weights, create_graph=second_order)
        return weights + self.settings.maml_rate / batch.horizon * gradient

    def objective(self, start: Tensor, before: Batch, after: Batch, old: Tensor) -> tuple[Tensor, Tensor]:
        """TRPO's surrogate gain and KL divergence, of the adapted policies against `old`."""
        n = len(old)
        adapted = self.inner_step(start.expand(n, -1), before, not self.settings.first_order)
        change = self.log_policy(adapted, after) - old
        return (change.exp() * after.credit).sum() / n, -(old.exp() * change * after.weight).sum() / n

    def outer_step(self, before: Batch, after: Batch, old: Tensor) -> None:
        """TRPO: the natural gradient by conjugate gradients, then a line search."""
        gain, _ = self.objective(self.start, before, after, old)
        (gradient,) = torch.autograd.grad(gain, self.start)
        hmcn.require_bounded(gradient.norm(), "policy")
        few = len(old) // 5  # the curvature is the costly part, and needs fewer tasks
        _, kl = self.objective(self.start, before.first(few), after.first(few), old[:few])
        (slope,) = torch.autograd.grad(kl, self.start, create_graph=True)

        def fisher(v: Tensor) -> Tensor:
            return torch.autograd.grad(slope, self.start, v, retain_graph=True)[0] + 0.01 * v

        step = conjugate_gradients(fisher, gradient)
        step *= (2 * self.settings.maml_kl / ((step * gradient).sum() + 1e-12)).sqrt()
        for shrink in 0.6 ** np.arange(10):
            new_gain, kl = self.objective(self.start + shrink * step, before, after, old)
            if new_gain > gain and kl <= 1.5 * self.settings.maml_kl:
                self.start.data += shrink * step
                return

    def meta_train(self, family: hmcn.Tasks, progress: hmcn.Progress) -> None:
        began, settings = time.perf_counter(), self.settings
        rng, (n, trials, most) = settings.rng("stage 1"), batch_sizes(family.horizon)
        pool = family.sample(settings.train_tasks or n * settings.maml_updates, rng)

        def play(weights: Tensor, task: np.ndarray) -> hmcn.Steps:
            episodes = hmcn.Episodes(pool, task % len(pool), trials, rng)
            steps = hmcn.rollout(episodes, self.policy(weights, rng))
            self.train_steps += int(steps.valid.sum())
            return steps

        self.scales.update(play(self.start.expand(n, -1), np.arange(n)))
        for update in range(settings.maml_updates):
            if self.train_steps + most > settings.max_steps:
                break
            task, weights = np.arange(n) + update * n, self.start.expand(n, -1)
            before = Batch.of(play(weights, task), self.scales, family.horizon)
            adapted = self.inner_step(weights, before).detach()
            after = Batch.of(play(adapted, task), self.scales, family.horizon)
            self.outer_step(before, after, self.log_policy(adapted, after))
            progress(hmcn.Status((update + 1) / settings.maml_updates))
        self.train_seconds = time.perf_counter() - began

    def lessons(self, new: hmcn.NewTasks, settings: Any, rng: Generator) -> Iterator[hmcn.Lesson]:
        """Each step is taken anew as its trials come in; once it has them all, the next one begins."""
        horizon, weights = new.horizon, self.start.expand(new.n, -1)
        while True:
            base, trials = weights.detach().requires_grad_(), []
            policy = self.policy(base, rng)
            for _ in range(batch_sizes(horizon)[1]):
                yield hmcn.Lesson(hmcn.Stack(self.actor_sizes, weights).unscaled(self.scales))
                trials.append(new.trial(policy))
                weights = self.inner_step(base, Batch.of(side_by_side(trials), self.scales, horizon))
                hmcn.require_bounded(weights.abs().max(), "policy")


def batch_sizes(horizon: int) -> tuple[int, int, int]:
    """MAML's tasks for an outer step, its trials for an inner one, and the most steps they can take."""
    trials = int(np.clip(1000 // horizon, 2, 25))
    n = int(np.clip(20_000 // (trials * horizon), 20, 100))
    return n, trials, 2 * n * trials * horizon


def side_by_side(trials: list[hmcn.Steps]) -> hmcn.Steps:
    """Join G trials [N, 1, T, ...] of different lengths into [N, G, T, ...]."""
    padded = (nn.utils.rnn.pad_sequence([x[:, 0].movedim(1, 0) for x in part]) for part in zip(*trials))
    return hmcn.Steps(*(x.transpose(0, 2) for x in padded))


@dataclass
class Batch:
    """Whole episodes as a policy gradient needs them: each task's B steps in one row."""

    states: Tensor  # [N, B, S], standard
    weight: Tensor  # [N, B, 1], sums to 1 for each task; 0 in the padding
    credit: Tensor  # [N, B, A], weight x advantage at the action taken
    horizon: int

    def first(self, n: int) -> Batch:
        return Batch(self.states[:n], self.weight[:n], self.credit[:n], self.horizon)

    @staticmethod
    def of(steps: hmcn.Steps, scales: hmcn.Scales, horizon: int) -> Batch:
        valid = steps.valid.flatten(1)
        order = (~valid).byte().argsort(stable=True)[:, : valid.sum(1).max()]  # padding goes last

        def packed(x: Tensor) -> Tensor:  # [N, G, T, ...] -> [N, B, features]
            x = x.reshape(*valid.shape, -1).where(valid[..., None], 0)
            return x[torch.arange(len(x))[:, None], order]

        returns = hmcn.discounted(steps.rewards.where(steps.valid, 0), scales.settings.gamma, steps.ended)
        states, mask = packed(scales.standard(steps.states[:, :, :-1])), packed(steps.valid).double()
        weight, returns = mask / mask.sum(1, keepdim=True), packed(returns).double()
        returns = (returns - (weight * returns).sum(1, keepdim=True)) * mask
        returns /= (weight * returns**2).sum(1, keepdim=True).sqrt() + 1e-30

        # The baseline is a ridge regression on state and time, for each task (Duan et al. 2016).
        clock = packed(torch.arange(steps.valid.shape[2]).expand_as(steps.valid) / horizon)
        x = torch.cat([states, states**2, clock, clock**2, clock**3, mask], -1)
        ridge = 1e-5 * torch.eye(x.shape[-1])
        fit = torch.linalg.solve(x.mT @ (weight * x) + ridge, x.mT @ (weight * returns))
        taken = torch.eye(len(scales.actions))[packed(steps.actions)[..., 0]]
        return Batch(states, weight.float(), (weight * (returns - x @ fit)).float() * taken, horizon)


def conjugate_gradients(times: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Five steps towards the x with times(x) = target."""
    x, residual, direction = torch.zeros_like(target), target, target
    for _ in range(5):
        product, error = times(direction), residual.square().sum()
        curvature = (direction * product).sum()
        if curvature <= 1e-20:
            break
        x, residual = x + error / curvature * direction, residual - error / curvature * product
        direction = residual + residual.square().sum() / error * direction
    return x


ALGORITHMS: dict[str, Any] = {kind.name: kind for kind in (ActorCritic, MAML, MetaCritic, hmcn.HMCN)}


@torch.enable_grad()
def train(
    algorithm: str, family: hmcn.Tasks, progress: hmcn.Progress = hmcn.ignore, **overrides: Any
) -> hmcn.Learner:
    """Stage 1 of "ac" (which has none), "maml", "mc" or "hmcn". Pass the result to `hmcn.adapt`."""
    hmcn.require(algorithm in ALGORITHMS, f"algorithm must be one of {list(ALGORITHMS)}, not {algorithm!r}")
    kind = ALGORITHMS[algorithm]
    if issubclass(kind, hmcn.HMCN):
        return hmcn.meta_train(family, kind=kind, progress=progress, **overrides)
    learner = kind.untrained(family, **overrides)
    if kind is MAML:
        learner.meta_train(family, progress)
    return learner.requires_grad_(False)


def load(path: str | Path) -> hmcn.Learner:
    """Read what `hmcn.save` wrote, for any of the four algorithms."""
    return hmcn.load(path, list(ALGORITHMS.values()))
