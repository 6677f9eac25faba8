"""The paper's three baselines, on the same rollout, scoring and settings as HMCN.

    learner = baselines.train("maml", family, seed=0)     # or "ac", "mc", "hmcn"
    run = hmcn.adapt(learner, family.sample(100, seed=1))

Shapes: N tasks, B steps of a task, S observations, A actions, P weights of a policy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import hmcn
import hmcn_departures as departures
import hmcn_files
import hmcn_parts as parts
from hmcn_nets import Adam, Stack, count_weights
from hmcn_parts import Evaluation, Snapshot
from hmcn_rollouts import (
    Actions,
    Array,
    Episodes,
    NewTasks,
    Steps,
    Tasks,
    floats,
    horizon_of,
    require,
    rollout,
    taken,
)
from hmcn_scales import Scales
from hmcn_settings import group

setting = group("baselines")


@dataclass(frozen=True)
class Settings(hmcn.Settings):
    """HMCN's settings, and those that only a baseline has."""

    family_tables = "settings", "baseline_settings"

    ac_rate: float = setting(0.005, "AC: learning rate of the critic", 0, 1e3, paper=1e-4)
    maml_rate: float = setting(30.0, "MAML: inner step size, times the horizon", 0, 1e3)
    maml_kl: float = setting(0.0, "MAML: KL limit of an outer step; 0: from the horizon", paper=0.01)
    maml_updates: int = setting(60, "MAML: outer steps", 1, 10**5)
    first_order: bool = setting(False, "MAML: drop the second-order term")

    def fitted_to(self, horizon: int) -> Any:
        """Also settle MAML's KL limit, which is Finn's except in one-step tasks.

        There, his steps soon make the start favour one action, as they give no credit for exploring.
        """
        kl = self.maml_kl or (1e-4 if horizon == 1 else 0.01)
        return replace(super().fitted_to(horizon), maml_kl=kl)


# ------------------------------------------- Meta-Critic -------------------------------------------


class MetaCritic(hmcn.HMCN):
    """Sung et al. 2017: one network reads (s, a, k). It is HMCN without the basic critic."""

    name = "mc"

    def make_basic_critic(self, rng: Generator) -> tuple[nn.Module, int]:
        if not self.settings.regression:
            return nn.Identity(), self.scales.n_inputs
        feature_net, _ = super().make_basic_critic(rng)
        return WithFeatures(feature_net), self.scales.n_inputs


