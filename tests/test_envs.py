"""The families against Gymnasium and brute force, and the Gymnasium adapter."""

import dataclasses
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envs

try:
    import gymnasium as gym
    from gymnasium import spaces
except ImportError:
    gym = None

needs_gym = pytest.mark.skipif(gym is None, reason="needs gymnasium")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=20)
ONE = np.zeros(1, int)


def random_actions(tasks, rows, rng):
    if hasattr(tasks, "n_actions"):
        return rng.integers(tasks.n_actions, size=rows)
    return rng.uniform(-1, 1, (rows, tasks.action_size))


def play(tasks, policy=None, task=None):
    """The return and the length of one episode a row. Only running rows are stepped."""
    rng = np.random.default_rng(0)
    task = np.arange(len(tasks)) if task is None else np.array(task)
    state = tasks.reset(task, rng)
    rows = np.arange(len(task))
    returns = np.zeros(len(task))
    lengths = np.zeros(len(task), int)
    for _ in range(tasks.horizon):
        action = policy(task[rows], state) if policy else random_actions(tasks, len(rows), rng)
        state, reward, terminated, truncated = tasks.step(task[rows], state, action, rng)
        returns[rows] += reward
        lengths[rows] += 1
        running = ~(terminated | truncated)
        state = state[running]
        rows = rows[running]
        if len(rows) == 0:
            break
    return returns, lengths


@needs_gym
@seeded
@given(st.floats(0.5, 8), st.floats(0.1, 3), st.sampled_from([1, -1]), st.integers(0, 99))
def test_cartpole_follows_gymnasium(length, mass, motor, seed):
    tasks = envs.CartPole().given([[length, mass, motor]])
    rng = np.random.default_rng(seed)
    state = tasks.reset(ONE, rng)
    theirs = gym.make("CartPole-v1").unwrapped
    theirs.reset()
    theirs.state = state[0]
    theirs.length = length
    theirs.masspole = mass
    theirs.total_mass = mass + theirs.masscart
    theirs.polemass_length = mass * length
    for action in rng.integers(2, size=100):
        state, reward, terminated, _ = tasks.step(ONE, state, np.array([action]), rng)
        assert (reward[0], terminated[0]) == theirs.step(action if motor == 1 else 1 - action)[1:3]
        assert state[0] == pytest.approx(theirs.state, abs=1e-9)
        if terminated[0]:
            break


@needs_gym
@pytest.mark.parametrize("height", [0.2, 0.5, 0.77, 1.0])
def test_mountain_car_follows_gymnasium_to_a_goal_on_the_right(height):
    tasks = envs.MountainCar().given([[height]])
    rng = np.random.default_rng(0)
    state = tasks.reset(ONE, rng)
    theirs = gym.make("MountainCar-v0").unwrapped
    theirs.state = state[0]
    terminated = [False]
    while not terminated[0]:
        action = int(state[0, 1] > 0 if rng.random() < 0.9 else rng.integers(2))
        state, reward, terminated, _ = tasks.step(ONE, state, np.array([action]), rng)
        assert reward[0] == theirs.step(2 * action)[1]
        assert state[0] == pytest.approx(np.array(theirs.state), abs=1e-9)
        x = state[0, 0]
        high_enough = theirs._height(x) >= height or x > np.pi / 6
        assert terminated[0] == (x > -np.pi / 6 and high_enough)


@pytest.mark.parametrize("arms", [2, 4, 30])
def test_a_bandit_pays_with_its_arms_probability(arms):
    tasks = envs.Bandit(arms).sample(2, seed=arms)
    action = np.arange(arms).repeat(9999)
    returns, lengths = play(tasks, lambda task, state: action, np.ones_like(action))
    means = returns.reshape(arms, -1).mean(axis=1)
    assert (lengths == 1).all()
    assert tasks.params.sum(axis=1) == pytest.approx([1, 1])
    assert tasks.expected_rewards(ONE + 1)[0] == pytest.approx(means, abs=0.02)
    assert tasks.best_scores()[1] == pytest.approx(means.max(), abs=0.02)


