"""Testing any learner on new tasks: `adapt` scores it, and `diagnose` says why."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from .episodes import Array, Episodes, Policy, Tasks, closing, floats, random_policy, require, rollout
from .learner import Critic, Learner, Progress, Status, count_tasks, ignore, shape_of
from .nets import Stack, count_weights, library_call
from .settings import Settings


@dataclass
class Run:
    """How well new tasks were learned."""

    trials: list[int]  # 0 to 5, every multiple of 5, and the budget
    task_scores: Array  # [len(trials), tasks]
    terminated: Array  # [len(trials)], the share of scored episodes that ended by a fall or a goal
    trial_returns: Array  # [budget, tasks], what each trial itself earned
    actors: Stack  # after the last trial; `actors.module(i)` takes one out
    embeddings: Tensor  # [tasks, K], after the last trial

    @property
    def scores(self) -> Array:
        """Return the learning curve: the mean score over the tasks after each count of `trials`."""
        return self.task_scores.mean(1)


def chunks(tasks: Tasks, order: Array, weights: int = 0) -> Iterator[Array]:
    """Split the task numbers, and close each chunk: memory stays flat, and few environments are open."""
    size, actions, horizon = shape_of(tasks)
    per_task = (horizon + 1000) * (10 * size + 20 * actions.size + 100) + 8 * weights  # floats, roughly
    most = 32 if callable(getattr(tasks, "close", None)) else 256 if horizon == 1 else 128
    fitting = np.clip(2e8 // per_task, 3, most)  # so each chunk has two to swap k
    for task in np.array_split(order, np.ceil(len(order) / fitting)):
        with closing(tasks):
            yield task


def score(policy: Policy, tasks: Tasks, task: Array, repeats: int, rng: Generator) -> Array:
    """Return each task's mean return, and how often it terminated, [2, N]. These episodes teach nothing."""
    episodes = Episodes(tasks, task.repeat(repeats), rng)
    terminations = episodes.finish(policy)
    return np.reshape([episodes.returns, terminations], (2, -1, repeats)).mean(2)


def declares(tasks: Tasks, method: str) -> bool:
    """Say whether the tasks have this method, and no subclass has since changed what it describes."""
    for cls in type(tasks).__mro__:
        if method in vars(cls):
            break
        if "step" in vars(cls) or "reset" in vars(cls):
            return False
    return getattr(tasks, method, None) is not None


def exact_rewards(tasks: Any, task: Array, rng: Generator) -> Array | None:
    """Return the tasks' `expected_rewards` [N, A], if they have them and 10,000 pulls bear them out."""
    if not declares(tasks, "expected_rewards"):
        return None
    size, actions, _ = shape_of(tasks)
    claimed = np.array(tasks.expected_rewards(task.copy()), float)
    fits = actions.discrete and size <= 1000 and claimed.shape == (len(task), actions.size)
    if not fits or not np.isfinite(claimed).all():
        return None
    rows = np.resize(np.arange(len(task)), 10_000)
    episodes = Episodes(tasks, task[rows], rng)
    states, pulled, *_ = episodes.step(random_policy(actions, rng))
    if episodes.playing.any() or (states != states[rows]).any():
        return None  # the score then depends on more than the task and one action

    # True expectations leave errors of mean 0, which do not go with the expectations either.
    expected = claimed[rows, pulled]
    errors = episodes.returns - expected
    for sample in errors, errors * (expected - expected.mean()):
        if abs(sample.mean()) > 5 * standard_error(sample):
            return None
    return claimed


@library_call()
def adapt(
    learner: Learner, tasks: Tasks, *, progress: Progress = ignore, shuffled: bool = False, **overrides: Any
) -> Run:
    """Learn each of `tasks` in stage 2, and score the actors.

    `overrides` are settings of stage 2, such as `trials`. With `shuffled`, a critic teaches each actor
    with the embedding of another task.
    """
    n = count_tasks(tasks)
    require(n > 1 or not shuffled, "shuffled embeddings need 2 tasks or more")
    learner = copy(learner)
    size, actions, learner.horizon = shape_of(tasks)  # stage 1 may have had another horizon
    ours = f"{learner.n_observations} observations and {learner.actions.description}"
    theirs = f"{size} observations and {actions.description}"
    require(ours == theirs, f"trained for {ours}, but the tasks have {theirs}")
    settings = learner.stage_2_settings(overrides | {"test_tasks": n})
    rng = settings.rng("stage 2")
    score_rng = settings.rng("scoring")

    budget = settings.trials
    scored = [trial for trial in range(budget + 1) if trial < 5 or trial % 5 == 0 or trial == budget]
    scores, terminated = outcomes = np.ones((2, len(scored), n))
    trial_returns = np.empty((budget, n))
    sizes = learner.actor_sizes(settings)
    weights = torch.empty(n, sum(count_weights(sizes)))
    embeddings = []
    done = 0

    # Actors swap embeddings with their neighbours, which must not be alike because the tasks are sorted.
    order = rng.permutation(n) if shuffled else np.arange(n)
    for task in chunks(tasks, order, weights.shape[1]):
        stage_2 = learner.stage_2(len(task), settings, rng)
        stage_2.shuffled = shuffled
        rewards = exact_rewards(tasks, task, score_rng)
        for trial in range(budget + 1):  # Table 2, line 2
            if trial > 0:
                episodes = Episodes(tasks, task, rng)
                stage_2.learn(rollout(episodes, stage_2.act))
                trial_returns[trial - 1, task] = episodes.returns
            if trial in scored:
                actors = stage_2.taught_actors()
                row = scored.index(trial)
                if rewards is None:
                    policy = actors.policy(score_rng)
                    outcomes[:, row, task] = score(policy, tasks, task, settings.score_episodes, score_rng)
                else:  # what `score` would give in the long run
                    logits = actors.outputs(Episodes(tasks, task, score_rng).observations)
                    scores[row, task] = (floats(logits).softmax(1).numpy() * rewards).sum(1)
            done += len(task)
            progress(Status(done / n / (budget + 1)))
        weights[task] = actors.weights
        embeddings.append(stage_2.k[:, 0])

    k = torch.cat(embeddings)[order.argsort()]
    return Run(scored, scores, terminated.mean(1), trial_returns, Stack(sizes, weights, actions), k)