class WithFeatures(nn.Module):
    """Passes (s, a) on to the meta-critic. The features that follow are for the regression alone."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, pairs: Tensor) -> Tensor:
        return torch.cat([pairs, self.net(pairs)], -1)


# ------------------------------------------- Actor-critic -------------------------------------------


class TaskCritics:
    """A small critic of its own for each of N tasks, with the replay that it learns from."""

    def __init__(self, learner: parts.Learner, new: NewTasks, settings: Settings, rng: Generator) -> None:
        self.actions = learner.actions
        self.settings = settings
        self.scales = Scales(learner.n_observations, self.actions, settings, new.n)
        n_inputs = self.scales.n_inputs
        self.nets = Stack.fresh([n_inputs, 20, 1], new.n, self.actions, rng)
        self.adam = Adam([self.nets.weights], settings.momentum)
        shape = (n_inputs, settings.basic_outputs)
        self.projection = floats(rng.normal(0, 2 / n_inputs**0.5, shape))
        self.widths = [learner.n_observations, self.actions.size, 1, learner.n_observations, 1, 1]
        self.replay = parts.Replay(new.n, settings.trials * new.horizon, sum(self.widths))
        self.run = min(settings.segment, new.horizon)  # steps are replayed in runs, for the trace to follow

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Evaluation:
        """Do as HMCN.evaluate does, without k. Nothing is meta-trained, so the features are random."""
        pairs = self.scales.inputs(states, actions)  # [N, B, C, inputs]
        q = self.nets(pairs.flatten(1, 2)).reshape(pairs.shape[:3])
        features = torch.sin(pairs[:, :1] @ self.projection)  # only play needs them, and it has B = 1
        return Evaluation(self.scales.value(q), features)

    def remember(self, steps: Steps) -> None:
        self.scales.update(steps)
        encoded = steps._replace(actions=taken(steps, self.actions)[:, :, 0])
        shape = (*steps.valid.shape, -1)
        columns = [column.float().view(shape) for column in encoded[:-1]]  # all but `valid`
        self.replay.add(torch.cat(columns, -1), steps.valid)

    def recall(self, rng: Generator) -> Steps:
        rows = self.replay.sample(max(1, 64 // self.run), rng, self.run)
        states, encoded, rewards, next_states, terminated, ended = rows.split(self.widths, -1)
        actions = torch.from_numpy(self.actions.decode(encoded.numpy()))
        ended = ended[..., 0] > 0
        ended[:, self.run - 1 :: self.run] = True  # the next run comes from elsewhere
        valid = torch.ones_like(ended)
        terminated = terminated[..., 0] > 0
        return Steps(states, actions, rewards[..., 0], next_states, terminated, ended, valid)


class ActorCritic(parts.Learner):
    """AC (Eq. 4 and 5): an actor and a critic from scratch, for each new task on its own."""

    name = "ac"
    Settings = Settings

    def check_training(self, horizon: int) -> None:
        """AC has no stage 1."""

    def stage_2(self, new: NewTasks, settings: Any, rng: Generator, shuffled: bool) -> Iterator[Snapshot]:
        if settings.guided and new.horizon == 1:  # its critic often changes its mind, and the actor must too
            settings = replace(settings, adapt_steps=min(4 * settings.adapt_steps, 10**4))
        critics = TaskCritics(self, new, settings, rng)
        actors = hmcn.Actors(self, new.n, critics.scales, settings, rng)
        player = hmcn.choose_player(self, new.n, actors)
        seen = parts.Replay(new.n, settings.trials * new.horizon, self.n_observations)
        no_k = torch.empty(new.n, 1, 0)
        q_function = partial(critics.evaluate, no_k)

        # A critic that knows nothing needs some random play, and one new step needs few updates.
        random_trials = 3 if settings.guided else 10
        updates = min(settings.adapt_steps, 8 * new.horizon) if settings.guided else settings.adapt_steps
        rates = departures.falling_rates(settings.ac_rate, updates, settings)
        yield Snapshot(actors.exported())

        for trial in range(1, settings.trials + 1):
            epsilon = hmcn.trial_epsilon(trial, settings, random_trials)
            steps = new.trial(player.policy(q_function, epsilon))
            seen.add(steps.states, steps.valid)
            critics.remember(steps)
            for rate in rates:  # Eq. 5
                loss = hmcn.critic_loss(critics, player, critics.recall(rng), no_k, no_k)
                critics.adam.descend(new.n * loss, rate)  # a sum over tasks keeps them apart
            parts.require_bounded(loss, "critic")

            scored = parts.is_scored(trial, settings.trials)
            if scored or player is actors:
                hmcn.teach(actors, q_function, seen, kept_states=torch.empty(0))  # Eq. 4
            if scored:
                yield Snapshot(actors.exported())


# ----------------------------------------------- MAML -----------------------------------------------


class Batch(NamedTuple):
    """Whole episodes as a policy gradient needs them: each task's B steps in one row."""

    states: Tensor  # [N, B, S], standard
    actions: Tensor  # [N, B, A], encoded
    weight: Tensor  # [N, B], sums to 1 for each task; 0 in the padding
    advantage: Tensor  # [N, B], standardised for each task
    horizon: int

    def first(self, n: int) -> Batch:
        states, actions, weight, advantage = (column[:n] for column in self[:4])
        return Batch(states, actions, weight, advantage, self.horizon)


