"""HMCN+: this project's own learner, for tasks of your own. It is not the paper's algorithm.

It subclasses HMCN, so read hmcn.py first. The two stages stay: a critic is trained over a family, frozen,
and teaches a fresh actor. Each section below replaces one step, and docs/method.md gives the reasons.

Shapes, besides those of hmcn.py: F features and O outcomes of a step, G heads of Q.
"""

from __future__ import annotations

import signal

if __name__ == "__main__":  # no traceback for a Ctrl-C while torch loads
    signal.signal(signal.SIGINT, signal.SIG_DFL)

import math
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

if TYPE_CHECKING or __package__ in (None, "", __name__):
    import hmcn
else:  # pasted into a package
    from . import hmcn

core = hmcn.core
setting = core.setting
buffer = core.buffer
Steps = core.Steps

G = 3  # heads of Q: one looks far ahead, one does so with caution, and one looks near
RADII = np.vstack([0, 0.3, 0.6, 1, 2, 2])  # how far continuous candidates stray from the proposal
TOLERANCE = 5  # tasks share a unit of reward if their scales differ by less than this factor


@dataclass(frozen=True)
class Settings(hmcn.Settings):
    """HMCN's settings with other defaults, and six more. `paper=` turns one of those off, for `ablate`."""

    family_tables = "settings", "plus_settings"
    has_preset = False

    updates: int = 650
    actors: int = 64
    basic_width: int = 64
    basic_outputs: int = 44
    task_width: int = 64
    embedding: int = 32
    meta_width: int = 64
    critic_rate: float = 0.016
    adapt_rate: float = 0.03
    adapt_steps: int = 384
    epsilon: float = 0.05
    sticky: float = 0.9  # in some of the tasks: see `Stage1.start_round`
    scaled: bool = field(default=True, init=False)  # these two are no settings here
    actor_rate: float = field(default=0.0, init=False)

    sines: int = setting(32, "fixed random sines of the state that the critic reads", 0, 1024, paper=0)
    trace: float = setting(0.8, "lambda of the targets; 0: one step", paper=0.0)
    gap: float = setting(0.95, "share of the advantage added to targets", 0, 0.99, paper=0.0)
    momentum: float = setting(0.3, "Adam's beta 1", 0, 0.999, paper=0.9)
    curiosity: float = setting(2.5, "the critic's bonus for novelty; less favours earning", 0, 1e3, paper=0.0)
    kept_states: int = setting(2048, "states of stage 1 that also serve for teaching", 0, 4096, paper=0)

    def round_steps(self, horizon: int) -> int:
        return min(max(16 * horizon, 64), 320)


# --------------------------------------------- The nets ---------------------------------------------


