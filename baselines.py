"""The paper's three baselines, as plain as HMCN and on the same rollout, scoring and settings.

    learner = baselines.train("maml", family, seed=0)     # or "ac", "mc", "hmcn", "hmcn+"
    run = hmcn.adapt(learner, family.sample(100, seed=1))

Shapes: N tasks, B steps of a task, S observations, A actions, P weights of a policy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.autograd import grad

import hmcn
import hmcn_core as core
import hmcn_plus
from hmcn_core import Array, Stack, Steps, require, require_bounded, setting


@dataclass(frozen=True)
class Settings(hmcn.Settings):
    """HMCN's settings, and those that only a baseline has."""

    family_tables = "settings", "hmcn_settings", "baseline_settings"

    adapt_rate: float = 0.004
    ac_rate: float = setting(0.005, "AC: learning rate of the critic", 0, 1e3, paper=1e-4)
    ac_gamma: float = setting(0.9, "AC: discount factor", 0, 0.9999, paper=0.99)
    maml_rate: float = setting(0.0, "MAML: inner step size, times the horizon; 0: measured", 0, 1e3)
    maml_kl: float = setting(0.0, "MAML: KL limit of an outer step; 0: from the horizon", paper=0.01)
    maml_updates: int = setting(60, "MAML: outer steps", 1, 10**5)
    first_order: bool = setting(False, "MAML: drop the second-order term")

    def fitted_to(self, horizon: int) -> hmcn.Settings:
        """Also settle MAML's KL limit, which is Finn's except in one-step tasks.

        There, his steps soon make the start favour one action, as they give no credit for exploring.
        """
        kl = self.maml_kl or (1e-4 if horizon == 1 else 0.01)
        return super().fitted_to(horizon).but(maml_kl=kl)


# ------------------------------------------- Meta-Critic -------------------------------------------


class MetaCritic(hmcn.HMCN):
    """Sung et al. 2017: one network reads (s, a, k). It is HMCN without the basic critic."""

    name = "mc"

    def build(self, rng: Generator) -> None:
        super().build(rng)
        del self.basic_critic
        inputs = self.n_observations + self.actions.size + self.settings.embedding
        hidden = [self.settings.meta_width] * self.settings.meta_depth
        self.meta_critic = core.MLP([inputs, *hidden, 1], rng)

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        q = self.meta_critic(states[:, :, None], actions / self.scales.action_spread, k[:, :, None])
        return self.scales.value(q[..., 0])


# ------------------------------------------- Actor-critic -------------------------------------------


class ActorCritic(core.Learner):
    """AC (Eq. 4 and 5): an actor and a critic from scratch, for each new task on its own."""

    name = "ac"
    settings_class = Settings
    STAGE_2 = *hmcn.STAGE_2, "actor_width", "actor_depth", "ac_rate", "ac_gamma"

    def build(self, rng: Generator) -> None:
        pairs = self.actions.size * (self.n_observations + self.actions.size)
        require(pairs <= 2e6, f"actions x (observations + actions) is {pairs:,}; AC's limit is 2 million")

    def stage_2(self, n: int, settings: Settings, rng: Generator) -> core.Stage2:
        return FromScratch(self, n, settings, rng)


class FromScratch(hmcn.Stage2):
    """Table 2, where each task has a small critic of its own, which learns from a replay of its trials."""

    settings: Settings

    def start(self, n: int) -> None:
        self.actors = hmcn.Actors(self.learner, n, self.settings, self.rng)
        self.actors.scales = self.scales = self.learner.new_scales(n)
        size = self.learner.n_observations
        space = self.learner.actions
        self.critics = Stack.fresh([size + space.size, self.settings.basic_width, 1], n, space, self.rng)
        self.adam = hmcn.Adam([self.critics.weights])
        self.widths = [size, 1 if space.discrete else space.size, 1, size, 1]
        self.replay = core.Replay(n, sum(self.widths))

    def q_function(self, states: Tensor, actions: Tensor) -> Tensor:
        shape = *states.shape[:2], actions.shape[-2], -1
        actions = actions / self.scales.action_spread
        pairs = torch.cat([states[:, :, None].expand(shape), actions.expand(shape)], -1)  # [N, B, C, S + A]
        return self.scales.value(self.critics(pairs.flatten(1, 2)).reshape(shape[:3]))

    def read(self, steps: Steps) -> core.QFunction:
        """Train the critics by Eq. 5."""
        settings = self.settings
        if settings.scaled:
            self.scales.update(steps, settings.ac_gamma)
        self.replay.add(torch.dstack(steps[:5]).float(), steps.valid)
        for _ in range(settings.adapt_steps):
            loss = hmcn.critic_loss(
                self.q_function, self.q_function, self.actors, self.recall(), settings.ac_gamma
            )
            self.adam.descend(len(self.k) * loss, settings.ac_rate)  # a sum over tasks keeps them apart
        require_bounded(loss, "critic")
        return self.q_function

    def recall(self) -> Steps:
        states, actions, rewards, next_states, stops = self.replay.sample(32, self.rng).split(self.widths, -1)
        if self.learner.actions.discrete:
            actions = actions[..., 0].long()
        terminated = stops[..., 0] > 0
        return Steps(states, actions, rewards[..., 0], next_states, terminated, terminated, terminated | True)


