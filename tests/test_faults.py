"""Inputs that once gave a wrong result or a traceback. These tests use only the documented interface."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import ALL, BOTH, BRIEF, Corridor, Table, Ticks, briefly

import hmcn
from hmcn import baselines, envs


def scores(family, algorithm="hmcn", **overrides):
    return hmcn.adapt(briefly(algorithm, family, **overrides), family.sample(3, 1)).task_scores.tolist()


@pytest.fixture
def gym():
    return pytest.importorskip("gymnasium")


# Wrong results


@BOTH
def test_an_action_that_ends_the_episode_keeps_its_rank(algorithm):
    mdp = Table([[1, 0.8, 0], [0, 0, 0]], [[-1, 1, 1], [-1, -1, -1]], horizon=2)
    learner = baselines.train(algorithm, mdp, updates=150, actors=8, segment=8, adapt_steps=32)
    assert hmcn.adapt(learner, mdp.sample(5), trials=5).scores[-1] > 0.97


def test_what_a_family_does_to_its_arguments_reaches_no_record():
    class Careless(Corridor):
        def reset(self, task, rng):
            task *= 0
            return super().reset(task, rng)

        def step(self, task, state, action, rng):
            outcome = super().step(task, state, action, rng)
            for argument in task, state, action:
                argument -= 1
            return outcome

        def observe(self, state):
            state *= 0.5
            return state

    class Careful(Corridor):
        def observe(self, state):
            return state * 0.5

    assert scores(Careless()) == scores(Careful())


@ALL
def test_training_on_given_tasks_meets_only_those(algorithm, small_maml):
    motors = set()

    class Watched(envs.CartPole):
        horizon = 5

        def step(self, task, *rest):
            motors.update(self.params[task, 2])
            return super().step(task, *rest)

    briefly(algorithm, Watched().given([[0.5, 0.1, -1], [1.0, 0.1, -1]]))
    assert motors == (set() if algorithm == "ac" else {-1})


@ALL
def test_a_sample_that_changes_and_returns_itself_is_refused(algorithm):
    class Reused(Ticks):
        def sample(self, n, seed):
            self.params = self.draw(n, np.random.default_rng(seed))
            return self

    with pytest.raises(ValueError, match="sample must return a new object"):
        briefly(algorithm, Reused())


@pytest.mark.parametrize("claim", [lambda p: p, lambda p: p * np.nan, lambda p: p[:, :1], lambda p: 1.1 - p])
def test_a_score_is_what_step_pays_whatever_expected_rewards_says(claim):
    class Reversed(envs.Bandit):
        def step(self, *arguments):
            state, reward, *ends = super().step(*arguments)
            return state, 1 - reward, *ends

        def expected_rewards(self, task):
            return claim(self.params[task])

    tasks = Reversed(4).sample(100)
    run = hmcn.adapt(briefly("ac", tasks), tasks, trials=1, score_episodes=50)
    assert run.scores[0] == pytest.approx(0.75, abs=0.02)


def test_inherited_expected_rewards_do_not_describe_a_changed_step():
    class Jackpot(envs.Bandit):
        def step(self, task, *rest):
            state, reward, *ends = super().step(task, *rest)
            return state, np.where(task == 0, 1, reward), *ends

    tasks = Jackpot(2).sample(200)
    assert hmcn.adapt(briefly("ac", tasks), tasks, trials=0).task_scores[0, 0] == 1


def test_expected_rewards_of_one_step_do_not_score_a_longer_task():
    class Longer(Ticks):
        def expected_rewards(self, task):
            return np.ones((len(task), 2))

    assert hmcn.adapt(briefly("ac", Longer()), Longer().given([3])).scores[-1] == 3


def test_the_saved_settings_are_those_that_were_used():
    critic = hmcn.meta_train(envs.MountainCar(), updates=1, life=13)
    assert critic.settings.life == 38


def test_threads_build_the_same_net_from_the_same_seed():
    def weights(_):
        return [parameter.tolist() for parameter in hmcn.HMCN.untrained(Ticks(), meta_depth=8).parameters()]

    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        nets = list(pool.map(weights, range(24)))
    assert all(net == nets[0] for net in nets)
    assert torch.get_rng_state().equal(before)


# Gymnasium, through the library


def test_an_environment_that_keeps_state_gives_equal_runs_and_few_stay_open(gym):
    class Tiring(gym.Env):
        observation_space = gym.spaces.Discrete(2)
        action_space = gym.spaces.Discrete(2)

        def __init__(self):
            self.steps = 0
            alive.add(self)
            peak.append(len(alive))

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.steps += 1
            return 0, 1 / self.steps, True, False, {}

        def close(self):
            alive.discard(self)

    alive = set()
    peak = []
    family = envs.Gym(lambda rng: Tiring(), horizon=1)
    critic = hmcn.meta_train(family, updates=6, life=2)
    tasks = family.sample(100)
    first, second = (hmcn.adapt(critic, tasks, trials=2, adapt_steps=1).scores for _ in range(2))
    assert first.tolist() == second.tolist()
    assert not alive and max(peak) < 200


@BOTH
def test_adapt_builds_few_environments_for_each_task(gym, algorithm):
    def make(rng):
        built.append(1)
        return gym.make("CartPole-v1", max_episode_steps=2)

    built = []
    family = envs.Gym(make)
    critic = briefly(algorithm, family, segment=2)
    built.clear()
    hmcn.adapt(critic, family.sample(6), trials=6, score_episodes=3)
    assert 6 <= len(built) <= 6 * (3 + 2)


def test_each_gym_task_is_scored_to_its_own_time_limit(gym):
    def make(rng):
        return gym.make("MountainCar-v0", max_episode_steps=int(rng.choice([7, 3])))

    family = envs.Gym(make)
    assert set(hmcn.adapt(briefly("ac", family), family.sample(12)).task_scores[-1]) == {-3, -7}


@ALL
def test_a_box_of_actions_works_with_every_algorithm(gym, algorithm, small_maml):
    family = envs.Gym(lambda rng: gym.make("Pendulum-v1", max_episode_steps=3))
    found = scores(family, algorithm, segment=3)
    assert -50 < np.min(found) <= np.max(found) < 0


# The caller's state


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def another_device():
    torch.set_default_device("meta")
    try:
        yield
        assert torch.empty(0).is_meta
    finally:
        torch.set_default_device(None)


@ALL
@pytest.mark.parametrize(
    "mode", [doubles, another_device, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_no_score(algorithm, mode, tmp_path, small_maml):
    family = Corridor()
    family.horizon = 2
    with mode():
        hmcn.save(briefly(algorithm, family, segment=2), tmp_path / "file")
        inside = hmcn.adapt(hmcn.load(tmp_path / "file"), family.sample(3, 1)).task_scores.tolist()
    assert inside == scores(family, algorithm, segment=2)


def test_the_library_uses_one_thread_and_puts_the_callers_count_back():
    counts = set()
    torch.set_num_threads(2)
    try:
        critic = hmcn.meta_train(Ticks(), progress=lambda _: counts.add(torch.get_num_threads()), **BRIEF)
        hmcn.adapt(critic, Ticks().sample(2), progress=lambda _: counts.add(torch.get_num_threads()))
        assert counts == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


# Sizes


class Wide(Ticks):
    def __init__(self, size, horizon=3, n_actions=2):
        self.size = size
        self.horizon = horizon
        self.n_actions = n_actions

    def draw(self, n, rng):
        return np.full(n, 10**6)

    def observe(self, state):
        return state.astype(np.float32).repeat(self.size, 1)


@pytest.mark.parametrize(
    ("family", "overrides", "cause"),
    [
        (Wide(20_000), {}, "an observation has 20,000"),
        (Wide(5000, horizon=5000), {}, "horizon x observations"),
        (Wide(4, n_actions=5000), {}, "n_actions must be"),
        (Wide(4), dict(actor_width=1024, actor_depth=8), "the limit is"),
    ],
)
@BOTH
def test_a_job_past_a_limit_is_refused_before_training(algorithm, family, overrides, cause):
    with pytest.raises(ValueError, match=cause):
        baselines.ALGORITHMS[algorithm].untrained(family, **overrides)


@ALL
@pytest.mark.parametrize(
    "family", [Wide(4, horizon=10_000), Wide(64 * 64, 50), Wide(1000, 500), Wide(4, 3, 1000)]
)
def test_sizes_that_users_bring_are_accepted(algorithm, family):
    assert baselines.ALGORITHMS[algorithm].untrained(family).n_observations == family.size


@BOTH
def test_a_flattened_atari_frame_is_accepted(algorithm):
    assert baselines.ALGORITHMS[algorithm].untrained(Wide(84 * 84, 50)).n_observations == 7056


@ALL
def test_every_learner_trains_with_1000_actions(algorithm, small_maml):
    family = Wide(2, horizon=2, n_actions=1000)
    learner = briefly(algorithm, family, updates=1, actors=1, segment=2, adapt_steps=1)
    assert hmcn.adapt(learner, family.sample(1), trials=1).scores.tolist() == [2, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_long_episodes_of_many_features_take_little_memory():
    code = """if True:
        import hmcn, hmcn_plus, test_faults
        family = test_faults.Wide(1000, horizon=500)
        brief = dict(trials=1, adapt_steps=1, score_episodes=1)
        for module in hmcn, hmcn_plus:
            hmcn.adapt(module.meta_train(family, updates=1), family.sample(30), **brief)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    path = os.pathsep.join([str(Path(hmcn.__file__).parent), str(Path(__file__).parent)])
    kilobytes = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path})
    assert int(kilobytes) < 1_200_000