class HMCNPlus(hmcn.HMCN):
    """A critic that predicts each action's outcomes by a regression, and its Q in several ways.

    The outcomes of a step are its change of state, its reward and its termination. The basic critic gives
    those that are usual in the family, and features to which each task's surprises are fitted. k is a
    learned summary of that fit, then the fit's weights, and last the task's unit of reward.
    """

    name = "hmcn+"
    settings_class = Settings
    STAGE_2 = *hmcn.STAGE_2, "curiosity", "actor_width", "actor_depth"
    settings: Settings

    def build(self, rng: Generator) -> None:
        settings = self.settings
        size = self.n_observations
        self.n_outcomes = self.scales.n_changes + 2
        n_seen = size + settings.sines
        n_basic = settings.basic_outputs + self.n_outcomes
        n_weights = settings.basic_outputs * self.n_outcomes
        hidden = [settings.meta_width] * settings.meta_depth
        self.basic_critic = core.MLP([n_seen + self.actions.size, settings.basic_width, n_basic], rng)
        self.summary = core.MLP([2 * n_weights, settings.task_width, settings.embedding], rng)
        self.meta_critic = core.MLP([n_basic + self.n_outcomes + settings.embedding, *hidden, G], rng)
        if not self.actions.discrete:  # it learns where to seek the best action
            sizes = [n_seen + settings.embedding, settings.basic_width, self.actions.size]
            self.proposer = core.MLP(sizes, rng)

        # Fixed random sines of the state let a small net tell nearby states apart (Rahimi and Recht 2007).
        self.frequencies = buffer(rng.normal(0, 2 / size**0.5, (size, settings.sines)))
        self.phases = buffer(rng.uniform(0, 2 * np.pi, settings.sines))

        # Stage 1 measures the rest.
        self.gammas = buffer([0] * G)
        self.chosen = buffer(0)  # the head that plays: in stage 1, the first
        self.values = buffer([[1] * G] * 3)  # their mean and spread, and one step's noise
        self.stretch = buffer(1)  # the factor by which `gap` widens the actions' differences
        self.kept_states = buffer(np.zeros((settings.kept_states, size)))
        self.fines = buffer([0] * self.actions.size)  # how far an action falls short in every task
        self.even = buffer(1)  # 1 if no action brings a termination nearer, else 0
        self.origin = buffer(0)  # a typical reward
        self.sizes = buffer([np.inf] * 2)  # the `Units.sizes` of a poor task

    def with_sines(self, states: Tensor) -> Tensor:
        sines = (states @ self.frequencies + self.phases).sin()
        return torch.dstack([states, sines])[:, :, None]

    def basic(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return the features and the usual outcomes, [N, B, C, F + O]."""
        return self.basic_critic(self.with_sines(states), actions / self.scales.action_spread)

    def outcomes(self, steps: Steps) -> Tensor:
        """Return each step's change of state, reward and termination in standard units, [N, T, O]."""
        return torch.dstack(self.scales.standard_steps(steps)[1:])

    def judge(self, k: Tensor, states: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """Return Q without fines [N, B, C, G], the features [N, B, C, F] and the outcomes [N, B, C, O]."""
        basic = self.basic(states, actions)
        features, usual = basic.tensor_split([-self.n_outcomes], -1)
        summary, weights, _ = k[:, :, None].tensor_split([self.settings.embedding, -1], -1)
        weights = weights.reshape(-1, features.shape[-1], self.n_outcomes)  # one matrix for each k
        rows = features.reshape(len(weights), -1, features.shape[-1])
        outcomes = usual + rows.bmm(weights).view_as(usual)
        mean, spread, _ = self.values
        q = torch.addcmul(mean, spread, self.meta_critic(basic, outcomes, summary))

        # The expected reward is a part of Q, so the meta-critic is spared learning it.
        reward_unit = self.scales.reward_spread.item() * self.stretch.item()
        return q.add(outcomes[..., -2:-1], alpha=reward_unit), features, outcomes

    def net_of_fines(self, k: Tensor, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the whole Q, and the features. A net that learned a large fine would miss all else."""
        q, features, _ = self.judge(k, states, actions)
        fines = actions @ (self.fines * self.stretch) / k[..., -1:]
        return q - fines[..., None], features

    def evaluate(self, k: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        q, _ = self.net_of_fines(k, states, actions)
        return q[..., int(self.chosen)]

    def propose(self, k: Tensor, states: Tensor) -> Tensor:
        """Guess the best continuous action, before its tanh, [N, B, 1, A]."""
        return self.proposer(self.with_sines(states), k[:, :, None, : self.settings.embedding])

    def search(self, k: Tensor, observations: Tensor, rng: Generator) -> tuple[Tensor, ...]:
        """Return candidate actions [..., C, A], their Q [N, B, C, G] and their features.

        Continuous ones lie around the proposal (amortised Q-learning, Van de Wiele et al. 2020).
        """
        states = self.scales.standard(observations)
        if self.actions.discrete:
            candidates = self.actions.one_hot
        else:
            offsets = RADII * rng.standard_normal((len(k), 1, len(RADII), self.actions.size))
            candidates = (self.propose(k, states).tanh() + core.floats(offsets)).clamp(-1, 1)
        return candidates, *self.net_of_fines(k, states, candidates)

    def new_context(self, n: int) -> Context:
        return Context(self, n)

    def planned_steps(self) -> int:
        return super().planned_steps() + (64 + 4 * self.horizon) * max(16, self.settings.actors)

    def stage_1(self, family: core.Tasks, progress: core.Progress) -> None:
        stage = Stage1(self)
        stage.survey(family)
        stage.run(family, progress)
        if self.horizon > 1:
            stage.choose_head()

    def stage_2(self, n: int, settings: hmcn.Settings, rng: Generator) -> core.Stage2:
        return Stage2(self, n, settings, rng)


# -------------------------------------------- The context --------------------------------------------


class Units:
    """The origin and the unit of N tasks' rewards. They are the family's, until a task shows others."""

    def __init__(self, critic: HMCNPlus, n: int) -> None:
        self.critic = critic
        self.first = torch.full((n, 1), torch.nan)  # [N, 1], the reward from which the others are measured
        self.largest = self.logs = self.count = torch.zeros(n)
        self.shift = torch.zeros(n, 1)
        self.unit = torch.ones(n, 1)

    def deviations(self, steps: Steps) -> Tensor:
        """Return the rewards without fines, less the task's first if a constant changes nothing, [N, T]."""
        critic = self.critic
        rewards = steps.rewards + critic.actions.encode(steps.actions) @ critic.fines
        self.first = rewards[:, :1].where(self.first.isnan(), self.first)
        deviations = rewards - self.first * critic.even
        real = deviations.abs() > 1e-6 * steps.rewards.abs()  # the rest are errors of rounding
        return deviations * real * steps.valid

    def update(self, steps: Steps) -> Steps:
        """Take in the steps, and return them in the tasks' units."""
        critic = self.critic
        deviations = self.deviations(steps)
        size = deviations.abs()
        self.largest = self.largest.maximum(size.amax(1))
        self.logs = self.logs + torch.xlogy(size > 0, size).sum(1)
        self.count = self.count + size.count_nonzero(1)
        typical = (self.logs / self.count).exp()  # the geometric mean of those that are not 0
        self.sizes = torch.stack([self.largest, typical], 1)

        # A task's scale shows in both sizes. A goal that was found, or is far away, shows in only one.
        excess = (self.sizes / critic.sizes).amin(1, keepdim=True)
        self.unit = torch.where(excess > TOLERANCE, excess / 2, 1)  # it then looks like an ordinary task
        shift = (self.first - critic.origin) * critic.even
        self.shift = shift.where((shift.abs() <= TOLERANCE * critic.sizes[0]) & (self.unit == 1), 0)
        return steps._replace(rewards=(deviations + self.shift) / self.unit)


class Context:
    """A Bayesian linear regression for each of N tasks (as in ALPaCA, Harrison et al. 2018).

    An LSTM must learn how to weigh evidence, which takes many thousands of tasks. A regression knows how.
    """

    def __init__(self, critic: HMCNPlus, n: int) -> None:
        self.critic = critic
        self.units = Units(critic, n)
        n_features = critic.settings.basic_outputs
        self.gram = self.covariance = torch.eye(n_features).double().repeat(n, 1, 1)  # the prior
        self.sums = torch.zeros(n, n_features, critic.n_outcomes + 2)  # of features x `columns`

    def read(self, steps: Steps) -> None:
        """Add to the sums. The rewards get two columns of their own, as their units may yet change."""
        critic = self.critic
        basic = critic.basic(*critic.inputs(steps))[:, :, 0]
        features, usual = basic.tensor_split([-critic.n_outcomes], -1)
        features = features * steps.valid[..., None]  # [N, T, F]
        surprises = critic.outcomes(steps._replace(rewards=0 * steps.rewards)) - usual
        columns = torch.dstack([surprises, self.units.deviations(steps), steps.valid])  # [N, T, O + 2]
        precise = features.double()
        self.gram = self.gram.detach() + precise.mT @ precise
        self.covariance = torch.linalg.cholesky(self.gram.detach()).cholesky_inverse()
        self.sums = self.sums.detach() + features.mT @ columns

    def embedding(self) -> Tensor:
        """Return k [N, 1, K]."""
        units = self.units
        rewards = (self.sums[..., -2] + units.shift * self.sums[..., -1]) / units.unit
        moments = self.sums[..., :-2].clone()  # [N, F, O], the sums of features x surprises
        moments[..., -2] += rewards / self.critic.scales.reward_spread
        fit = self.covariance @ moments.detach().double()
        residual = moments - self.gram @ fit  # it is 0, but carries the gradient of solving for the fit
        weights = (fit + self.covariance @ residual).float()
        both = torch.dstack([weights, moments])
        power = both.square().mean(1, keepdim=True)
        directions = both / (power + 0.01).sqrt()  # these do not grow with the number of steps
        summary = self.critic.summary(directions.flatten(1))
        return torch.cat([summary, weights.flatten(1), units.unit], 1)[:, None]


# --------------------------------------------- Who plays ---------------------------------------------


class Explorer:
    """The critic plays in the actors' place, with one k, and favours what it has not tried on this task.

    Each action gets a bonus for the regression's uncertainty about it (LinUCB, Li et al. 2010).
    """

    asked = b""  # the last observations

    def __init__(self, context: Context, curiosity: float, rng: Generator) -> None:
        self.critic = critic = context.critic
        self.rng = rng
        self.k = context.embedding()
        self.covariance = context.covariance.float()  # [N, F, F]
        self.head = int(critic.chosen)
        self.bonus = curiosity * float(critic.stretch * critic.values[2, self.head])

        # Where a step ends the episode, trying a rival tells more about whether to switch.
        self.favourite_share = 1 - 0.5 * critic.scales.stop.item()

    def act(self, observations: ndarray, playing: ndarray) -> ndarray:
        discrete = self.critic.actions.discrete
        if observations.tobytes() != self.asked or not discrete:  # a bandit asks the same at every pull
            self.asked = observations.tobytes()
            self.search = self.critic.search(self.k, torch.from_numpy(observations[:, None]), self.rng)
        candidates, q, features = self.search
        rows = np.arange(len(playing))
        values = q.numpy()[:, 0, :, self.head]  # [N, C]
        directions = features[:, 0].bmm(self.covariance).numpy()  # [N, C, F]
        variances = abs(np.einsum("ncf,ncf->nc", directions, features[:, 0].numpy()))
        uncertainty = np.sqrt(variances)
        uncertainty[rows, values.argmax(1)] *= self.favourite_share
        choice = (values + self.bonus * uncertainty).argmax(1)

        # The covariance shrinks with each step (Sherman and Morrison), though k waits for the rewards.
        gain = playing / np.sqrt(1 + variances[rows, choice])
        shrink = torch.from_numpy(directions[rows, choice] * gain[:, None])
        self.covariance.addcmul_(shrink[:, None], shrink[..., None], value=-1)
        return choice if discrete else candidates.numpy()[rows, 0, choice].astype(float)


# --------------------------------------- The loss and its target ---------------------------------------


def critic_loss(critic: HMCNPlus, k: Tensor, steps: Steps, searches: list, rng: Generator) -> Tensor:
    """Return Eq. 8 for each head, plus the errors of the expected outcomes and of the proposal.

    `searches` are the explorer's, one for each step. They give the states' values at no further cost.
    """
    candidates, choices, _ = zip(*searches)
    judged = torch.cat(choices, 1)  # [N, T, C, G]
    states, taken = critic.inputs(steps)
    q, _, outcomes = critic.judge(k, states, taken)
    q = q[:, :, 0]  # [N, T, G]
    target = targets(critic, k, q, judged, steps, rng)
    loss = (q - target).square().mean() / critic.values[1].square().mean()  # the far heads lead

    # Terminations are mostly rare and hard to foresee, so their error would be noise.
    squares = (outcomes[:, :, 0] - critic.outcomes(steps)).square().mean((0, 1))
    loss = loss + squares[:-2].mean() + squares[-2]
    if critic.actions.discrete:
        return loss
    favourites = torch.cat(candidates, 1).take_along_dim(judged[..., :1].argmax(2, True), 2)
    return loss + imitation(critic.propose(k, states), favourites).mean()


def imitation(outputs: Tensor, actions: Tensor) -> Tensor:
    """Return a loss whose gradient is tanh(outputs) - actions, and so never fades."""
    return torch.logaddexp(outputs, -outputs) - actions.clamp(-0.99, 0.99) * outputs


@torch.no_grad()
def targets(critic: HMCNPlus, k: Tensor, q: Tensor, judged: Tensor, steps: Steps, rng: Generator) -> Tensor:
    """Return Q-learning's targets [N, T, G], with three changes.

    `gap` adds a share of the action's advantage (Bellemare et al. 2016), which keeps the actions' order.
    `trace` adds the errors of later steps (Harutyunyan et al. 2016), which are 0 once Q is right.
    The cautious head expects a slip at each step. Where all safe actions tie, it keeps away from the brink.
    """
    if steps.terminated.all():
        return steps.rewards[..., None]

    # The next state was judged at the next step, except where a segment or an episode is cut off.
    following = judged.roll(-1, 1)
    cut = steps.ended & ~steps.terminated
    cut[:, -1] = True
    times = cut.argsort(descending=True)[:, : cut.sum(1).max()]  # the cuts, and maybe a few more steps
    at = torch.arange(len(k))[:, None], times
    _, following[at], _ = critic.search(k, steps.next_states[at], rng)

    # Head 1 is the cautious one. Its slip costs at most one step's noise, however large a fine may be.
    next_values = following.amax(2)
    slip = (next_values - following.mean(2)) / critic.stretch
    next_values[..., 1] -= slip.minimum(critic.values[2])[..., 1]

    errors = steps.rewards[..., None] + critic.gammas * next_values * ~steps.terminated[..., None] - q
    errors += (1 - 1 / critic.stretch) * (q - judged.amax(2))
    fading = critic.settings.trace * critic.gammas * ~steps.ended[..., None]
    return q + core.discounted(errors, fading)


# ------------------------------------------- The optimiser -------------------------------------------


class Adam:
    """Adam, which may orthogonalise the step of each matrix, as Muon does (Jordan et al. 2024).

    It is written out because the first use of torch.optim imports for a second, a quarter of a short run.
    """

    count = 0

    def __init__(self, parameters: list, momentum: float, orthogonal: bool = False) -> None:
        self.parameters = parameters
        self.momentum = momentum
        self.orthogonal = orthogonal
        self.moments = [torch.zeros(2, *parameter.shape) for parameter in parameters]

    def descend(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, self.parameters)
        self.count += 1
        correction = (1 - 0.95**self.count) ** 0.5 / (1 - self.momentum**self.count)
        for parameter, gradient, (mean, square) in zip(self.parameters, gradients, self.moments):
            mean.lerp_(gradient, 1 - self.momentum)
            square.lerp_(gradient.square_().add_(1e-16), 1 - 0.95)
            step = square.rsqrt().mul_(mean)
            if self.orthogonal and step.ndim == 2:
                parameter.data.sub_(orthogonalise(step), alpha=rate)
            else:
                parameter.data.sub_(step, alpha=rate * correction)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near one size, by Muon's Newton-Schulz iteration."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x * (0.2 * columns**0.5)  # about as long as a step of Adam


# ---------------------------------------------- Stage 1 ----------------------------------------------


class Stage1(hmcn.Stage1):
    """Table 1 without actors. A survey comes before it, and the choice of a head after it."""

    critic: HMCNPlus
    settings: Settings
    context: Context  # type: ignore[assignment]
    updates = 0

    def survey(self, family: core.Tasks) -> None:
        """Play at random for an episode or more, to measure how the family pays and how far to look ahead."""
        critic = self.critic
        n = max(16, self.settings.actors)
        length = max(64, min(critic.horizon, 10**5 // critic.n_observations))
        rng = self.settings.rng("stage 1")  # afresh, so that a fixed pool is the one that training draws
        for pool, task in core.rounds(family, 1, n, self.settings.train_tasks, rng):
            episodes = core.Episodes(pool, task, rng)
            self.surveyed = steps = core.rollout(episodes, core.random_policy(critic.actions, rng), length)
        critic.train_steps += n * length

        # Steps past the time limit earn nothing, so it is no use to look further than it usually is.
        timed_out = (steps.ended & ~steps.terminated).float().mean().item()
        longest = 1 / max(timed_out, 1 - self.settings.gamma)
        shortest = np.clip(min(longest, critic.horizon) / 2, 1, 10)
        critic.gammas = core.floats(1 - 1 / np.array([longest, longest, shortest]))

        if critic.actions.discrete:
            best = torch.full((n, critic.actions.size), -torch.inf)  # each action's best reward in each task
            best.scatter_reduce_(1, steps.actions, steps.rewards, "amax")
            critic.fines = (best.amax(1, keepdim=True) - best).amin(0).nan_to_num(posinf=0)
        self.measure_pay(ends_together(steps))
        self.measure_scales(Units(critic, n).update(steps))

    def measure_pay(self, even: bool) -> None:
        """Let the family's unit be that of its poorest tasks."""
        critic = self.critic
        critic.even.fill_(even)
        units = Units(critic, len(self.surveyed.valid))
        units.update(self.surveyed)
        sizes = units.sizes.where(units.sizes > 0, torch.nan)
        critic.sizes = sizes.nanquantile(0.05, 0).nan_to_num(torch.inf)
        critic.origin = units.first.median()

    def measure_scales(self, steps: Steps) -> None:
        critic = self.critic
        critic.scales.update(steps, self.settings.gamma)
        critic.values = core.floats(np.vstack(critic.scales.guess_values(critic.gammas.numpy())))
        critic.stretch = 1 / (1 - self.settings.gap * (1 - critic.scales.stop))  # a last step needs no gap

    def start_round(self) -> None:
        n = self.settings.actors
        self.context = Context(self.critic, n)
        self.latest: Steps | None = None

        # Lasting random moves find late rewards, but spoil good play. So half the tasks have them at first,
        # and none from the middle on. One-step families keep them, to learn what a few different pulls tell.
        progress = self.updates / self.settings.updates * (self.critic.horizon > 1)
        sticky = self.settings.sticky * (np.arange(n) / n < 0.5 - progress)
        self.random = core.RandomActions(n, self.critic.actions, sticky, self.rng)
        self.straying = np.ones(n, bool)

    def policy(self, epsilon: float) -> core.Policy:
        if self.latest:  # they are read only now, so that their features carry a gradient
            self.context.read(self.latest)
        self.explorer = Explorer(self.context, self.settings.curiosity, self.rng)
        self.searches: list = []
        return partial(self.act, epsilon)

    def act(self, epsilon: float, observations: ndarray, playing: ndarray) -> ndarray:
        """Play epsilon-greedily, where the choice to stray lasts as long as the action (Dabney 2021)."""
        actions = self.explorer.act(observations, playing)
        self.searches.append(self.explorer.search)
        redrawn = self.random.draw()
        self.straying[redrawn] = self.rng.random(redrawn.sum()) < epsilon
        actions[self.straying] = self.random.last[self.straying]
        return actions

    def learn(self, steps: Steps) -> Tensor:
        critic = self.critic
        self.latest = steps
        if critic.even and not ends_together(steps):
            self.measure_pay(even=False)
        steps = self.context.units.update(steps)
        self.measure_scales(steps)

        # Replace some of the kept states, at first all. So they span a run of any length.
        kept = critic.kept_states
        self.updates += 1
        count = math.ceil(3 * len(kept) / (self.updates + 2))
        states = steps.states.flatten(0, 1)
        kept[self.rng.permutation(len(kept))[:count]] = states[self.rng.integers(len(states), size=count)]
        return critic_loss(critic, self.explorer.k, steps, self.searches, self.rng)

    def optimiser(self) -> core.Optimiser:
        return Adam([*self.critic.parameters()], self.settings.momentum, orthogonal=True)

    def rate(self, update: int) -> float:
        """A shorter run needs larger steps, and a longer one smaller ones."""
        shortness = min(Settings.updates / self.settings.updates, 6.25)
        return super().rate(update) * shortness**0.5

    def choose_head(self) -> None:
        """Let each head play the last round's tasks greedily, with the same luck, and keep the best."""
        tasks = self.episodes.tasks
        scores = {}
        for head in 1, 0, 2:  # the cautious one wins a tie
            self.critic.chosen.fill_(head)
            rng = self.settings.rng("scoring")
            with core.closing(tasks):
                episodes = core.Episodes(tasks, self.episodes.task, rng)
                episodes.finish(Explorer(self.context, 0, rng).act)
            self.critic.train_steps += int(episodes.clock.sum())
            scores[head] = np.mean(episodes.returns / self.context.units.unit.numpy().T)
        self.critic.chosen.fill_(max(scores, key=scores.__getitem__))


def ends_together(steps: Steps) -> bool:
    """Say whether episodes terminate only at set times, and so in all tasks at once."""
    return steps.terminated.any(0).equal(steps.terminated.all(0))


# ---------------------------------------------- Stage 2 ----------------------------------------------


class Stage2(core.Stage2):
    """Table 2, where the critic plays the trials. The actors imitate it when they are asked for."""

    learner: HMCNPlus
    counts_trials = False
    taught = 0  # trials

    def start(self, n: int) -> None:
        critic = self.learner
        self.actors = core.Stack.fresh(critic.actor_sizes(self.settings), n, critic.actions, self.rng)
        self.adam = Adam([self.actors.weights], self.settings.momentum)
        self.context = critic.new_context(n)
        self.renew()

    def renew(self) -> None:
        self.explorer = Explorer(self.context, self.settings.curiosity, self.rng)
        self.k = self.explorer.k

    def act(self, observations: ndarray, playing: ndarray) -> ndarray:
        return self.explorer.act(observations, playing)

    def best_actions(self, observations: ndarray) -> ndarray:
        return self.learner.greedy_actions(self.k, self.rng, observations)

    def learn(self, steps: Steps) -> None:
        super().learn(steps)
        self.context.units.update(steps)
        self.context.read(steps)
        self.renew()

    def taught_actors(self) -> core.Stack:
        if self.taught < self.trials:
            self.taught = self.trials
            self.teach()
        actors = self.actors.unscaled(self.learner.scales)
        if self.taught and actors.actions.discrete:
            for part in actors.layers()[-1]:  # it learned soft targets, and should play its favourite
                part *= 100
        return actors

    def teach(self) -> None:
        """Fit the actors to the critic's choices by cross-entropy, which unlike Eq. 7 never fades."""
        space = self.actors.actions
        states = self.lesson()
        targets = self.choices(states)
        size = states.shape[1]
        total = self.settings.adapt_steps
        if size == 1:
            total = min(total, 16 + total // 8)
        rate = self.settings.adapt_rate / (1 + self.adam.count / total) ** 0.5  # later lessons refine
        for step in range(total):
            batch = self.rng.integers(size, size=min(size, 64))
            outputs = self.actors(states[:, batch])
            if space.discrete:
                losses = -targets[:, batch] * space.log_policy(outputs)
            else:
                losses = imitation(outputs, targets[:, batch])
            self.adam.descend(losses.sum() / len(batch), rate * min(1, 2 - 2 * step / total))

    def lesson(self) -> Tensor:
        """Return standard states [N, B, S]: the task's own, and kept ones, since few trials visit few."""
        size = np.clip(3 * self.settings.adapt_steps // 4, 96, 1024)
        states = self.seen.sample(size, self.rng)
        kept = self.learner.kept_states
        if (kept != states[0, 0]).any():
            others = kept[self.rng.integers(len(kept), size=(len(states), 3 * size))]
            states = torch.cat([states.expand(-1, size, -1), others], 1)
        return self.learner.scales.standard(states)

    @torch.no_grad()
    def choices(self, states: Tensor) -> Tensor:
        """Return the critic's best continuous actions, or a softmax of its Q, [N, B, A]."""
        k = self.teaching_k()
        q_function = partial(self.learner.evaluate, k)
        space = self.actors.actions
        parts = states.split(32, 1)
        if not space.discrete:
            best = []
            for part in parts:
                proposal = self.learner.propose(k, part)[:, :, 0].tanh()
                best.append(space.climb(partial(q_function, part), proposal, len(parts) > 1, self.rng))
            return torch.cat(best, 1)

        # The temperature is twice the best action's usual lead, so no unit or fine changes the target.
        q = torch.cat([q_function(part, space.one_hot) for part in parts], 1)
        best, second = q.topk(2).values.split(1, -1)
        lead = (best - second).quantile(0.5, 1, keepdim=True)
        return ((q - best) / (2 * lead + 1e-30)).softmax(-1)


# -------------------------------------------- The library --------------------------------------------

meta_train = HMCNPlus.trained
STAGE_2 = HMCNPlus.STAGE_2
adapt = core.adapt
Agent = core.Agent
diagnose = core.diagnose
random_scores = core.random_scores
save = core.save
load = core.load
__version__ = hmcn.__version__

if __name__ == "__main__":
    core.run_command(HMCNPlus.name)
