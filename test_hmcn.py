"""Shapes and frozen parameters of every learner, dynamics, and Welch's test. The rest is in tests/."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import baselines
import envs
import hmcn
import stats

BRIEF = dict(updates=3, actors=3, segment=3, adapt_steps=2, trials=2, score_episodes=1)
FIRST = np.zeros(1, int)
EVERY_LEARNER = pytest.mark.parametrize("name", ["ac", "maml", "mc", "hmcn", "hmcn+"])

presets = st.sampled_from(["default", "paper"])
seeds = st.integers(0, 2**31)
moves = st.lists(st.integers(0, 1), min_size=1, max_size=50)


class Drift(envs.Family):
    """States of any size drift at random. It pays for the action, and checks that it is a legal one."""

    horizon = 4

    def __init__(self, n_observations, size, continuous):
        self.n_observations = n_observations
        setattr(self, "action_size" if continuous else "n_actions", size)

    def draw(self, n, rng):
        return rng.normal(size=n)

    def reset(self, task, rng):
        return rng.normal(size=(len(task), self.n_observations))

    def step(self, task, state, action, rng):
        if hasattr(self, "action_size"):
            assert action.shape == (len(task), self.action_size) and abs(action).max() <= 1
            action = action.sum(1)
        else:
            assert action.shape == task.shape and set(action) <= set(range(self.n_actions))
        state = state + rng.normal(size=state.shape)
        return state, self.params[task] * action, state[:, 0] > 1, False


families = st.builds(Drift, st.integers(1, 40), st.integers(2, 7), st.booleans())


def brief(name, preset="default", **overrides):
    """Return the settings of a run that takes a moment. HMCN+ has no preset."""
    own = {"maml": dict(maml_updates=1, maml_rate=1), "hmcn+": dict(preset="default")}
    return BRIEF | dict(preset=preset) | own.get(name, {}) | overrides


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True, scope="module")
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines.MAML, "batch_sizes", lambda self: (5, 4))
        yield


# Shapes


@EVERY_LEARNER
@given(families, presets, st.integers(1, 4), st.integers(1, 3))
@settings(max_examples=6)
def test_shapes_hold_for_states_and_actions_of_any_size(name, family, preset, n, depth):
    learner = baselines.train(name, family, **brief(name, preset, actor_depth=depth, meta_depth=depth))
    run = hmcn.adapt(learner, family.sample(n))
    assert run.task_scores.shape == (3, n)
    assert run.trial_returns.shape == (2, n)

    size = learner.actions.size
    states = noise(n, 5, family.n_observations)
    actor = run.actors.module(n - 1)
    assert len(actor) == 2 * (3 if name == "maml" else depth + 1)  # MAML has Finn's two hidden layers
    assert actor(states[0]).shape == (5, size)
    if name not in ("ac", "maml"):  # these have no shared critic
        assert learner(states, run.embeddings[:, None], noise(6, size)).shape == (n, 5, 6)


@EVERY_LEARNER
@given(families)
@settings(max_examples=4)
def test_a_batch_gives_what_its_rows_give_alone(name, family):
    learner = baselines.train(name, family, **brief(name))
    run = hmcn.adapt(learner, family.sample(3))
    states = noise(3, 2, family.n_observations)
    actions = noise(4, learner.actions.size)
    outputs = run.actors(states)
    outputs = outputs.softmax(-1) if learner.actions.discrete else outputs.tanh()
    for i, j in np.ndindex(3, 2):
        torch.testing.assert_close(run.actors.module(i)(states[i, j]), outputs[i, j])
    if name not in ("ac", "maml"):
        q = learner(states, run.embeddings[:, None], actions)
        for i, j, c in np.ndindex(3, 2, 4):
            alone = learner(states[i, j].view(1, 1, -1), run.embeddings[i], actions[[c]])
            assert alone.item() == pytest.approx(q[i, j, c].item(), rel=1e-4, abs=1e-4)


@EVERY_LEARNER
@given(families, st.floats(1, 1e4))
@settings(max_examples=4)
def test_an_actor_gives_probabilities_or_actions_within_bounds(name, family, size_of_state):
    learner = baselines.train(name, family, **brief(name))
    actor = hmcn.adapt(learner, family.sample(1), adapt_rate=10).actors.module(0)
    outputs = actor(size_of_state * noise(9, family.n_observations))
    assert outputs.abs().max() <= 1
    if hasattr(family, "n_actions"):
        assert outputs.sum(1).tolist() == pytest.approx([1] * 9)


# Frozen parameters


@EVERY_LEARNER
@given(families, presets, seeds)
@settings(max_examples=6)
def test_stage_1_changes_every_shared_tensor_and_stage_2_none(name, family, preset, seed):
    untrained = baselines.ALGORITHMS[name].untrained(family, **brief(name, preset, seed=seed))
    learner = baselines.train(name, family, **brief(name, preset, seed=seed))
    for before, after in zip(untrained.parameters(), learner.parameters(), strict=True):
        assert not before.equal(after)

    frozen = copy.deepcopy(learner.state_dict())
    hmcn.adapt(learner, family.sample(3))
    for key, tensor in learner.state_dict().items():
        assert tensor.equal(frozen[key])


# Dynamics


@given(st.floats(0.5, 8), st.floats(0.1, 3), st.sampled_from([1, -1]), moves, seeds)
def test_a_cartpole_obeys_newtons_laws(length, mass, motor, actions, seed):
    tasks = envs.CartPole().given([[length, mass, motor]])
    rng = np.random.default_rng(seed)
    state = tasks.reset(FIRST, rng)
    for action in actions:
        _, _, angle, spin = state[0]
        after, reward, fell, _ = tasks.step(FIRST, state, np.array([action]), rng)
        _, linear, _, angular = (after - state)[0] / 0.02

        # The push accelerates the cart and the pole's centre. Gravity turns the pole, a rod, about its foot.
        centre = linear + length * (angular * math.cos(angle) - spin**2 * math.sin(angle))
        assert linear + mass * centre == pytest.approx(motor * (10 if action else -10))
        torque = 9.8 * math.sin(angle) - linear * math.cos(angle)
        assert 4 / 3 * length * angular == pytest.approx(torque, abs=1e-9)
        assert reward[0] == 1
        assert fell[0] == (abs(after[0, 0]) > 2.4 or abs(math.degrees(after[0, 2])) > 12)
        if fell[0]:
            break
        state = after


@given(st.floats(0.2, 1), seeds)
def test_a_car_that_swings_stays_on_the_track_and_ends_at_its_goals_height(height, seed):
    tasks = envs.MountainCar().given([[height]])
    rng = np.random.default_rng(seed)
    state = tasks.reset(FIRST, rng)
    for _ in range(tasks.horizon):
        forwards = (state[:, 1] > 0).astype(int)
        state, reward, arrived, _ = tasks.step(FIRST, state, forwards, rng)
        position, velocity = state[0]
        assert -1.2 <= position <= 0.6 and abs(velocity) <= 0.07 and reward[0] == -1
        if arrived[0]:
            break
    assert arrived[0] and position > -math.pi / 6
    assert 0.45 * math.sin(3 * min(position, math.pi / 6)) + 0.55 >= height - 1e-9


@given(st.integers(2, 30), seeds)
def test_a_bandit_pays_as_often_as_its_arm_says(arms, seed):
    tasks = envs.Bandit(arms).sample(1, seed)
    rng = np.random.default_rng(seed)
    task = FIRST.repeat(10_000)
    _, reward, terminated, _ = tasks.step(task, tasks.reset(task, rng), task + arms - 1, rng)
    assert tasks.params.sum() == pytest.approx(1) and terminated.all()
    assert reward.mean() == pytest.approx(tasks.params[0, -1], abs=0.025)


# Welch's test, where Student's t has a closed form


def test_welch_with_equal_variances():
    """Each mean has a squared error of 1, so df = 2, where P(|T| > t) = 1 - t / sqrt(2 + t^2)."""
    assert stats.welch_ttest([4, 6], [0, 2]) == pytest.approx((8**0.5, 2, 1 - 0.8**0.5))


def test_welch_with_one_constant_sample():
    """Then df = 1, which is Cauchy's distribution: P(T > 1) = 1 / 4."""
    assert stats.welch_ttest([0, 2], [0, 0, 0], "greater") == pytest.approx((1, 1, 0.25))


def test_welch_with_unequal_sizes_and_variances():
    """The squared errors are 1 / 3 and 2, so df = (7 / 3)^2 / (1 / 18 + 1) = 98 / 19."""
    t, df, p = stats.welch_ttest([1, 2, 3], [2, 4, 6, 8, 10])
    assert (t, df) == pytest.approx((-4 / (7 / 3) ** 0.5, 98 / 19))
    assert 0.02 < p < 0.05  # in a table for df = 5, |t| = 2.62 lies between 2.571 and 3.365


def test_welch_tells_constants_apart_only_if_they_differ():
    assert stats.welch_ttest([0.04] * 10, [0.04] * 30).pvalue == 1
    assert stats.welch_ttest([1] * 5, [0] * 5).pvalue == 0