# ----------------------------------------------- MAML -----------------------------------------------

NOISE = 0.5  # the standard deviation that a continuous policy's trials add before the tanh
RATES = 30, 100, 300, 10, 3, 1, 0.3, 0.1, 0.03, 0.01  # what stage 1 tries as `maml_rate`


class Batch(NamedTuple):
    """Whole episodes as a policy gradient needs them: each task's B steps in one row."""

    states: Tensor  # [N, B, S], standard
    actions: Tensor  # [N, B, A], encoded
    weight: Tensor  # [N, B], sums to 1 for each task; 0 in the padding
    advantage: Tensor  # [N, B], standardised for each task

    def first(self, n: int) -> "Batch":
        return Batch(*(column[:n] for column in self))


def advantages(returns: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """Subtract each task's linear baseline from its returns (Duan et al. 2016), and standardise."""

    def standardise(x: Tensor, least: float = 1e-30) -> Tensor:
        x = x.double() - x[:, :1]  # a constant becomes exactly 0
        x = x - (weight * x).sum(1, keepdim=True)
        variance = (weight * x**2).sum(1, keepdim=True)
        return x / (variance.sqrt() + least)

    returns = standardise(returns)  # [N, B, 1]
    x = standardise(features)  # [N, B, features]
    ridge = 1e-4 * torch.eye(x.shape[-1])
    weighted = (weight * x).mT
    fit = torch.linalg.solve(weighted @ x + ridge, weighted @ returns)
    return standardise(returns - x @ fit, 1e-8).float()


def conjugate_gradients(times: Callable, target: Tensor) -> Tensor:
    """Take five steps towards the x with times(x) = target."""
    x = torch.zeros_like(target)
    residual = direction = target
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


class MAML(core.Learner):
    """Finn et al. 2017: a 2 x 100 policy, placed so that one policy-gradient step fits a task."""

    name = "maml"
    settings_class = Settings
    settings: Settings

    def build(self, rng: Generator) -> None:
        self.sizes = [self.n_observations, 100, 100, self.actions.size]
        self.start = nn.Parameter(Stack.fresh(self.sizes, 1, self.actions, rng).weights)  # [1, P]

    def actor_sizes(self, settings: Settings) -> list[int]:
        return self.sizes

    def batch_sizes(self) -> tuple[int, int]:
        """Return the number of tasks for an outer step, and of trials for an inner one."""
        trials = int(np.clip(1000 // self.horizon, 2, 25))
        wanted = np.clip(20_000 // (trials * self.horizon), 20, 100)
        rows = trials * self.horizon + 800  # a task's copies of the weights take as much as 800 steps
        room = 10**8 // (rows * sum(self.sizes))
        return int(np.clip(room, 5, wanted)), trials

    def planned_steps(self) -> int:
        """Return the least that it needs. It stops early rather than pass `max_steps`."""
        n, trials = self.batch_sizes()
        batches = 3 if self.settings.maml_rate else 3 + len(RATES)  # one sets the scales, two make an update
        return batches * n * trials * self.horizon

    def stack(self, weights: Tensor) -> Stack:
        return Stack(self.sizes, weights, self.actions)

    def exported(self, weights: Tensor) -> Stack:
        """Return policies that take raw observations."""
        return self.stack(weights).unscaled(self.scales)

    def explore(self, actors: Stack, rng: Generator, observations: Array, playing: Array) -> Array:
        outputs = actors.outputs(observations)
        if not self.actions.discrete:
            outputs = rng.normal(outputs, NOISE)
        return self.actions.sample(outputs, rng)

    def log_likelihood(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Return the log-probability that `explore` takes encoded `actions`, [N, B], up to a constant."""
        if self.actions.discrete:
            return (actions * self.actions.log_policy(outputs)).sum(-1)
        return -self.divergence(actions.clamp(-0.9999999, 0.9999999).atanh(), outputs)

    def divergence(self, old: Tensor, new: Tensor) -> Tensor:
        """Return the KL divergence of `explore` between two sets of outputs, [N, B]."""
        if self.actions.discrete:
            old = self.actions.log_policy(old)
            return (old.exp() * (old - self.actions.log_policy(new))).sum(-1)
        return (new - old).square().sum(-1) / (2 * NOISE**2)

    def batch(self, rollouts: list[Steps], n: int) -> Batch:
        """Join rollouts of whole episodes. In each, the n tasks have equal runs of consecutive rows."""
        pieces = []
        for steps in rollouts:
            returns = core.discounted(steps.rewards, self.settings.gamma * ~steps.ended)
            clock = steps.valid.cumsum(1) / self.horizon
            columns = [steps.states, self.actions.encode(steps.actions), returns, clock, steps.valid]
            piece = torch.dstack(columns).where(steps.valid[..., None], 0)
            pieces.append(piece.view(n, -1, piece.shape[-1]))
        rows = torch.cat(pieces, 1)  # [N, B, S + A + 3]

        valid = rows[..., -1:].long()
        order = (-valid).argsort(dim=1, stable=True)  # the padding goes last
        rows = rows.take_along_dim(order[:, : valid.sum(1).max()], 1)  # and most of it is cut
        states, actions, returns, clock, mask = rows.tensor_split([self.n_observations, -3, -2, -1], -1)
        states = self.scales.standard(states)
        weight = mask.double() / mask.sum(1, keepdim=True)
        sketch = states @ self.scales.sketch
        features = torch.cat([sketch, sketch**2, clock, clock**2, clock**3], -1)
        advantage = advantages(returns, features, weight)
        return Batch(states, actions, weight[..., 0].float(), advantage[..., 0])

    def inner_step(self, weights: Tensor, batch: Batch, second_order: bool = False) -> Tensor:
        """Take one REINFORCE step for each task, from `weights` [N, P]."""
        outputs = self.stack(weights)(batch.states)
        gain = (batch.weight * batch.advantage * self.log_likelihood(outputs, batch.actions)).sum()
        (gradient,) = grad(gain, weights, create_graph=second_order)
        return weights + self.settings.maml_rate / self.horizon * gradient

    def objective(self, start: Tensor, before: Batch, after: Batch, old: Tensor) -> tuple[Tensor, Tensor]:
        """Return TRPO's surrogate gain and KL divergence, of the adapted policies against `old` outputs."""
        n = len(old)
        adapted = self.inner_step(start.expand(n, -1), before, not self.settings.first_order)
        outputs = self.stack(adapted)(after.states)
        log_ratio = self.log_likelihood(outputs, after.actions) - self.log_likelihood(old, after.actions)
        gain = (after.weight * after.advantage * log_ratio.exp()).sum() / n
        kl = (after.weight * self.divergence(old, outputs)).sum() / n
        return gain, kl

    def outer_step(self, before: Batch, after: Batch, old: Tensor) -> None:
        """Take a step of TRPO: the natural gradient by conjugate gradients, then a line search."""
        gain, _ = self.objective(self.start, before, after, old)
        (gradient,) = grad(gain, self.start)
        require_bounded(gradient.norm(), "policy")
        few = len(old) // 5  # the curvature is the costly part, and needs fewer tasks
        _, kl = self.objective(self.start, before.first(few), after.first(few), old[:few])
        (slope,) = grad(kl, self.start, create_graph=True)

        def fisher_times(vector: Tensor) -> Tensor:
            (product,) = grad(slope, self.start, vector, retain_graph=True)
            return product + 0.01 * vector  # with Finn's 1e-5, the start comes to favour one of two arms

        limit = self.settings.maml_kl
        step = conjugate_gradients(fisher_times, gradient)
        step *= (2 * limit / ((step * gradient).sum() + 1e-12)).sqrt()
        for _ in range(15):
            new_gain, kl = self.objective(self.start + step, before, after, old)
            if new_gain > gain and kl <= limit:
                self.start.data += step
                return
            to_limit = (0.9 * limit / kl.detach()).sqrt()  # the divergence grows as the step's square
            step *= to_limit.nan_to_num(0.1).clamp(0.1, 0.8)

    def stage_1(self, family: core.Tasks, progress: core.Progress) -> None:
        settings = self.settings
        rng = settings.rng("stage 1")
        log = core.Log(self, settings.maml_updates, progress)
        n, trials = self.batch_sizes()
        weights = self.start.expand(n, -1)  # a view, so it follows the outer steps

        def play(weights: Tensor, rng: Generator = rng) -> Steps:
            """Play this round's tasks."""
            episodes = core.Episodes(pool, task.repeat(trials), rng)
            steps = core.rollout(episodes, partial(self.explore, self.exported(weights), rng))
            self.train_steps += int(steps.valid.sum())
            return steps

        for pool, task in core.rounds(family, settings.maml_updates, n, settings.train_tasks, rng):  # noqa: B007
            if self.train_steps + 2 * n * trials * self.horizon > settings.max_steps:
                break
            if settings.scaled and log.done == 0:
                self.scales.update(play(weights), settings.gamma)
            before = self.batch([play(weights)], n)
            if not self.settings.maml_rate:
                self.measure_rate(weights, before, play)
            adapted = self.inner_step(weights, before).detach()
            steps = play(adapted)
            after = self.batch([steps], n)
            self.outer_step(before, after, self.stack(adapted)(after.states))
            log.end_update()
            log.end_round(steps.rewards.sum(1).mean().item())

    def measure_rate(self, weights: Tensor, before: Batch, play: Callable) -> None:
        """Settle on the rate whose adapted policies earn most. The first stays unless one surely beats it."""
        n = len(weights)
        earned = []
        for rate in RATES:
            self.settings = self.settings.but(maml_rate=rate)
            steps = play(self.inner_step(weights, before), self.settings.rng("stage 2"))  # with the same luck
            earned.append(steps.rewards.view(n, -1).sum(1))
        lead = torch.stack(earned) - earned[0]  # [rates, N]
        sure_lead = lead.mean(1) - 3 * lead.std(1) / n**0.5  # less three standard errors
        self.settings = self.settings.but(maml_rate=RATES[sure_lead.argmax()])

    def stage_2(self, n: int, settings: Settings, rng: Generator) -> core.Stage2:
        return InnerSteps(self, n, settings, rng)


class InnerSteps(core.Stage2):
    """MAML's stage 2. Each step uses as many trials as in stage 1. A score taken sooner uses those so far."""

    learner: MAML
    first_step = True

    def start(self, n: int) -> None:
        self.play_from(self.learner.start.detach().expand(n, -1))

    def play_from(self, weights: Tensor) -> None:
        self.base = weights
        self.players = self.learner.exported(weights)
        self.rollouts: list = []

    def act(self, observations: Array, playing: Array) -> Array:
        return self.learner.explore(self.players, self.rng, observations, playing)

    def learn(self, steps: Steps) -> None:
        self.rollouts.append(steps)
        _, trials = self.learner.batch_sizes()
        if len(self.rollouts) == trials:
            self.play_from(self.stepped())
            self.first_step = False

    def taught_actors(self) -> Stack:
        return self.learner.exported(self.stepped()) if self.rollouts else self.players

    @torch.enable_grad()
    def stepped(self) -> Tensor:
        """Take a step. A later one is cut to a KL divergence of 0.03: only the first was trained to fit."""
        maml = self.learner
        batch = maml.batch(self.rollouts, len(self.base))
        weights = maml.inner_step(self.base.detach().requires_grad_(), batch).detach()
        require_bounded(weights, "policy")
        if self.first_step:
            return weights
        old = maml.stack(self.base)(batch.states)
        new = maml.stack(weights)(batch.states)
        kl = (batch.weight * maml.divergence(old, new)).sum(1, keepdim=True)  # [N, 1]
        return self.base.lerp(weights, (0.03 / kl.clamp(min=0.03)).sqrt())


# --------------------------------------- All five algorithms ---------------------------------------

KINDS: tuple = ActorCritic, MAML, MetaCritic, hmcn.HMCN, hmcn_plus.HMCNPlus
ALGORITHMS = {kind.name: kind for kind in KINDS}
load = core.load


def train(algorithm: str, family: core.Tasks, **overrides: Any) -> Any:
    """Run stage 1 of "ac" (which has none), "maml", "mc", "hmcn" or "hmcn+". Pass the result to `adapt`."""
    require(algorithm in ALGORITHMS, f"algorithm must be one of {list(ALGORITHMS)}, not {algorithm!r}")
    return ALGORITHMS[algorithm].trained(family, **overrides)
