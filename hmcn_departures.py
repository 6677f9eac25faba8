"""Where the default departs from the paper. Read hmcn.py first: under `preset="paper"`, all this is idle.

There is a section for each group of settings. docs/method.md gives the reasons, and
docs/results.md measures what each departure is worth.

Shapes: N tasks, T steps, B states, C candidate actions, D features, O outcomes, K entries of k.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from hmcn_nets import Adam, Stack, mlp
from hmcn_parts import SURVEY_SEGMENTS, Evaluation, Learner, QFunction, RandomActions, discounted
from hmcn_rollouts import Array, Episodes, Policy, Steps, Tasks, floats, random_policy, rollout, taken
from hmcn_scales import Scales

# --------------------------------------------- Inputs ---------------------------------------------
#
# hmcn_scales.Scales standardises the inputs and adds the sines. Here it gets its data.


class Notes(nn.Module):
    """What a critic keeps from stage 1, besides its weights and scales."""

    def __init__(self, n_observations: int, settings: Any) -> None:
        super().__init__()
        self.own_units: Tensor = nn.Buffer(torch.tensor(False))  # see RewardUnits
        self.states: Tensor = nn.Buffer(torch.zeros(settings.kept_states, n_observations))  # for teaching


def take_notes(critic: Any, steps: Steps, rng: Generator) -> None:
    """Update the scales, and replace a few of the kept states, or at first all of them."""
    critic.scales.update(steps)
    kept = critic.notes.states
    count = math.ceil(len(kept) / 128) if kept.any() else len(kept)
    places = rng.permutation(len(kept))[:count]
    states = steps.states.flatten(0, 1)
    kept[places] = states[rng.integers(len(states), size=count)]


def survey(critic: Any, pool: Tasks, rng: Generator) -> None:
    """Play at random before stage 1, to see if the tasks pay in different units and to set the scales."""
    settings = critic.settings
    if not settings.scaled:
        return
    sizes = []
    policy = random_policy(critic.actions, rng)
    task = np.arange(settings.actors) % len(pool)
    with Episodes(pool, task, rng) as episodes:
        for _ in range(SURVEY_SEGMENTS):
            steps = rollout(episodes, policy, settings.segment, restart=True)
            critic.train_steps += steps.valid.numel()
            size = steps.rewards.abs()
            sizes.append(size.where(size > 0, torch.nan))
    typical = torch.cat(sizes, 1).nanmedian(1).values  # [N], of each task's nonzero rewards
    low, high = typical.nanquantile(floats([0.05, 0.95]))
    critic.notes.own_units = high > 25 * low
    last_segment = RewardUnits(critic).convert(steps)  # enough for a start, as every update adds one
    critic.scales.update(last_segment)


class RewardUnits:
    """If tasks pay on very different scales, each one's unit is its largest reward so far.

    Otherwise the tasks that pay little would be too faint to count in the critic's loss.
    """

    def __init__(self, critic: Any) -> None:
        self.needed = bool(critic.notes.own_units)
        self.unit = torch.full((1, 1), 1e-30)

    def convert(self, steps: Steps) -> Steps:
        if not self.needed:
            return steps
        rewards = steps.rewards.where(steps.valid, 0)
        largest = rewards.abs().amax(1, keepdim=True)
        self.unit = self.unit.maximum(largest)
        return steps._replace(rewards=steps.rewards / self.unit)


# -------------------------------------------- Inference --------------------------------------------
#
# An LSTM has to learn how to weigh evidence, and that takes it many thousands of tasks. Bayesian linear
# regression knows how (as in ALPaCA, Harrison et al. 2018). For a state and an action, the basic critic
# gives the outcomes that are usual in the family, and some features. For each task, the regression
# fits to those features how the outcomes of its steps so far differed from the usual ones.


def outcomes_of(steps: Steps, scales: Scales) -> Tensor:
    """Return each step's change of state, reward and termination in standard units, [N, T, O]."""
    _, changes, rewards, terminated = scales.standard_columns(steps)
    return torch.cat([changes @ scales.sketch, rewards, terminated], -1)


def count_outcomes(scales: Scales) -> int:
    return scales.sketch.shape[1] + 2


