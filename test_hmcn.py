"""Three properties: shapes, frozen parameters and dynamics. The other tests are in tests/."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import envs
import hmcn

BRIEF = dict(updates=3, actors=3, segment=3, adapt_steps=2, trials=2, score_episodes=1)
FIRST = np.zeros(1, int)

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


# Shapes


@given(families, presets, st.integers(1, 4), st.integers(1, 3))
def test_shapes_hold_for_states_and_actions_of_any_size(family, preset, n, depth):
    critic = hmcn.meta_train(family, preset=preset, actor_depth=depth, meta_depth=depth, **BRIEF)
    run = hmcn.adapt(critic, family.sample(n))
    assert run.task_scores.shape == (3, n)
    assert run.trial_returns.shape == (2, n)

    size = critic.actions.size
    states = torch.randn(n, 5, family.n_observations)
    actions = torch.zeros(6, size)
    assert critic(states, run.embeddings[:, None], actions).shape == (n, 5, 6)
    actor = run.actors.module(n - 1)
    assert len(actor) == 2 * (depth + 1)
    assert actor(states[0]).shape == (5, size)


@given(families, st.floats(1, 1e4))
@settings(max_examples=10)
def test_an_actor_gives_probabilities_or_actions_within_bounds(family, size_of_state):
    critic = hmcn.meta_train(family, **BRIEF)
    actor = hmcn.adapt(critic, family.sample(1), adapt_rate=10).actors.module(0)
    outputs = actor(size_of_state * torch.randn(9, family.n_observations))
    assert outputs.abs().max() <= 1
    if hasattr(family, "n_actions"):
        assert outputs.sum(1).tolist() == pytest.approx([1] * 9)


# Frozen parameters


@given(families, presets, seeds)
def test_stage_1_changes_every_shared_tensor_and_stage_2_none(family, preset, seed):
    untrained = hmcn.HMCN.untrained(family, preset, seed=seed, **BRIEF)
    critic = hmcn.meta_train(family, preset=preset, seed=seed, **BRIEF)
    for before, after in zip(untrained.parameters(), critic.parameters(), strict=True):
        assert not before.equal(after)

    frozen = copy.deepcopy(critic.state_dict())
    hmcn.adapt(critic, family.sample(3))
    for name, tensor in critic.state_dict().items():
        assert tensor.equal(frozen[name])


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