def advantages(returns: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """Subtract each task's linear baseline from its returns (Duan et al. 2016), and standardise."""

    def standardise(x: Tensor, least: float) -> Tensor:
        x = x - x[:, :1]  # a constant becomes exactly 0
        x = x - (weight * x).sum(1, keepdim=True)
        variance = (weight * x**2).sum(1, keepdim=True)
        return x / (variance.sqrt() + least)

    returns = standardise(returns.double(), 1e-30)  # [N, B, 1]
    x = standardise(features.double(), 1e-30)  # [N, B, features]
    ridge = 1e-4 * torch.eye(x.shape[-1])
    gram = x.mT @ (weight * x)
    moments = x.mT @ (weight * returns)
    fit = torch.linalg.solve(gram + ridge, moments)
    return standardise(returns - x @ fit, 1e-8).float()


def conjugate_gradients(times: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Take five steps towards the x with times(x) = target."""
    x = torch.zeros_like(target)
    residual = target
    direction = target
    for _ in range(5):
        product = times(direction)
        error = residual.square().sum()
        curvature = (direction * product).sum()
        if curvature <= 1e-20:
            break
        x = x + error / curvature * direction
        residual = residual - error / curvature * product
        direction = residual + residual.square().sum() / error * direction
    return x


def trials_per_step(horizon: int) -> int:
    return int(np.clip(1000 // horizon, 2, 25))


class MAML(parts.Learner):
    """Finn et al. 2017: a 2 x 100 policy, placed so that one policy-gradient step fits a task."""

    name = "maml"
    Settings = Settings

    def __init__(self, n_observations: int, actions: Actions, settings: Any) -> None:
        super().__init__(n_observations, actions, settings)
        self.actor_sizes = [n_observations, 100, 100, actions.size]
        fresh = Stack.fresh(self.actor_sizes, 1, actions, settings.rng("first weights"))
        self.start = nn.Parameter(fresh.weights)  # [1, P]

    def check_training(self, horizon: int) -> None:
        n, trials = self.batch_sizes(horizon)
        least = 3 * n * trials * horizon
        require(least <= self.settings.max_steps, f"MAML needs max_steps of {least:,} or more")
        held = n * self.floats_in_stage_2(horizon, self.settings)
        parts.require_fits(held, "one step of MAML", "lower the horizon or the size of observations")

    def batch_sizes(self, horizon: int) -> tuple[int, int]:
        """Return the number of tasks for an outer step, and of trials for an inner one."""
        trials = trials_per_step(horizon)
        wanted = np.clip(20_000 // (trials * horizon), 20, 100)
        room = parts.MAX_FLOATS // self.floats_in_stage_2(horizon, self.settings)
        return int(np.clip(room, 5, wanted)), trials

    def floats_in_stage_2(self, horizon: int, settings: Any) -> int:
        trials = trials_per_step(horizon)
        weights = sum(count_weights(self.actor_sizes))
        return 8 * weights + 10 * trials * horizon * sum(self.actor_sizes)

    def stack(self, weights: Tensor) -> Stack:
        return Stack(self.actor_sizes, weights, self.actions)

    def exported(self, weights: Tensor) -> Stack:
        """Return policies that take raw observations."""
        return self.stack(weights).unscaled(self.scales)

    def batch(self, rollouts: list[Steps], n: int, horizon: int) -> Batch:
        """Join rollouts of whole episodes. In each, the n tasks have equal runs of consecutive rows."""

        def joined(column: Callable[[Steps], Tensor]) -> Tensor:  # [N, B, features]
            pieces = []
            for steps in rollouts:
                per_task = steps.valid.numel() // n
                pieces.append(column(steps).reshape(n, per_task, -1))
            return torch.cat(pieces, 1)

        def returns_of(steps: Steps) -> Tensor:
            rewards = steps.rewards.where(steps.valid, 0)
            return parts.discounted(rewards, self.settings.gamma, steps.ended)

        valid = joined(lambda steps: steps.valid)
        order = (~valid[..., 0]).byte().argsort(stable=True)  # the padding goes last, and most of it is cut
        order = order[:, : valid.sum(1).max()]

        def packed(column: Callable[[Steps], Tensor]) -> Tensor:
            cleaned = joined(column).where(valid, 0)
            return cleaned.take_along_dim(order[..., None], 1)

        states = self.scales.standard(packed(lambda steps: steps.states))
        actions = packed(lambda steps: taken(steps, self.actions))
        clock = packed(lambda steps: steps.valid.cumsum(1) / horizon)
        mask = packed(lambda steps: steps.valid).double()
        weight = mask / mask.sum(1, keepdim=True)
        sketch = states @ self.scales.sketch
        features = torch.cat([sketch, sketch**2, clock, clock**2, clock**3], -1)
        advantage = advantages(packed(returns_of), features, weight)
        return Batch(states, actions, weight[..., 0].float(), advantage[..., 0], horizon)

    def inner_step(self, weights: Tensor, batch: Batch, second_order: bool = False) -> Tensor:
        """Take one REINFORCE step for each task, from `weights` [N, P]."""
        outputs = self.stack(weights)(batch.states)
        log_likelihood = self.actions.log_likelihood(outputs, batch.actions)
        gain = (batch.weight * batch.advantage * log_likelihood).sum()
        (gradient,) = torch.autograd.grad(gain, weights, create_graph=second_order)
        return weights + self.settings.maml_rate / batch.horizon * gradient

    def objective(self, start: Tensor, before: Batch, after: Batch, old: Tensor) -> tuple[Tensor, Tensor]:
        """Return TRPO's surrogate gain and KL divergence, of the adapted policies against `old` outputs."""
        n = len(old)
        adapted = self.inner_step(start.expand(n, -1), before, not self.settings.first_order)
        outputs = self.stack(adapted)(after.states)
        log_new = self.actions.log_likelihood(outputs, after.actions)
        log_old = self.actions.log_likelihood(old, after.actions)
        ratio = (log_new - log_old).exp()
        gain = (after.weight * after.advantage * ratio).sum() / n
        kl = (after.weight * self.actions.divergence(old, outputs)).sum() / n
        return gain, kl

    def outer_step(self, before: Batch, after: Batch, old: Tensor) -> None:
        """Take a step of TRPO: the natural gradient by conjugate gradients, then a line search."""
        gain, _ = self.objective(self.start, before, after, old)
        (gradient,) = torch.autograd.grad(gain, self.start)
        parts.require_bounded(gradient.norm(), "policy")
        few = len(old) // 5  # the curvature is the costly part, and needs fewer tasks
        _, kl = self.objective(self.start, before.first(few), after.first(few), old[:few])
        (slope,) = torch.autograd.grad(kl, self.start, create_graph=True)

        def fisher_times(vector: Tensor) -> Tensor:
            (product,) = torch.autograd.grad((slope * vector).sum(), self.start, retain_graph=True)
            return product + 0.01 * vector

        limit = self.settings.maml_kl
        step = conjugate_gradients(fisher_times, gradient)
        step *= (2 * limit / ((step * gradient).sum() + 1e-12)).sqrt()
        for _ in range(10):
            new_gain, kl = self.objective(self.start + step, before, after, old)
            if new_gain > gain and kl <= limit:
                self.start.data += step
                return
            to_limit = (0.9 * limit / kl.detach()).sqrt()  # the divergence grows as the step's square
            at_most = 0.9 if kl > limit else 0.6
            step *= to_limit.nan_to_num(0.1).clamp(0.1, at_most)

    def meta_train(self, family: Tasks, progress: parts.Progress) -> None:
        settings = self.settings
        rng = settings.rng("stage 1")
        log = parts.Log(self, settings.maml_updates, progress)
        horizon = horizon_of(family)
        n, trials = self.batch_sizes(horizon)
        pool = family.sample(settings.train_tasks or n * settings.maml_updates, rng)

        def play(weights: Tensor, task: Array) -> Steps:
            policy = self.exported(weights).policy(rng, explore=True)
            rows = task.repeat(trials) % len(pool)
            with Episodes(pool, rows, rng) as episodes:
                steps = rollout(episodes, policy)
            self.train_steps += int(steps.valid.sum())
            return steps

        self.scales.update(play(self.start.expand(n, -1), np.arange(n)))
        for update in range(settings.maml_updates):
            if self.train_steps + 2 * n * trials * horizon > settings.max_steps:
                break
            task = np.arange(update * n, (update + 1) * n)
            weights = self.start.expand(n, -1)
            before = self.batch([play(weights, task)], n, horizon)
            adapted = self.inner_step(weights, before).detach()
            steps = play(adapted, task)
            after = self.batch([steps], n, horizon)
            old = self.stack(adapted)(after.states)
            self.outer_step(before, after, old)
            log.end_update(steps=0)  # `play` has counted them
            log.end_round(steps.rewards.sum(1).numpy())

    def stage_2(self, new: NewTasks, settings: Any, rng: Generator, shuffled: bool) -> Iterator[Snapshot]:
        """Each inner step uses `trials_per_step` trials. A score taken sooner uses the trials so far."""
        base = self.start.detach().expand(new.n, -1)
        rollouts: list[Steps] = []
        player = self.exported(base)
        yield Snapshot(player)

        for trial in range(1, settings.trials + 1):
            rollouts.append(new.trial(player.policy(rng, explore=True)))
            scored = parts.is_scored(trial, settings.trials)
            complete = len(rollouts) == trials_per_step(new.horizon)
            if scored or complete:
                batch = self.batch(rollouts, new.n, new.horizon)
                base.requires_grad_()
                weights = self.inner_step(base, batch).detach()
                parts.require_bounded(weights.abs().max(), "policy")
                if trial > len(rollouts):
                    weights = self.restrained(base.detach(), weights, batch)
                adapted = self.exported(weights)
            if scored:
                yield Snapshot(adapted)
            if complete:
                base = weights
                player = adapted
                rollouts = []

    def restrained(self, base: Tensor, weights: Tensor, batch: Batch) -> Tensor:
        """Shorten a later step to a KL divergence of about 0.03. Only the first was trained to fit."""
        old = self.stack(base)(batch.states)
        new = self.stack(weights)(batch.states)
        kl = (batch.weight * self.actions.divergence(old, new)).sum(1, keepdim=True)  # [N, 1]
        share = (0.03 / kl.clamp(min=0.03)).sqrt()
        return base.lerp(weights, share)


# --------------------------------------- All four algorithms ---------------------------------------

ALGORITHMS: dict[str, Any] = {kind.name: kind for kind in (ActorCritic, MAML, MetaCritic, hmcn.HMCN)}


@parts.library_call()
def train(algorithm: str, family: Tasks, *, progress: parts.Progress = parts.ignore, **overrides: Any) -> Any:
    """Run stage 1 of "ac" (which has none), "maml", "mc" or "hmcn". Pass the result to `hmcn.adapt`."""
    require(algorithm in ALGORITHMS, f"algorithm must be one of {list(ALGORITHMS)}, not {algorithm!r}")
    kind = ALGORITHMS[algorithm]
    if issubclass(kind, hmcn.HMCN):
        return hmcn.meta_train(family, kind=kind, progress=progress, **overrides)
    learner = kind.untrained(family, **overrides)
    if kind is MAML:
        learner.meta_train(family, progress)
    return learner.requires_grad_(False)


def load(path: str | Path) -> Any:
    """Read what `hmcn.save` wrote, for any of the four algorithms."""
    return hmcn_files.load(path, list(ALGORITHMS.values()))
