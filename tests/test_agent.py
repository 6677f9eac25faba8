"""One live task: in a loop of one's own, or from a log."""

import copy
import pickle

import numpy as np
import pytest
import torch

import hmcn
import hmcn_plus
from bench.families import BernoulliBandit
from hmcn import baselines, envs

CRITICS = pytest.mark.parametrize("algorithm", ["hmcn", "hmcn+", "mc"])
TASKS = pytest.mark.parametrize("task", ["cartpole", "navigation"])
ROW = np.zeros(1, int)


def briefly(algorithm, task):
    family = envs.named(task)[0]
    family.horizon = min(family.horizon, 6)
    return baselines.train(algorithm, family, updates=2, actors=4, adapt_steps=3), family.sample(1, 5)


def episode(tasks, choose, rng):
    """Yield the steps of one episode as `observe` takes them."""
    state = tasks.reset(ROW, rng)
    for clock in range(1, tasks.horizon + 1):
        observation = tasks.observe(state)[0]
        action = choose(observation)
        state, reward, terminated, _ = tasks.step(ROW, state, np.array([action]), rng)
        yield observation, action, reward[0], tasks.observe(state)[0], terminated[0], clock == tasks.horizon
        if terminated[0]:
            break


def play(agent, tasks, episodes, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(episodes):
        for step in episode(tasks, agent.act, rng):
            agent.observe(*step)


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.actor().parameters())


@CRITICS
def test_an_agent_learns_the_very_actor_that_adapt_does(algorithm):
    """Navigation draws no random numbers, so both meet the same steps."""
    critic, tasks = briefly(algorithm, "navigation")
    frozen = copy.deepcopy(critic.state_dict())
    agent = hmcn.Agent(critic, seed=3, trials=3)
    for _ in range(3):
        play(agent, tasks, 1)
        ours = weights(agent)
    torch.testing.assert_close(ours, hmcn.adapt(critic, tasks, seed=3, trials=3).actors.weights[0])
    assert all(tensor.equal(frozen[name]) for name, tensor in critic.state_dict().items())


@CRITICS
@TASKS
def test_a_pickled_agent_goes_on_as_if_it_had_not_been(algorithm, task):
    critic, tasks = briefly(algorithm, task)
    agent = hmcn.Agent(critic)
    play(agent, tasks, 1)
    agent.actor()
    agent.observe(*next(episode(tasks, agent.act, np.random.default_rng(1))))
    twin = pickle.loads(pickle.dumps(agent))
    for each in agent, twin:
        play(each, tasks, 2)
    assert weights(agent).equal(weights(twin))


@CRITICS
@TASKS
def test_a_bad_step_is_refused_with_its_cause_and_changes_nothing(algorithm, task):
    critic, tasks = briefly(algorithm, task)
    agent = hmcn.Agent(critic)
    step = next(episode(tasks, agent.act, np.random.default_rng(0)))
    before = pickle.dumps(vars(agent) | {"critic": None, "stage_2": agent.stage_2.rng})
    illegal = [2, -1, 0.5, [0, 1]] if task == "cartpole" else [[0, 1.5], 0.1, [np.nan, 0]]
    faults = [(1, action, "action") for action in illegal]
    faults += [(0, np.zeros(7), r"shape \(7,\)"), (0, (step[0], {}), "numbers"), (2, np.nan, "reward is NaN")]
    faults += [(3, step[3] + np.inf, "next_observation is NaN"), (4, 2, "terminated"), (5, {}, "truncated")]
    for place, value, cause in faults:
        with pytest.raises(ValueError, match=cause):
            agent.observe(*step[:place], value, *step[place + 1 :])
    with pytest.raises(ValueError, match="observation is NaN"):
        agent.act(step[0] * np.nan)
    assert pickle.dumps(vars(agent) | {"critic": None, "stage_2": agent.stage_2.rng}) == before


