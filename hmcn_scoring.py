"""Testing any of the four algorithms on new tasks: `adapt` scores them, and `diagnose` says why.

A learner gets its tasks only as `NewTasks`, so it sees nothing but the steps of its own trials.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from hmcn_departures import Explorer
from hmcn_nets import Stack, count_weights
from hmcn_parts import Learner, Progress, Status, ignore, is_scored, library_call
from hmcn_rollouts import (
    Array,
    Episodes,
    NewTasks,
    Policy,
    Steps,
    Tasks,
    actions_of,
    count_observations,
    count_tasks,
    exact_rewards,
    has_close,
    horizon_of,
    random_policy,
    require,
    rollout,
)
from hmcn_settings import refuse_retired

CHUNK_FLOATS = 10**8  # stage 2 takes as many tasks at once as fit in this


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


def chunks(tasks: Tasks, floats_per_task: int) -> list[Array]:
    """Split the task numbers, so that memory stays flat and few environments are open at once."""
    most = 256 if tasks.horizon == 1 else 128  # larger batches of states cost fresh memory pages
    if has_close(tasks):
        most = 32
    size = np.clip(CHUNK_FLOATS // floats_per_task, 3, most)  # so each chunk has two to swap k
    return np.array_split(np.arange(len(tasks)), math.ceil(len(tasks) / size))


def score(policy: Policy, tasks: Tasks, task: Array, repeats: int, rng: Generator) -> tuple[Array, Array]:
    """Return each task's mean return, and how often it terminated. These episodes teach nothing."""
    terminated: Array = np.zeros(len(task) * repeats)
    with Episodes(tasks, task.repeat(repeats), rng) as episodes:
        length = max(1, 10**6 // episodes.observations.size)  # the steps are not needed, so few are kept
        while episodes.playing.any():
            terminated += rollout(episodes, policy, length).terminated.any(1).numpy()
    returns = episodes.returns.reshape(-1, repeats)
    terminated = terminated.reshape(-1, repeats)
    return returns.mean(1), terminated.mean(1)


def exact_score(
    actors: Stack, tasks: Tasks, task: Array, rewards: Array, rng: Generator
) -> tuple[Array, Array]:
    """Return what `score` would in the long run, for one-step tasks with these expected `rewards`."""
    with Episodes(tasks, task, rng) as episodes:
        states = torch.from_numpy(episodes.observations)
    _, probabilities = actors.actions.support(actors(states[:, None]))
    returns = (probabilities[:, 0].numpy() * rewards).sum(1)
    return returns, np.ones(len(task))


def new_tasks(tasks: Tasks, task: Array, rng: Generator, returns: list[Array]) -> NewTasks:
    """Hide these tasks behind their trials. What each trial earns is appended to `returns`."""

    def trial(policy: Policy) -> Steps:
        with Episodes(tasks, task, rng) as episodes:
            steps = rollout(episodes, policy)
        returns.append(episodes.returns)
        return steps

    return NewTasks(len(task), horizon_of(tasks), trial)


STAGE_2 = "seed", "trials", "test_tasks", "adapt_steps", "adapt_rate", "guided", "curiosity", "score_episodes"


def changed_settings(learner: Learner, overrides: dict[str, Any]) -> Any:
    """Return the learner's settings with `overrides`, which may change only those in STAGE_2."""
    refuse_retired(overrides)
    settings = replace(learner.settings, **overrides)
    for name in overrides:
        was = getattr(learner.settings, name)
        rule = f"{name} was {was} and cannot be set after meta-training; {', '.join(STAGE_2)} can"
        require(name in STAGE_2 or getattr(settings, name) == was, rule)
    return settings


def for_stage_2(learner: Learner, tasks: Tasks, overrides: dict[str, Any]) -> Any:
    """Return the settings for these tasks, and refuse tasks that do not fit."""
    require(count_tasks(tasks), "there are no tasks: pass `family.sample(n, seed)`, not the family")
    settings = changed_settings(learner, overrides | {"test_tasks": len(tasks)})
    settings = settings.fitted_to(horizon_of(tasks))
    learner.check_test(tasks, settings)
    return settings


@library_call()
def adapt(
    learner: Learner, tasks: Tasks, *, progress: Progress = ignore, shuffled: bool = False, **overrides: Any
) -> Run:
    """Learn each of `tasks` in stage 2, and score the actors.

    `overrides` are settings of stage 2, such as `trials`. With `shuffled`, HMCN and Meta-Critic
    teach each actor with the embedding of another task.
    """
    settings = for_stage_2(learner, tasks, overrides)
    require(len(tasks) > 1 or not shuffled, "shuffled embeddings need 2 tasks or more")
    rng = settings.rng("stage 2")
    score_rng = settings.rng("scoring")
    trials = [t for t in range(settings.trials + 1) if is_scored(t, settings.trials)]
    scores = np.empty((len(trials), len(tasks)))
    terminated = np.empty((len(trials), len(tasks)))
    trial_returns = np.empty((settings.trials, len(tasks)))
    weights = torch.empty(len(tasks), sum(count_weights(learner.actor_sizes)))
    embeddings = []

    # Actors swap embeddings with their neighbours, which must not be alike because the tasks are sorted.
    order = rng.permutation(len(tasks)) if shuffled else np.arange(len(tasks))
    for places in chunks(tasks, learner.floats_in_stage_2(horizon_of(tasks), settings)):
        task = order[places]
        returns: list[Array] = []
        rewards = exact_rewards(tasks, task, score_rng)
        snapshots = learner.stage_2(new_tasks(tasks, task, rng, returns), settings, rng, shuffled)
        for i, snapshot in enumerate(snapshots):
            if rewards is None:
                policy = snapshot.actors.policy(score_rng)
                outcome = score(policy, tasks, task, settings.score_episodes, score_rng)
            else:
                outcome = exact_score(snapshot.actors, tasks, task, rewards, score_rng)
            scores[i, task], terminated[i, task] = outcome
            tasks_done = places[0] + len(task) * (i + 1) / len(trials)
            progress(Status(tasks_done / len(tasks)))
        trial_returns[:, task] = np.reshape(returns, (-1, len(task)))
        weights[task] = snapshot.actors.weights
        k = snapshot.embeddings
        embeddings.append(torch.empty(len(task), 0) if k is None else k)

    actors = Stack(learner.actor_sizes, weights, learner.actions)
    k = torch.cat(embeddings)[order.argsort()]
    return Run(trials, scores, terminated.mean(1), trial_returns, actors, k)


@library_call()
def random_scores(tasks: Tasks, settings: Any) -> Array:
    """Return the score of the uniformly random policy on each task."""
    rng = settings.rng("random policy")
    policy = random_policy(actions_of(tasks), rng)
    scores = np.empty(len(tasks))
    for task in chunks(tasks, 4 * settings.score_episodes * count_observations(tasks)):
        rewards = exact_rewards(tasks, task, rng)
        if rewards is None:
            scores[task], _ = score(policy, tasks, task, settings.score_episodes, rng)
        else:
            scores[task] = rewards.mean(1)
    return scores


@library_call()
def play(actors: Stack, tasks: Tasks, rng: Generator) -> Steps:
    """Let each of a run's actors play one episode of its task."""
    with Episodes(tasks, np.arange(len(tasks)), rng) as episodes:
        return rollout(episodes, actors.policy(rng))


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
def diagnose(critic: Any, tasks: Tasks, **overrides: Any) -> Diagnosis:
    """Check whether a trained critic infers `tasks`. `overrides` are settings of stage 2."""
    require(hasattr(critic, "evaluate"), f"only HMCN and Meta-Critic have an embedding, not {critic.name}")
    settings = for_stage_2(critic, tasks, overrides)
    shuffled = adapt(critic, tasks, shuffled=True, **overrides).task_scores[-1]
    run = adapt(critic, tasks, **overrides)
    actor = run.task_scores[-1]
    greedy = greedy_scores(critic, tasks, run.embeddings, settings)
    random = random_scores(tasks, settings)

    # A difference counts if it is beyond chance, and a tenth of what was gained over random play.
    gained = max(actor.mean(), greedy.mean()) - random.mean()
    margin = max(0, 0.1 * gained)
    helps = clearly_above(actor, shuffled, margin)

    # Even an untrained regression recalls a lucky reward, so a gain on some tasks is not enough.
    failed = np.mean(actor <= random + margin)
    inferred = bool(helps and failed < 1 / 3)
    if inferred:
        verdict = "The task is inferred: an actor taught with another task's embedding does clearly worse."
    elif helps:
        verdict = f"The task is not inferred reliably: {failed:.0%} of the actors do no better than random. "
        verdict += "The embedding helps the rest, so try more updates or more trials."
    elif clearly_above(actor, random, 0):
        verdict = "The task is not inferred: another task's embedding teaches as well. "
        verdict += "Either one policy suits all these tasks, or stage 1 needs more updates."
    else:
        verdict = "The task is not inferred, and the actor does no better than random play."
    if clearly_above(greedy, actor, margin):
        verdict += " The actor lags behind its critic: raise adapt_steps."
    return Diagnosis(fmean(actor), fmean(greedy), fmean(shuffled), fmean(random), inferred, verdict)


def clearly_above(scores: Array, others: Array, margin: float) -> bool:
    """Say whether the mean gain over the same tasks passes both `margin` and three standard errors."""
    gains = scores - others
    standard_error = gains.std(ddof=1) / len(gains) ** 0.5
    return bool(gains.mean() > max(margin, 3 * standard_error))


@library_call()
def greedy_scores(critic: Any, tasks: Tasks, embeddings: Tensor, settings: Any) -> Array:
    """Return each task's score when the critic plays its own best action."""
    rng = settings.rng("scoring")
    repeats = settings.score_episodes
    scores = np.empty(len(tasks))
    for task in chunks(tasks, critic.floats_in_stage_2(horizon_of(tasks), settings)):
        k = embeddings[task.repeat(repeats), None]
        explorer = Explorer(critic, len(k), critic.scales, replace(settings, curiosity=0), rng)
        policy = explorer.policy(partial(critic.evaluate, k), epsilon=0)
        scores[task], _ = score(policy, tasks, task, repeats, rng)
    return scores
