"""HMCN+ optimises the score whatever the units, and `diagnose` says what happened.

These runs are short. bench/suite.py runs the same families, and longer ones, with default settings.
"""

import numpy as np
import pytest

import hmcn
import hmcn_plus
from bench import brought, exact
from hmcn import envs
from hmcn_core import scoring

SHORT = dict(updates=60, adapt_steps=32)


def scores(family, n=40, **overrides):
    critic = hmcn_plus.meta_train(family, **SHORT | overrides)
    return hmcn_plus.adapt(critic, family.sample(n, 1), score_episodes=1).task_scores[-1]


def test_a_time_limit_counts_against_going_on():
    assert scores(exact.CashOut(), 3).min() >= 1


def paid(family, change):
    """Return the family with other rewards, which `change` makes from rewards, actions and parameters."""

    class Changed(type(family)):
        def step(self, task, state, action, rng):
            state, reward, *ends = super().step(task, state, action, rng)
            return state, change(reward, action, self.params[task]), *ends

    return Changed()


def first_actors(family):
    critic = hmcn_plus.meta_train(family, updates=3, actors=16, adapt_steps=8)
    return hmcn_plus.adapt(critic, family.sample(3), trials=1).embeddings[:, :-1]


@pytest.mark.parametrize(
    "change",
    [lambda r, a, p: r + 100, lambda r, a, p: r * 1000, lambda r, a, p: r - 900 * (a == 3)],
    ids=["wage", "scale", "fine"],
)
def test_a_wage_a_scale_or_a_larger_fine_changes_nothing_that_is_inferred(change):
    class Ending(exact.FinedCorridor):
        horizon = 4

        def step(self, *arguments):
            state, reward, _, _ = super().step(*arguments)
            return state, reward, state[:, 1] == 4, False

    np.testing.assert_allclose(first_actors(paid(Ending(), change)), first_actors(Ending()), atol=0.02)


def test_a_reward_far_above_all_that_came_before_is_no_divergence():
    class Late(exact.Hill):
        pulls = []

        def step(self, *arguments):
            state, reward, *ends = super().step(*arguments)
            self.pulls.append(1)
            return state, reward * (1e9 if len(self.pulls) > 100 else 1), *ends

    assert np.isfinite(hmcn_plus.meta_train(Late(), updates=8).history[-1]["loss"])


def test_what_rounding_leaves_of_a_fine_is_no_unit_of_reward():
    critic = hmcn_plus.meta_train(paid(exact.Mine(), lambda r, a, p: r.clip(max=0.2)), updates=1)
    assert critic.sizes.min() > 0.1


def test_a_wage_stays_where_it_is_the_signal():
    assert not hmcn_plus.meta_train(envs.CartPole(), updates=1, actors=1).even


@pytest.mark.parametrize("family", [exact.OffsetArms(), exact.ScaledArms(), exact.RareRichArms()], ids=type)
def test_each_task_may_pay_in_its_own_way(family):
    best = family.sample(100, 1).best_scores()
    assert np.mean(np.isclose(scores(family, 100, updates=100), best)) >= 0.95


@pytest.mark.parametrize(("family", "least"), [(exact.Hill(), 0.9), (brought.Pricing(), 68)], ids=type)
def test_the_actor_reaches_the_top(family, least):
    assert scores(family, 150, updates=80).mean() > least


def test_the_best_continuous_action_is_sought_over_the_whole_range():
    def q_of(actions):
        x = actions[..., 0]
        return (-(((x - 0.7) / 0.2) ** 2)).exp() + 0.4 * (-(((x + 0.1) / 0.2) ** 2)).exp()

    best = hmcn_plus.core.episodes.Continuous(1).best(q_of, 50, np.random.default_rng(0))
    assert best == pytest.approx(0.7, abs=0.03)


def test_a_fine_sways_neither_the_actor_nor_the_diagnosis():
    family = exact.FinedArm()
    diagnosis = hmcn_plus.diagnose(hmcn_plus.meta_train(family, **SHORT), family.sample(60, 1))
    assert min(diagnosis.actor, diagnosis.critic) > 0.98 and diagnosis.shuffled < 0.7
    assert diagnosis.verdict.startswith("The task is inferred")


def test_continuous_navigation_is_learned_through_the_embedding():
    critic = hmcn_plus.meta_train(envs.Navigation(), updates=120, life=7)
    diagnosis = hmcn.diagnose(critic, envs.Navigation().sample(20, seed=1), trials=2, score_episodes=1)
    assert diagnosis.inferred and diagnosis.actor > -25  # the best policy for all goals gets -38


def test_an_undertrained_gridworld_is_not_inferred():
    critic = hmcn_plus.meta_train(envs.Gridworld(), updates=20, adapt_steps=8)
    assert not hmcn.diagnose(critic, envs.Gridworld().sample(42), score_episodes=1).inferred


def test_a_fixed_pool_of_gym_tasks_is_built_once():
    gym = pytest.importorskip("gymnasium")
    built = []
    family = envs.Gym(lambda rng: built.append(rng) or gym.make("CartPole-v1", max_episode_steps=9))
    built.clear()
    hmcn.meta_train(family, updates=12, life=1, actors=4, train_tasks=8)
    assert len(built) == 8 + 2  # two show the size of an observation


def test_hmcns_actor_is_taught_in_full_however_many_actions_there_are():
    tasks = envs.Bandit(30).given(np.eye(30)[:1])
    assert hmcn.adapt(hmcn.meta_train(tasks, updates=40, actors=8), tasks, trials=10).scores[-1] > 0.9


HALF = np.arange(100) % 2.0
ONES = np.ones(100)


@pytest.mark.parametrize("units", [1, np.geomspace(1, 1000, 100)], ids=["alike", "three decades"])
@pytest.mark.parametrize(
    ("actor", "critic", "shuffled", "verdict"),
    [
        (ONES, ONES, HALF, "The task is inferred"),
        (ONES, ONES, np.where(np.arange(100) < 25, 0, 1.001), "The task is inferred"),
        (ONES, ONES, ONES, "teaches as well"),
        (0.5 * ONES, ONES, 0.5 * HALF, "lags behind"),
        (0.2 * ONES, ONES, 0.2 * ONES, "lags behind"),
        (HALF, HALF, 0 * ONES, "50% of the actors"),
        (0.2 * ONES, 0.2 * ONES, 0.2 * ONES, "no better than random play"),
    ],
)
def test_the_verdict_follows_the_scores_in_any_units(actor, critic, shuffled, verdict, units):
    _, said = scoring.judge(actor * units, critic * units, shuffled * units, 0.2 * ONES * units)
    assert verdict in said