def test_a_reused_buffer_and_torch_tensors_are_taken_as_they_were():
    critic, tasks = briefly("hmcn+", "navigation")
    plain, reusing = hmcn.Agent(critic), hmcn.Agent(critic)
    buffer = torch.zeros(2, requires_grad=True)
    for observation, *rest in episode(tasks, lambda _: np.array([0.5, -1]), None):
        plain.observe(observation, *rest)
        buffer.data[:] = torch.tensor(observation)
        reusing.observe(buffer, *rest)
    assert weights(plain).equal(weights(reusing))


@pytest.fixture(scope="module", params=["hmcn", "hmcn+"])
def two_arms(request):
    return baselines.train(request.param, envs.Bandit(2), updates=40, life=2)


@pytest.mark.parametrize("best", [0, 1])
@pytest.mark.parametrize("ended", [True, False])
def test_a_log_alone_teaches_the_best_arm(two_arms, best, ended):
    agent = hmcn.Agent(two_arms)
    for arm in [0, 1] * 4:
        agent.observe([1], arm, arm == best, [1], True, ended)
    assert agent.act([1], explore=False) == best
    assert agent.actor()(torch.ones(1))[best] > 0.9


@CRITICS
def test_an_unfinished_episode_counts(algorithm):
    critic, tasks = briefly(algorithm, "navigation")
    steps = list(episode(tasks, lambda _: np.array([1.0, 0.3]), None))[:3]
    finished, unfinished, asked = (hmcn.Agent(critic) for _ in range(3))
    for step in steps:
        finished.observe(*step[:5], step is steps[-1])
        unfinished.observe(*step)
        asked.observe(*step)
    assert weights(finished).equal(weights(unfinished))
    assert not weights(finished).equal(weights(hmcn.Agent(critic)))
    asked.act(steps[0][0], explore=False)
    assert asked.stage_2.k.equal(finished.stage_2.k)


def test_a_look_at_the_best_action_ends_no_trial():
    critic, tasks = briefly("hmcn", "navigation")
    agent = hmcn.Agent(critic)
    for step in episode(tasks, agent.act, None):
        agent.act(step[0], explore=False)
        agent.observe(*step)
    assert agent.stage_2.trials == 1


def test_hmcn_plus_explores_what_a_log_has_not_tried():
    agent = hmcn.Agent(hmcn_plus.meta_train(BernoulliBandit(3), updates=40), curiosity=100)
    for arm in [0, 2] * 10:
        agent.act([1])  # it is overruled
        agent.observe([1], arm, 1, [1], True, False)
    assert agent.act([1]) == 1


def test_hmcn_pluss_best_action_is_its_critics():
    critic, _ = briefly("hmcn+", "navigation")
    agent = hmcn.Agent(critic)
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 41)] * 2)
    actions = torch.cat([torch.tensor(agent.act([0, 0], explore=False))[None].float(), grid])
    q = critic(critic.scales.standard(torch.zeros(1, 1, 2)), agent.stage_2.k, actions).flatten()
    assert q[0] > q.max() - 0.05 * (q.max() - q.min())


def test_the_actors_shape_is_open_only_where_stage_1_did_not_use_it():
    critic, tasks = briefly("hmcn+", "cartpole")
    assert len(hmcn.Agent(critic, actor_depth=3, actor_width=9).actor()) == 8
    assert hmcn.adapt(critic, tasks, actor_depth=2, trials=1).actors.sizes == [4, 80, 80, 2]
    with pytest.raises(ValueError, match="actor_depth was 1"):
        hmcn.Agent(briefly("hmcn", "cartpole")[0], actor_depth=3)


@pytest.mark.parametrize("algorithm", ["hmcn", "hmcn+"])
def test_a_task_without_end_takes_no_more_memory(algorithm):
    critic = baselines.train(algorithm, envs.CartPole(), updates=1, adapt_steps=1)
    agent = hmcn.Agent(critic)
    sizes = []
    for _ in range(2):
        for _ in range(400):
            agent.observe(np.zeros(4), 0, 1, np.zeros(4), False, False)
        sizes.append(len(pickle.dumps(agent)))
    assert agent.stage_2.trials == 4
    assert sizes[1] == pytest.approx(sizes[0], abs=200)