def test_gridworld_draws_the_21_far_cells_evenly():
    goals, counts = np.unique(envs.Gridworld().sample(21_000).params, axis=0, return_counts=True)
    cells = set(itertools.product(range(5), repeat=2))
    assert set(map(tuple, goals)) == cells - {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert counts == pytest.approx(1000, rel=0.12)
    assert envs.Gridworld().given(goals).best_scores().mean() == pytest.approx(11.07, abs=0.005)


@pytest.mark.parametrize("goal", [(0, 0), (0, 2), (3, 1), (4, 4)])
def test_gridworld_follows_its_rules_and_its_best_score_is_that_of_value_iteration(goal):
    tasks = envs.Gridworld().given([goal])
    cells = list(itertools.product(range(5), repeat=2))
    outcomes = {cell: [] for cell in cells}
    for (x, y), action in itertools.product(cells, range(5)):
        wanted = [(x, y), (x, y + 1), (x + 1, y), (x, y - 1), (x - 1, y)][action]
        after = wanted if wanted in cells else (x, y)
        state, reward, terminated, _ = tasks.step(ONE, np.array([[x, y]]), ONE + action, None)
        assert (tuple(state[0]), reward[0], terminated[0]) == (after, 1 if after == goal else -0.1, False)
        outcomes[x, y].append((reward[0], after))
    value = dict.fromkeys(cells, 0)
    for _ in range(15):
        value = {cell: max(reward + value[after] for reward, after in outcomes[cell]) for cell in cells}
    assert tasks.best_scores() == pytest.approx([value[0, 0]])


def test_navigation_ends_within_a_square_and_pays_minus_the_distance():
    tasks = envs.Navigation().given([[0.109, -0.059], [0.111, -0.05], [0.4, 0.35]])
    task = np.arange(3)
    action = np.tile([1, -0.5], (3, 1))
    state, reward, terminated, _ = tasks.step(task, tasks.reset(task, None), action, None)
    assert state == pytest.approx(0.1 * action)
    assert reward == pytest.approx([-0.009 * 2**0.5, -0.011, -0.5])
    assert terminated.tolist() == [True, False, False]


def test_navigation_scores_as_known_when_standing_still_and_when_heading_for_the_goal():
    tasks = envs.Navigation().sample(4000)
    still, _ = play(tasks, lambda task, state: 0 * state)
    best, lengths = play(tasks, lambda task, state: (10 * (tasks.params[task] - state)).clip(-1, 1))
    assert still.mean() == pytest.approx(-38.3, rel=0.02)
    assert best == pytest.approx(tasks.best_scores(), abs=1e-9)
    assert lengths.max() == 5


@pytest.mark.parametrize(
    ("task", "expected"),
    [("cartpole", 75), ("cartpole-mass", 23.1), ("mountaincar", -586), ("gridworld", -1.17)],
)
def test_the_random_policy_scores_as_known(task, expected):
    returns, _ = play(envs.named(task)[1].sample(3000))
    assert returns.mean() == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("name", envs.TASKS)
def test_a_named_family_has_one_kind_of_action_and_leaves_its_arguments_alone(name):
    tasks = envs.named(name)[0].sample(3)
    assert hasattr(tasks, "n_actions") != hasattr(tasks, "action_size")
    rng = np.random.default_rng(0)
    task = np.array([2, 0, 2, 1])
    arguments = task, tasks.reset(task, rng), random_actions(tasks, 4, rng)
    for array in arguments:
        array.flags.writeable = False
    state, reward, terminated, _ = tasks.step(*arguments, rng)
    assert len(tasks.observe(state)) == 4
    assert reward.shape == terminated.shape == (4,)


def test_sampling_is_seeded_and_within_the_family():
    family, _ = envs.named("cartpole-reversed")
    params = family.sample(400, seed=3).params
    length, _, motor = params.T
    assert (params == family.sample(400, seed=3).params).all()
    assert len(family) == 0
    assert 0.5 <= length.min() < 0.6 and 1.9 < length.max() <= 2
    assert abs(motor.mean()) < 0.15


def test_a_set_of_tasks_samples_from_itself():
    poles = [[0.5, 0.1, -1], [1.0, 0.1, -1]]
    tasks = envs.CartPole().given(poles)
    assert sorted(tasks.sample(6, seed=1).params.tolist()) == sorted(poles * 3)
    assert {tasks.sample(1, seed).params[0, 0] for seed in range(20)} == {0.5, 1.0}
    sampled = envs.Navigation().sample(3)
    assert np.isin(sampled.sample(50).params, sampled.params).all()


@pytest.mark.parametrize("slots", [False, True])
def test_a_frozen_dataclass_is_a_family(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Spots(envs.Family):
        width: float

        def draw(self, n, rng):
            return rng.uniform(0, self.width, n)

    family = Spots(2.0)
    assert len(family.sample(5)) == 5 and len(family) == 0
    assert family.given([7]).sample(2).params.tolist() == [7, 7]


@pytest.mark.parametrize(
    "build",
    [
        lambda: envs.Bandit(2.5),
        lambda: envs.Bandit(2).given([[0.5, 1.5]]),
        lambda: envs.Bandit(3).given([[0.5, 0.5]]),
        lambda: envs.Bandit(2).given(np.empty((0, 2))),
        lambda: envs.CartPole(length=(0, 1)),
        lambda: envs.CartPole(mass=np.nan),
        lambda: envs.CartPole().given([1.5, 4.5]),
        lambda: envs.MountainCar(1.1),
        lambda: envs.Gridworld().given([[5, 0]]),
        lambda: envs.Gridworld().given([[2.5, 0]]),
        lambda: envs.Navigation().given([[np.nan, 0]]),
        lambda: envs.Navigation().given([0.1, 0.2]),
    ],
)
def test_impossible_tasks_are_refused(build):
    with pytest.raises(ValueError):
        build()


@pytest.mark.parametrize(
    ("family", "params", "expected"),
    [
        (envs.Bandit(2), [[0.1, 0.9], [0.6, 0.4]], {"best arm": [1, 0]}),
        (envs.CartPole(), [[1, 0.1, 1], [2, 0.1, -1]], {"length": [1, 2], "motor": [1, -1]}),
        (envs.MountainCar(), [[0.3], [1]], {"goal height": [0.3, 1]}),
        (envs.Gridworld(), [[2, 4], [3, 4]], {"goal x": [2, 3]}),
        (envs.Navigation(), [[0, 0.1], [0, 0.2]], {"goal y": [0.1, 0.2]}),
    ],
)
def test_labels_are_the_parameters_that_vary(family, params, expected):
    labels = family.given(params).labels()
    assert {name: values.tolist() for name, values in labels.items()} == expected


def points(scene):
    return [np.column_stack([xs, ys]) for xs, ys, _ in scene]


def test_scenes_show_the_pole_the_car_and_the_goal_where_they_are():
    poles = envs.CartPole().given([[1, 0.1, 1], [2, 0.1, 1]])
    _, pole, cart = points(poles.scene(1, np.array([[0, 0, 0, 0], [1, 0, np.pi / 6, 0]]), 1))
    assert pole == pytest.approx(np.array([[1, 0], [3, 12**0.5]]))
    assert cart.tolist() == [[1, 0]]
    _, goal, car = points(envs.MountainCar().given([[1.0]]).scene(0, np.zeros((1, 2)), 0))
    assert goal[0] == pytest.approx([np.pi / 6, 1])
    assert car[0] == pytest.approx([0, 0.55])


@pytest.mark.parametrize("family", [envs.Gridworld(), envs.Navigation()])
def test_scenes_show_the_path_so_far(family):
    observations = np.array([[0, 0], [0, 1], [1, 1]])
    _, goal, path, walker = points(family.given([[4, 4], [2, 3]]).scene(1, observations, 1))
    assert goal.tolist() == [[2, 3]]
    assert path.tolist() == [[0, 0], [0, 1]]
    assert walker.tolist() == [[0, 1]]


class Toy(gym.Env if gym else object):
    """Shows random observations, pays the number of its episodes, and records what it is sent."""

    built = []

    def __init__(self, observations=None, actions=None, reward=None):
        self.observation_space = spaces.Discrete(3) if observations is None else observations
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.reward = reward
        self.episodes = 0
        self.closed = False
        Toy.built.append(self)

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.observation_space.seed(seed)
        return self.show(), {}

    def show(self):
        self.shown = self.observation_space.sample()
        return self.shown

    def step(self, action):
        assert not self.closed
        self.action = action
        reward = self.episodes if self.reward is None else self.reward
        return self.show(), reward, False, False, {}

    def close(self):
        self.closed = True


class FourValues(Toy):
    def step(self, action):
        return 0, 0.0, False, {}


class BareReset(Toy):
    def reset(self, *, seed=None, options=None):
        return 0


def limited(env, steps=3):
    return gym.wrappers.TimeLimit(env, int(steps))


def pendulum(rng):
    return gym.make("Pendulum-v1", g=rng.uniform(5, 15), max_episode_steps=20)


def lake(rng):
    return gym.make("FrozenLake-v1", map_name=rng.choice(["4x4", "8x8"]))


def shared(wrap):
    env = Toy()
    return lambda rng: wrap(env)


@needs_gym
class TestGym:
    @pytest.fixture(autouse=True)
    def forget_toys(self):
        Toy.built.clear()

    @pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Pendulum-v1"])
    def test_episodes_are_those_of_gymnasium(self, name):
        def make(rng):
            return gym.make(name, max_episode_steps=15)

        tasks = envs.Gym(make).sample(2)
        task = np.array([1, 0, 1])
        rng = np.random.default_rng(0)
        state = tasks.reset(task, np.random.default_rng(5))
        seeds = np.random.default_rng(5).integers(2**31, size=3)
        for row in 2, 0, 1:
            theirs = make(None)
            observation, _ = theirs.reset(seed=int(seeds[row]))
            ours = state[[row]]
            ended = False
            while not ended:
                assert (tasks.observe(ours) == spaces.flatten(theirs.observation_space, observation)).all()
                action = random_actions(tasks, 1, rng)
                move = np.float32(2 * action[0]) if name == "Pendulum-v1" else int(action[0])
                observation, *expected, _ = theirs.step(move)
                ours, *outcome = tasks.step(task[[row]], ours, action, rng)
                assert [x[0] for x in outcome] == expected
                ended = expected[1] or expected[2]
        with pytest.raises(ValueError, match="has ended"):
            tasks.step(ONE, ours, action, rng)

    @pytest.mark.parametrize(
        "space",
        [
            lambda: spaces.Box(-1, 1, (2, 3)),
            lambda: spaces.Box(-1, 1, ()),
            lambda: spaces.Box(0, 255, (2, 2), np.uint8),
            lambda: spaces.Discrete(4, start=-2),
            lambda: spaces.MultiDiscrete([2, 3]),
            lambda: spaces.MultiBinary(3),
            lambda: spaces.Dict(b=spaces.Discrete(2), a=spaces.Tuple([spaces.Box(0, 1, (2,))])),
        ],
    )
    def test_observations_are_flattened_as_gymnasium_does(self, space):
        tasks = envs.Gym(lambda rng: Toy(space()), horizon=3).sample(4)
        rng = np.random.default_rng(0)
        task = np.arange(4)
        state, *_ = tasks.step(task, tasks.reset(task, rng), 0 * task, rng)
        expected = [spaces.flatten(space(), toy.shown) for toy in Toy.built[-4:]]
        assert np.array_equal(tasks.observe(state), expected)
        seen = tasks.observation(Toy.built[-1].shown)
        assert np.array_equal(seen, expected[-1]) and seen.dtype == float

    def test_a_reused_buffer_corrupts_nothing(self):
        buffer = np.zeros(1, np.float32)

        class Counter(Toy):
            def show(self):
                buffer[0] += 1
                return buffer

        tasks = envs.Gym(lambda rng: Counter(spaces.Box(0, 99, (1,)), reward=buffer), 3).sample(2)
        buffer[0] = 0
        rng = np.random.default_rng(0)
        task = np.arange(2)
        before = tasks.reset(task, rng)
        after, reward, _, _ = tasks.step(task, before, task, rng)
        assert tasks.observe(before).tolist() == [[1], [2]]
        assert tasks.observe(after).tolist() == [[3], [4]]
        assert reward.tolist() == [3, 4]

    @pytest.mark.parametrize("shape", [(), (3,), (2, 2)])
    @pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
    def test_a_box_action_spans_its_own_tasks_bounds(self, shape, dtype):
        def make(rng):
            low = rng.uniform(-90, 0, shape)
            high = rng.uniform(1, 90, shape)
            return Toy(actions=spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype))

        tasks = envs.Gym(make, horizon=9).sample(3)
        assert tasks.action_size == np.prod(shape) and not hasattr(tasks, "n_actions")
        rng = np.random.default_rng(0)
        task = np.arange(3)
        state = tasks.reset(task, rng)
        for value in -1, 0.3, 1, 1.001:
            tasks.step(task, state, np.full((3, tasks.action_size), value, np.float32), rng)
            for toy in Toy.built[-3:]:
                box = toy.action_space
                ends = zip(box.low.flat, box.high.flat)
                expected = [np.interp(value, [-1, 1], pair) for pair in ends]
                assert box.contains(toy.action) and toy.action.dtype == dtype
                assert toy.action.ravel() == pytest.approx(expected, abs=1 if dtype is np.int16 else 1e-4)
                own = tasks.action(np.full(shape, value, np.float32), toy)
                assert np.array_equal(own, toy.action) and box.contains(own)
        with pytest.raises(ValueError, match="pass env"):
            tasks.action(np.zeros(shape))

    def test_each_value_of_an_integer_box_has_an_equal_share(self):
        tasks = envs.Gym(lambda rng: Toy(actions=spaces.Box(-1, 1, (1,), np.int8)), 1).sample(30)
        play(tasks, lambda task, state: np.linspace(-1, 1, 30)[:, None])
        assert [toy.action[0] for toy in Toy.built[-30:]] == [-1] * 10 + [0] * 10 + [1] * 10

    def test_one_action_may_be_a_number_an_array_or_a_tensor(self):
        torch = pytest.importorskip("torch")
        wide = envs.Gym(lambda rng: Toy(actions=spaces.Box(-128, 127, (2, 1), np.int8)), 1)
        assert wide.action(torch.tensor([-1.0, 1.0], requires_grad=True)).tolist() == [[-128], [127]]
        discrete = envs.Gym(lambda rng: Toy(actions=spaces.Discrete(3, start=-1)), 1)
        assert [discrete.action(each) for each in (0, np.array([1]), torch.tensor(2))] == [-1, 0, 1]
        for family, action in (
            (discrete, 3),
            (discrete, 0.5),
            (discrete, [0, 1]),
            (wide, [0, np.nan]),
            (wide, 0),
        ):
            with pytest.raises(ValueError, match="an action must be"):
                family.action(action)

    def test_discrete_actions_count_from_the_spaces_start(self):
        tasks = envs.Gym(lambda rng: Toy(actions=spaces.Discrete(3, start=-1)), horizon=1).sample(3)
        play(tasks, lambda task, state: task)
        assert [toy.action for toy in Toy.built[-3:]] == [-1, 0, 1]
        assert tasks.n_actions == 3 and not hasattr(tasks, "action_size")

    @pytest.mark.parametrize("horizon", [None, 4, 20])
    def test_each_task_keeps_its_time_limit_up_to_a_given_horizon(self, horizon):
        tasks = envs.Gym(lambda rng: limited(Toy(), rng.choice([7, 2])), horizon).sample(12)
        limits = [np.random.default_rng(seed).choice([7, 2]) for seed in tasks.params]
        for _ in range(2):
            assert np.array_equal(play(tasks)[1], np.minimum(limits, horizon or 7))
        assert len(Toy.built) < 12 + 10  # the second episodes built none

    def test_a_longer_limit_met_later_is_not_cut_silently(self):
        steps = 3
        tasks = envs.Gym(lambda rng: limited(Toy(), steps)).sample(1)
        steps = 4
        with pytest.raises(ValueError, match="horizon="):
            play(tasks)
        tasks.close()
        assert all(toy.closed for toy in Toy.built)

    def test_environments_are_reused_within_a_task_and_fresh_after_close(self):
        family = envs.Gym(lambda rng: Toy(), horizon=1)
        probes = len(Toy.built)
        assert probes < 9 and all(toy.closed for toy in Toy.built)
        tasks = family.sample(3)
        for _ in range(2):  # a toy pays the number of episodes that it has begun
            assert play(tasks, task=[0, 0, 1])[0].tolist() == [1, 1, 1]
            assert play(tasks, task=[0, 1, 1, 2])[0].tolist() == [2, 2, 1, 1]
            tasks.reset(ONE, np.random.default_rng(0))  # still running at the close
            tasks.close()
        assert len(Toy.built) == probes + 10
        assert all(toy.closed for toy in Toy.built)

    def test_each_set_of_tasks_has_its_own_environments(self):
        tasks = envs.Gym(lambda rng: Toy(), horizon=1).sample(1)
        play(tasks)
        other = tasks.sample(1)
        assert play(other)[0] == [1]
        other.close()
        assert play(tasks)[0] == [2]

    def test_a_close_that_fails_leaves_no_other_environment_open(self):
        tasks = envs.Gym(lambda rng: Toy(), horizon=1).sample(3)
        Toy.built.clear()
        tasks.make = lambda rng: Broken() if len(Toy.built) == 1 else Toy()

        class Broken(Toy):
            def close(self):
                raise OSError

        play(tasks)
        with pytest.raises(OSError):
            tasks.close()
        assert [toy.closed for toy in Toy.built] == [True, False, True]

    def test_tasks_pickle_without_their_environments(self):
        tasks = envs.Gym(pendulum).sample(2)
        returns, _ = play(tasks)
        assert np.array_equal(play(pickle.loads(pickle.dumps(tasks)))[0], returns)

    def test_a_task_is_the_same_environment_each_time(self):
        tasks = envs.Gym(lambda rng: Toy(reward=rng.random()), horizon=1).given([4, 9])
        expected = [np.random.default_rng(seed).random() for seed in (4, 9, 4)]
        assert play(tasks, task=[0, 1, 0])[0].tolist() == expected

    @pytest.mark.parametrize(
        ("build", "cause"),
        [
            (lambda: envs.Gym("CartPole-v1"), "takes a function"),
            (lambda: envs.Gym(gym.make("CartPole-v1")), "takes a function"),
            (lambda: envs.Gym(lambda rng: None), "gymnasium.Env"),
            (lambda: envs.Gym(shared(lambda env: env), 3), "shared"),
            (lambda: envs.Gym(shared(limited)), "shared"),
            (lambda: envs.Gym(lambda rng: Toy()), "horizon="),
            (lambda: envs.Gym(lambda rng: Toy(), 0), "horizon must"),
            (lambda: envs.Gym(lambda rng: Toy(), 3).given([0.5]), "seed"),
            (lambda: envs.Gym(lambda rng: gym.wrappers.NormalizeReward(Toy()), 3), "NormalizeReward"),
            (
                lambda: envs.Gym(lambda rng: limited(gym.wrappers.NormalizeObservation(pendulum(rng)))),
                "NormalizeObservation",
            ),
            (lambda: envs.Gym(lambda rng: FourValues(), 3), "five values"),
            (lambda: envs.Gym(lambda rng: limited(FourValues())), "five values"),
            (lambda: envs.Gym(lambda rng: BareReset(), 3), "reset must return"),
            (lambda: envs.Gym(lambda rng: Toy(reward=np.ones(2)), 3), "one number"),
            (lambda: envs.Gym(lake), "same observation_space"),
            (
                lambda: envs.Gym(lambda rng: Toy(actions=spaces.Discrete(rng.integers(2, 9))), 3),
                "same action",
            ),
            (lambda: envs.Gym(lambda rng: Toy(actions=spaces.Box(0, np.inf)), 3), "unbounded"),
            (lambda: envs.Gym(lambda rng: limited(gym.wrappers.ClipAction(pendulum(rng)))), "ClipAction"),
            (lambda: envs.Gym(lambda rng: Toy(spaces.Dict(mission=spaces.Space())), 3), "FilterObservation"),
            (lambda: envs.Gym(lambda rng: Toy(actions=spaces.MultiBinary(2)), 3), "Discrete or a Box"),
            (lambda: envs.Gym(lambda rng: Toy(spaces.Sequence(spaces.Discrete(2))), 3), "fixed size"),
        ],
    )
    def test_a_refusal_names_its_cause_in_one_line_and_leaves_nothing_open(self, build, cause):
        with pytest.raises(ValueError, match=cause) as refusal:
            build()
        assert "\n" not in str(refusal.value)
        assert all(toy.closed for toy in Toy.built)