@library_call()
def random_scores(tasks: Tasks, settings: Settings) -> Array:
    """Return the score of the uniformly random policy on each task."""
    rng = settings.rng("random policy")
    _, actions, _ = shape_of(tasks)
    policy = random_policy(actions, rng)
    scores = np.empty(len(tasks))
    for task in chunks(tasks, np.arange(len(tasks))):
        if (rewards := exact_rewards(tasks, task, rng)) is None:
            scores[task], _ = score(policy, tasks, task, settings.score_episodes, rng)
        else:
            scores[task] = rewards.mean(1)
    return scores


def greedy_scores(critic: Critic, tasks: Tasks, embeddings: Tensor, settings: Settings) -> Array:
    """Return each task's score when the critic plays its own best action."""
    rng = settings.rng("scoring")
    scores = np.empty(len(tasks))
    for task in chunks(tasks, np.arange(len(tasks))):
        policy = partial(critic.greedy_actions, embeddings[task.repeat(settings.score_episodes), None], rng)
        scores[task], _ = score(policy, tasks, task, settings.score_episodes, rng)
    return scores


# ------------------------------------------- Did it work? -------------------------------------------
#
# Beating the random policy does not show that a critic has inferred anything about the task.


class Diagnosis(NamedTuple):
    """Mean scores on the same tasks after the same trials, and what they mean."""

    actor: float  # the taught actor, as `adapt` scores it
    critic: float  # the critic, played greedily
    shuffled: float  # an actor taught with another task's embedding
    random: float
    inferred: bool
    verdict: str


@library_call()
def diagnose(critic: Critic, tasks: Tasks, **overrides: Any) -> Diagnosis:
    """Check whether a trained critic infers `tasks`. `overrides` are settings of stage 2."""
    require(isinstance(critic, Critic), f"{critic.name} has no embedding to diagnose")
    shuffled = adapt(critic, tasks, shuffled=True, **overrides).task_scores[-1]
    run = adapt(critic, tasks, **overrides)
    settings = critic.stage_2_settings(overrides)
    greedy = greedy_scores(critic, tasks, run.embeddings, settings)
    scores = run.task_scores[-1], greedy, shuffled, random_scores(tasks, settings)
    return Diagnosis._make([*map(fmean, scores), *judge(*scores)])


def judge(actor: Array, greedy: Array, shuffled: Array, random: Array) -> tuple[bool, str]:
    """Compare scores in each task's own range, so that no task's unit and no fine can sway the verdict."""
    unit = np.ptp([actor, greedy, shuffled, random], axis=0) + 1e-300

    def clearly_above(scores: Array, others: Array, margin: float = 0) -> bool:
        gains = (scores - others) / unit
        return gains.mean() > max(margin, 3 * standard_error(gains))

    helps = clearly_above(actor, shuffled)
    failed = np.mean(actor <= random)  # even an untrained regression recalls a lucky reward
    inferred = bool(helps and failed < 1 / 3)

    # An actor lags if it loses a tenth of what its critic gains.
    gained = (greedy - (shuffled if helps else random)) / unit
    if clearly_above(greedy, actor, 0.1 * gained.mean()):
        return inferred, "The actor lags behind its critic: raise adapt_steps."
    if inferred:
        return True, "The task is inferred: an actor taught with another task's embedding does clearly worse."
    if helps:
        verdict = f"The task is not inferred reliably: {failed:.0%} of the actors do no better than random. "
        return False, verdict + "The embedding helps the rest, so try more updates or more trials."
    if clearly_above(actor, random):
        verdict = "The task is not inferred: another task's embedding teaches as well. "
        return False, verdict + "Either one policy suits all these tasks, or stage 1 needs more updates."
    return False, "The task is not inferred, and the actor does no better than random play."


def standard_error(sample: Array) -> float:
    return sample.std(ddof=1) / len(sample) ** 0.5