class Regression(nn.Module):
    """The task-specified network. Its k is a learned summary of the fit, followed by the fit's weights."""

    def __init__(self, scales: Scales, n_basic: int, rng: Generator) -> None:
        super().__init__()
        settings = scales.settings
        self.n_basic = n_basic  # the meta-critic reads these: all outputs, or in the MC baseline (s, a)
        self.n_features = settings.basic_outputs  # D
        self.n_outcomes = count_outcomes(scales)  # O
        n_weights = self.n_features * self.n_outcomes
        self.parts_of_k = [settings.embedding, n_weights]
        self.summary = mlp([2 * n_weights, settings.task_width, settings.embedding], rng)

    def forward(self, gram: Tensor, moments: Tensor) -> Tensor:
        """Return k [N, K], from the sums over steps of features x features and features x surprises."""
        weights = torch.linalg.solve(gram, moments)  # [N, D, O]
        both = torch.cat([weights, moments], -1)
        power = both.square().mean(1, keepdim=True)
        directions = both / (power + 0.01).sqrt()  # these do not grow with the number of steps
        summary = self.summary(directions.flatten(1))
        return torch.cat([summary, weights.flatten(1)], 1)

    def split(self, basic: Tensor) -> tuple[Tensor, Tensor]:
        """Return the basic critic's features [..., D], and the outcomes [..., O] that it finds usual."""
        features = basic[..., -self.n_features - self.n_outcomes : -self.n_outcomes]
        usual = basic[..., -self.n_outcomes :]
        return features, usual

    def evaluate(self, meta_critic: nn.Module, basic: Tensor, k: Tensor, scales: Scales) -> Evaluation:
        """Finish HMCN.evaluate. The meta-critic also reads the outcomes that k expects of the action."""
        features, usual = self.split(basic)
        summary, weights = k[:, :, None].split_with_sizes(self.parts_of_k, -1)
        weights = weights.reshape(-1, self.n_features, self.n_outcomes)  # one matrix for each k
        rows = features.reshape(len(weights), -1, self.n_features)
        outcomes = usual + rows.bmm(weights).view_as(usual)  # [N, B, C, O]
        summary = summary.expand(*basic.shape[:3], -1)
        inputs = torch.cat([basic[..., : self.n_basic], outcomes, summary], -1)
        q = scales.value(meta_critic(inputs)[..., 0])  # [N, B, C]

        # The expected reward is a part of Q, so the meta-critic is spared learning it.
        reward_unit = scales.reward_spread.item() * stretch(scales).item()
        q = q.add(outcomes[..., -2], alpha=reward_unit)
        return Evaluation(q, features, outcomes)


