"""The families against Gymnasium, and the adapter."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import envs
import hmcn

ONE = np.zeros(1, int)
moves = st.lists(st.integers(0, 1), min_size=1, max_size=60)


@given(st.floats(0.5, 8), st.floats(0.1, 3), st.sampled_from([1, -1]), moves, st.integers(0, 99))
def test_cartpole_follows_gymnasium(length, mass, motor, actions, seed):
    tasks, rng = envs.CartPole().given([[length, mass, motor]]), np.random.default_rng(seed)
    theirs, state = gym.make("CartPole-v1").unwrapped, tasks.reset(ONE, rng)
    theirs.reset()
    theirs.state, theirs.length, theirs.masspole = state[0], length, mass
    theirs.total_mass, theirs.polemass_length = mass + theirs.masscart, mass * length
    for action in actions:
        state, reward, terminated, _ = tasks.step(ONE, state, np.array([action]), rng)
        assert (reward[0], terminated[0]) == theirs.step(action if motor == 1 else 1 - action)[1:3]
        assert state[0] == pytest.approx(theirs.state, abs=1e-9)
        if terminated[0]:
            break


@given(st.floats(0.2, 1), st.integers(0, 99))
def test_mountain_car_follows_gymnasium_to_a_goal_on_the_right(height, seed):
    tasks, rng = envs.MountainCar().given([[height]]), np.random.default_rng(seed)
    theirs, state, terminated = gym.make("MountainCar-v0").unwrapped, tasks.reset(ONE, rng), [False]
    theirs.state = state[0]
    while not terminated[0]:
        action = int(state[0, 1] > 0 if rng.random() < 0.9 else rng.integers(2))
        state, reward, terminated, _ = tasks.step(ONE, state, np.array([action]), rng)
        assert reward[0] == theirs.step(2 * action)[1]
        assert state[0] == pytest.approx(np.array(theirs.state), abs=1e-9)
        x = state[0, 0]
        assert terminated[0] == (x > -np.pi / 6 and (0.45 * np.sin(3 * x) + 0.55 >= height or x > np.pi / 6))


@given(st.integers(2, 30))
def test_a_bandit_pays_with_its_arms_probability(arms):
    tasks, rng, task = envs.Bandit(arms).sample(2, seed=arms), np.random.default_rng(0), np.ones(9999, int)
    _, reward, terminated, _ = tasks.step(task, tasks.reset(task, rng), task * (arms - 1), rng)
    assert tasks.params.sum(1) == pytest.approx([1, 1]) and terminated.all()
    assert reward.mean() == pytest.approx(tasks.params[1, -1], abs=0.02)


@pytest.mark.parametrize(
    ("task", "expected"), [("cartpole", 75), ("cartpole-mass", 23.1), ("mountaincar", -586)]
)
def test_the_random_policy_scores_as_known(task, expected):
    scores = hmcn.random_scores(envs.named(task)[1].sample(500), hmcn.Settings())
    assert scores[0].mean() == pytest.approx(expected, rel=0.04)


def test_sampling_is_seeded_and_within_the_family():
    family, _ = envs.named("cartpole-reversed")
    length, _, motor = (params := family.sample(400, seed=3).params).T
    assert (params == family.sample(400, seed=3).params).all() and len(family) == 0
    assert 0.5 <= length.min() < 0.6 and 1.9 < length.max() <= 2 and abs(motor.mean()) < 0.15


@pytest.mark.parametrize(
    "build",
    [
        lambda: envs.Bandit(2).given([[0.5, 1.5]]),
        lambda: envs.Bandit(3).given([[0.5, 0.5]]),
        lambda: envs.CartPole(length=(0, 1)),
        lambda: envs.CartPole(mass=np.nan),
        lambda: envs.CartPole().given([1.5, 4.5]),
        lambda: envs.MountainCar(1.1),
    ],
)
def test_impossible_tasks_are_refused(build):
    with pytest.raises(ValueError):
        build()


def test_arms_are_whole_and_the_goal_lies_at_its_height():
    with pytest.raises(ValueError, match="whole"):
        envs.Bandit(2.5)
    hills = envs.MountainCar().given([[0.2], [0.5], [1.0]])
    assert hills.ground(hills.goal(np.arange(3))) == pytest.approx([0.2, 0.5, 1.0])


def test_the_adapter_keeps_termination_and_truncation_apart():
    family = envs.Gym(
        lambda rng: gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=4), horizon=9
    )
    episodes = hmcn.Episodes(family.sample(2), np.arange(2), 1, np.random.default_rng(0))
    moves = iter([[[0], [2]], [[0], [1]]] * 2)  # one stays put; the other goes right, then into a hole
    steps = hmcn.rollout(episodes, lambda _: np.array(next(moves)), 4)
    assert steps.results.argmax(-1)[:, 0].tolist() == [[0, 0, 0, 0], [1, 5, 1, 5]]
    assert steps.ended[:, 0].tolist() == [[0, 0, 0, 1], [0, 1, 0, 1]]
    assert steps.terminated[:, 0].tolist() == [[0, 0, 0, 0], [0, 1, 0, 1]]


def test_the_adapter_gives_a_task_the_same_environment_each_time():
    def make(rng):
        env = gym.make("CartPole-v1")
        env.unwrapped.length = rng.uniform(0.25, 2)
        return env

    tasks = envs.Gym(make).sample(2)
    a, b, c = (
        env.unwrapped.length for env in tasks.reset(np.array([0, 1, 0]), np.random.default_rng(0))[:, 0]
    )
    assert a == c != b and tasks.horizon == 500


@pytest.mark.parametrize(
    ("name", "cause"), [("Pendulum-v1", "must be Discrete"), ("Blackjack-v1", "horizon")]
)
def test_the_adapter_names_what_it_cannot_take(name, cause):
    with pytest.raises(ValueError, match=cause):
        envs.Gym(lambda rng: gym.make(name))