# Tracebacks


@ALL
def test_a_horizon_may_be_a_whole_float_and_rewards_may_be_huge(algorithm, small_maml):
    class Rich(Ticks):
        horizon = 3.0

        def step(self, *arguments):
            state, reward, *ends = super().step(*arguments)
            return state, 1e13 * reward, *ends

    assert scores(Rich().given([9]), algorithm)[-1] == [3e13] * 3


def test_maml_takes_a_large_constant_observation_unscaled(small_maml):
    class Constant(Corridor):
        horizon = 3

        def observe(self, state):
            return np.full((len(state), 2), 1000.0)

    assert np.isfinite(scores(Constant(), "maml", scaled=False)).all()


def test_a_frozen_dataclass_is_a_family():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Ticks):
        horizon: int = 3

    assert scores(Frozen()) == scores(Ticks())


def test_a_family_may_use_autograd_object_rewards_and_common_attribute_names():
    class Unusual(Ticks):
        close = np.arange(3)
        action_size = 2

        def step(self, *arguments):
            state, reward, *ends = super().step(*arguments)
            x = torch.ones(1, requires_grad=True)
            x.sum().backward()
            return state, reward.astype(object) * x.grad.item(), *ends

    assert scores(Unusual()) == scores(Ticks())


def test_misused_calls_name_the_cause():
    critic = briefly("hmcn", Ticks())
    tasks = Ticks().sample(2)
    with pytest.raises(TypeError, match="2 positional arguments"):
        hmcn.adapt(critic, tasks, 10)
    with pytest.raises(TypeError, match="runner_up"):
        hmcn.adapt(critic, tasks, runner_up=0)
    tasks.horizon = 0
    with pytest.raises(ValueError, match="horizon must be"):
        hmcn.adapt(critic, tasks)