class RegressionContext:
    """What the regression has read of N tasks. It stands in for hmcn.Context."""

    def __init__(self, critic: Any, n: int) -> None:
        self.critic = critic
        self.n_features = critic.regression.n_features
        self.gram = torch.eye(self.n_features).repeat(n, 1, 1)  # [N, D, D]; the identity is the prior
        self.moments = torch.zeros(n, self.n_features, critic.regression.n_outcomes)  # [N, D, O]
        self.latest: Steps | None = None

    def embedding(self) -> Tensor:
        """Return k [N, 1, K]. The latest steps are only summed now, so that they carry a gradient."""
        if self.latest is not None:
            self.add(self.latest)
            self.latest = None
        self.k = self.critic.regression(self.gram, self.moments)[:, None]
        return self.k

    def add(self, steps: Steps) -> None:
        scales = self.critic.scales
        valid = steps.valid[..., None]
        states = scales.standard(steps.states.where(valid, 0))
        actions = taken(steps, self.critic.actions)
        pairs = scales.inputs(states, actions)
        basic = self.critic.basic_critic(pairs)  # [N, T, 1, D + O]
        features, usual = self.critic.regression.split(basic[:, :, 0])
        features = features * valid  # [N, T, D]
        surprises = outcomes_of(steps, scales) - usual  # [N, T, O]
        self.gram = self.gram.detach() + features.mT @ features
        self.moments = self.moments.detach() + features.mT @ surprises

    def read(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """Return the k of the last `embedding()` for every step. These steps count from the next call."""
        self.latest = steps
        return self.k, self.k


def prediction_loss(evaluation: Evaluation, steps: Steps, scales: Scales) -> Tensor | float:
    """Return the squared error of the change of state and the reward that k expected.

    Terminations are left to Eq. 8. They are mostly rare and hard to foresee, so their error is noise.
    """
    if evaluation.outcomes is None:
        return 0.0
    errors = evaluation.outcomes[:, :, 0] - outcomes_of(steps, scales)  # [N, T, O]
    squares = errors.square().mean((0, 1))
    return squares[:-2].mean() + squares[-2]


# --------------------------------------------- Targets ---------------------------------------------
#
# hmcn_scales.Scales lowers gamma by `myopia`. Here are `gap` and `trace`. Whatever else is
# measured against the differences between actions, as the bonus is, must `stretch` with them.


def gap_of(scales: Scales) -> Array:
    """Return the share of the advantage that targets add, [n, 1]. One-step tasks need none."""
    return scales.settings.gap * (1 - scales.stop.numpy())


def stretch(scales: Scales) -> Array:
    """Return the factor by which the gap widens the differences between actions."""
    return 1 / (1 - gap_of(scales))


def sharpen(
    target: Tensor, q: Tensor, next_q: Tensor, critic: Any, player: Any, steps: Steps, k: Tensor
) -> Tensor:
    """Improve Eq. 8's targets [N, T].

    `gap` adds a share of the action's advantage (Bellemare et al. 2016). The share is the same for
    every action, so their order stays. `trace` adds the errors of later steps (Harutyunyan et al.
    2016), which are 0 on average once Q is right.
    """
    scales = critic.scales
    errors = target - q
    if scales.settings.gap > 0:
        value = state_values(next_q, critic, player, steps, k)
        errors += floats(gap_of(scales)) * (q - value)
    fading = scales.gamma * scales.settings.trace
    return q + discounted(errors, fading, steps.ended)


def state_values(next_q: Tensor, critic: Any, player: Any, steps: Steps, k: Tensor) -> Tensor:
    """Return the value of each step's state, [N, T].

    It is the last step's `next_q`, so the critic is asked only where a segment or an episode starts.
    """
    value = next_q.roll(1, 1)
    starts = steps.ended.roll(1, 1)  # [N, T]
    starts[:, 0] = True
    times = starts.argsort(descending=True, stable=True)  # each task's starts come first
    most_starts = starts.sum(1).max()
    tasks = torch.arange(len(times))[:, None]
    at = tasks, times[:, :most_starts]
    k = k if k.shape[1] == 1 else k[at]
    states = critic.scales.standard(steps.states[at])
    value[at] = player.value(partial(critic.evaluate, k), states, steps.actions[at])
    return value


# -------------------------------------------- Optimiser --------------------------------------------
#
# hmcn_nets.Adam orthogonalises the steps. Here are their schedules.

LONG_RUN = 650  # updates; a shorter run needs larger steps


def critic_rate(update: int, settings: Any) -> float:
    """Return the shared nets' learning rate, which warms up and at last falls to 0."""
    if not settings.decay:
        return settings.critic_rate
    haste = (LONG_RUN / settings.updates) ** 0.5
    peak = settings.critic_rate * min(max(haste, 1), 2.5)
    warm_up = (update + 1) / 10
    cool_down = 1.5 * (1 - update / settings.updates)
    return peak * min(1, warm_up, cool_down)


def falling_rates(rate: float, steps: int, settings: Any) -> list[float]:
    """Return the learning rate at each of so many steps. In their second half it falls to 0."""
    if not settings.decay:
        return [rate] * steps
    return [rate * min(1, 2 * (1 - step / steps)) for step in range(steps)]


# ------------------------------------------- Exploration -------------------------------------------


class Explorer:
    """The critic plays in the actors' place, and favours what it has not tried on this task.

    Each action gets a bonus for the uncertainty that a regression on its features would have
    (LinUCB, Li et al. 2010). With a `curiosity` of 0, the critic plays greedily.
    """

    def __init__(self, learner: Learner, n: int, scales: Scales, settings: Any, rng: Generator) -> None:
        self.space = learner.actions
        self.scales = scales
        self.curiosity = settings.curiosity
        self.rng = rng
        self.random = RandomActions(n, self.space, settings.sticky, rng)
        self.last = self.random.last  # continuous actions are sought near the last ones
        self.root: Tensor | None = None  # [N, D, D]; root @ root.T is the regression's covariance

    def policy(self, q_function: QFunction, epsilon: float) -> Policy:
        bonus = self.curiosity * self.scales.noise.numpy() * stretch(self.scales)  # per unit of uncertainty
        rows = np.arange(len(self.last))
        cached_critic = CachedCritic(q_function, self.scales)

        # If an episode is a single choice, trying a rival tells more about whether to change it.
        favourite_share = 1 - 0.5 * self.scales.stop.numpy()[:, 0]

        def act(observations: Array, playing: Array) -> Array:
            # Epsilon-greedy: `near` is the random action where `replaced`, and otherwise the last one.
            near, replaced = self.random.mix(self.last, epsilon)
            candidates, near_index = self.space.candidates(near[:, None], self.rng)
            q, features = cached_critic(observations, candidates)  # [N, C] and [N, C, D]

            if self.root is None:
                self.root = torch.eye(features.shape[-1]).repeat(len(rows), 1, 1)
            whitened = features.bmm(self.root).numpy()  # [N, C, D]
            uncertainty = np.sqrt(np.einsum("ncd,ncd->nc", whitened, whitened))
            uncertainty[rows, q.argmax(1)] *= favourite_share
            upper_bounds = q + bonus * uncertainty
            choice = np.where(replaced, near_index[:, 0], upper_bounds.argmax(1))

            self.shrink_covariance(self.root, whitened[rows, choice] * playing[:, None])
            self.last = self.space.chosen(candidates, choice)
            return self.last

        return act

    @staticmethod
    def shrink_covariance(root: Tensor, whitened: Array) -> None:
        """Take in one step's features [N, D]. This is Potter's square-root update."""
        variance = 1 + (whitened * whitened).sum(1, keepdims=True)
        gain = whitened / (variance + np.sqrt(variance))
        direction = root.numpy() @ whitened[:, :, None]  # [N, D, 1]
        root.addcmul_(torch.from_numpy(direction), torch.from_numpy(gain[:, None]), value=-1)

    def value(self, q_function: QFunction, states: Tensor, hints: Tensor) -> Tensor:
        """Return the best Q of each state, [N, B]. Continuous actions are sought near `hints`."""
        candidates, _ = self.space.candidates(hints.numpy(), self.rng)
        return q_function(states, candidates).q.amax(-1)


class CachedCritic:
    """Asks the critic at each step of play, unless the question is the last one again, as in a bandit."""

    def __init__(self, q_function: QFunction, scales: Scales) -> None:
        self.q_function = q_function
        self.scales = scales
        self.observed = b""
        self.candidates: Tensor | None = None

    def __call__(self, observations: Array, candidates: Tensor) -> tuple[Array, Tensor]:
        """Return Q [N, C] and the features [N, C, D]."""
        observed = observations.tobytes()
        if observed != self.observed or candidates is not self.candidates:
            self.observed = observed
            self.candidates = candidates
            states = torch.from_numpy(observations[:, None])  # [N, 1, S]
            q, features, _ = self.q_function(self.scales.standard(states), candidates)
            self.answer = q.numpy()[:, 0], features[:, 0]
        return self.answer


# --------------------------------------------- Teaching ---------------------------------------------
#
# The target and the loss of `imitate` depend on the kind of action, so they are in hmcn_rollouts.py.


def with_kept_states(states: Tensor, kept: Tensor, rng: Generator) -> Tensor:
    """Replace half of `states` [N, B, S], so that an actor also learns where its trials have not been."""
    if len(kept) == 0:
        return states
    n, batch, _ = states.shape
    chosen = rng.integers(len(kept), size=(n, batch // 2))
    own = states[:, batch // 2 :]
    return torch.cat([own, kept[chosen]], 1)


def imitate(actors: Stack, adam: Adam, q_function: QFunction, states: Tensor, rates: Sequence[float]) -> None:
    """Train the actors towards the critic's better actions, one step for each of `rates`.

    This has the aim of Eq. 7, whose gradient fades once an actor is sure of a wrong action.
    It also asks the critic, which costs the most, only once.
    """

    def q_of(actions: Tensor) -> Tensor:
        return q_function(states, actions).q

    space = actors.actions
    with torch.no_grad():
        target = space.improved(actors(states), q_of)
    for rate in rates:
        losses = space.cross_entropy(actors(states), target)  # [N, B]
        adam.descend(losses.mean(1).sum(), rate)
