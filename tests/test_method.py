"""HMCN and what it stands on: rollouts, nets, losses and the two stages."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import ALL, BOTH, BRIEF, POLES, Corridor, Signs, Ticks, briefly, part, play, soiled

import hmcn
import hmcn_core as core
from hmcn import baselines, envs

PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])
seeds = st.integers(0, 2**31)


def decided_actors(critic, n, seed=0):
    """Fresh actors, moved far from the uniform policy."""
    actors = hmcn.Actors(critic, n, critic.settings, np.random.default_rng(seed))
    actors.nets.weights.data *= 8
    return actors


def read(critic, *segments):
    """Return k and the next k for all these segments, as stage 1 has them."""
    context = hmcn.Context(critic, len(segments[0].valid))
    return [torch.cat(ks, 1) for ks in zip(*map(context.read, segments))]


# The paper's formulas for one task and one step, on raw inputs. They take only weights from the library.


def plain_mlp(net, x):
    *hidden, last = list(net)[::2]
    for layer in hidden:
        x = (layer.weight @ x + layer.bias).relu()
    return last.weight @ x + last.bias


def plain_ks(critic, steps, i):
    """Eq. 6: return task i's k before its first step, and after each."""
    input_weight, output_weight, *biases = critic.lstm.parameters()
    output = cell = torch.zeros(output_weight.shape[1])
    ks = [plain_mlp(critic.embed, output)]
    for t in range(steps.valid[i].sum()):
        outcome = torch.tensor([steps.rewards[i, t].item(), steps.terminated[i, t].item()])
        x = torch.cat([steps.states[i, t], torch.eye(2)[steps.actions[i, t]], outcome])
        admit, keep, news, show = (input_weight @ x + output_weight @ output + sum(biases)).chunk(4)
        cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
        output = show.sigmoid() * cell.tanh()
        ks.append(plain_mlp(critic.embed, output))
    return ks


def plain_q(critic, state, k):
    """Figure 3: return Q of both actions."""
    basics = [plain_mlp(critic.basic_critic, torch.cat([state, action])) for action in torch.eye(2)]
    return torch.cat([plain_mlp(critic.meta_critic, torch.cat([basic, k])) for basic in basics])


def plain_slope(critic, actor, states, ks):
    """Eq. 7: return the gradient of one actor's mean Q."""
    value = sum(actor(state) @ plain_q(critic, state, k) for state, k in zip(states, ks)) / len(states)
    return torch.nn.utils.parameters_to_vector(torch.autograd.grad(value, list(actor.parameters())))


def plain_loss(critic, nets, steps, first=0):
    """Eq. 8, on the steps from `first` on."""
    squares = []
    for i in range(len(steps.valid)):
        ks = plain_ks(critic, steps, i)
        actor = nets.module(i)
        for t in range(first, len(ks) - 1):
            target = steps.rewards[i, t].item()
            if not steps.terminated[i, t]:
                state = steps.next_states[i, t]
                target += 0.99 * (actor(state) @ plain_q(critic, state, ks[t + 1])).item()
            squares.append((target - plain_q(critic, steps.states[i, t], ks[t])[steps.actions[i, t]]) ** 2)
    return torch.stack(squares).mean()


def sensitive_critic(family, **overrides):
    """An untrained critic of the paper's kind, with weights so large that k sways its Q."""
    critic = hmcn.HMCN.untrained(family, "paper", **overrides)
    for parameter in critic.parameters():
        parameter.data *= 3
    return critic


# Rollouts


def test_each_episode_gets_the_whole_horizon_and_a_time_limit_is_no_failure():
    steps = play(Ticks().given([9, 2]), 6)
    assert steps.states[..., 0].tolist() == [[0, 1, 2, 0, 1, 2], [0, 1, 0, 1, 0, 1]]
    assert steps.next_states[..., 0].tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 1, 2]]
    assert steps.ended.tolist() == [[0, 0, 1, 0, 0, 1], [0, 1, 0, 1, 0, 1]]
    assert steps.terminated.tolist() == [[0] * 6, [0, 1, 0, 1, 0, 1]]


def test_whole_episodes_are_padded():
    steps = play(Ticks().given([9, 2, 1]))
    assert steps.valid.tolist() == steps.rewards.tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]


def test_integer_rewards_do_not_truncate_returns():
    steps = play(Ticks().given([3]))
    assert core.discounted(steps.rewards.long(), 0.99 * ~steps.ended)[0, 0] == pytest.approx(2.9701)


def test_a_start_of_whole_numbers_does_not_round_later_states():
    class Halves(Ticks):
        def step(self, task, state, action, rng):
            return state + 0.5, *super().step(task, state, action, rng)[1:]

    assert play(Halves().given([9])).next_states.flatten().tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s, r, t, u: (s, r[:, None], t, u), "shapes"),
        (lambda s, r, t, u: (s[:, 0], r, t, u), "shapes"),
        (lambda s, r, t, u: (s, r, t), "step must return"),
        (lambda s, r, t, u: (s, r, t, {}), "step must return"),
        (lambda s, r, t, u: (s, r * np.nan, t, u), "reward is NaN"),
        (lambda s, r, t, u: (s * np.nan, r, t, u), "observation is NaN"),
    ],
)
def test_a_faulty_family_is_named(spoil, cause):
    class Faulty(Ticks):
        def step(self, *arguments):
            return spoil(*super().step(*arguments))

    with pytest.raises(ValueError, match=cause):
        hmcn.meta_train(Faulty(), **BRIEF)


@pytest.mark.parametrize(("task", "expected"), [("cartpole", 75), ("gridworld", -1.17), ("navigation", -62)])
def test_the_random_policy_scores_as_known(task, expected):
    scores = hmcn.random_scores(envs.named(task)[1].sample(400), hmcn.Settings())
    assert scores.mean() == pytest.approx(expected, rel=0.05)


def test_replay_keeps_the_latest_rows_and_no_padding():
    replay = core.Replay(n=2, width=1)
    numbers = torch.arange(6000.0).expand(2, -1)[..., None]
    valid = torch.arange(6000) < torch.tensor([[6000], [2]])
    for first in 0, 6000:
        replay.add(first + numbers, valid)
    long, short = replay.sample(1000, np.random.default_rng(0))[..., 0].tolist()
    assert 2000 <= min(long) < 2100 and max(long) > 11_900
    assert set(short) == {0, 1, 6000, 6001}


def test_the_padding_is_zero_whatever_was_recorded():
    nan = np.full((2, 1), np.nan, np.float32)
    true = np.ones(2, bool)
    steps = core.Steps.of([(nan, np.full(2, 99), nan[:, 0], nan, true, true, np.array([True, False]))])
    assert all(column[0].all() and not column[1].any() for column in steps)


@ALL
def test_garbage_in_the_padding_changes_no_actor_and_no_embedding(algorithm, small_maml):
    def digest(steps):
        stage_2 = learner.stage_2(4, learner.settings, np.random.default_rng(0))
        stage_2.learn(steps)
        stage_2.learn(clean)
        return stage_2.k, stage_2.taught_actors().weights

    learner = briefly(algorithm, Ticks())
    clean = play(Ticks().given([1, 9, 2, 3]))
    assert all(a.equal(b) for a, b in zip(digest(clean), digest(soiled(clean))))


# Figure 3 and Eq. 6


def test_the_paper_preset_has_the_papers_sizes_and_table_4():
    critic = hmcn.HMCN.untrained(POLES, "paper")
    s = critic.settings
    assert [layer.weight.shape for layer in list(critic.basic_critic)[::2]] == [(20, 6), (1, 20)]
    assert [layer.weight.shape for layer in list(critic.meta_critic)[::2]] == [(80, 4), (80, 80), (1, 80)]
    assert (critic.lstm.hidden_size, critic.embed[0].out_features) == (30, 3)
    assert critic.actor_sizes(s) == [4, 80, 2]
    assert (s.critic_rate, s.actor_rate, s.adapt_rate, s.epsilon, s.gamma) == (1e-4, 1e-4, 1e-3, 0.1, 0.99)
    assert (s.train_tasks, s.scaled, s.decay, s.sticky) == (500, False, False, 0)


@PRESETS
def test_state_and_action_reach_the_meta_critic_only_through_the_basic_critic(preset):
    critic = hmcn.HMCN.untrained(POLES, preset)
    k = read(critic, play(POLES.sample(1), 5))[1][:, -1:]
    states = torch.arange(36.0).sin().view(1, 9, 4)
    assert critic(states, k).std() > 0
    critic.basic_critic[-1].weight.data.zero_()
    assert critic(states, k).std() < 1e-6


@PRESETS
@given(seeds, st.integers(0, 7))
def test_k_has_not_seen_the_step_that_it_helps_to_predict(preset, seed, t):
    critic = hmcn.HMCN.untrained(POLES, preset)
    steps = play(POLES.sample(3), 8, seed)
    other = play(POLES.sample(3), 8, seed + 1)._replace(rewards=steps.rewards + 1)
    mixed = core.Steps(*(torch.cat([a[:, :t], b[:, t:]], 1) for a, b in zip(steps, other)))
    (k, next_k), (mixed_k, mixed_next_k) = read(critic, steps), read(critic, mixed)
    assert k[:, : t + 1].equal(mixed_k[:, : t + 1])
    assert not next_k[:, t].equal(mixed_next_k[:, t])


@PRESETS
@given(seeds, st.sets(st.integers(1, 11), min_size=1))
def test_k_does_not_depend_on_how_the_steps_are_cut(preset, seed, cuts):
    critic = hmcn.HMCN.untrained(Ticks(), preset, seed=seed)
    steps = play(Ticks().given([9, 2]), 12, seed)
    segments = [part(steps, np.s_[:, times]) for times in np.split(np.arange(12), sorted(cuts))]
    torch.testing.assert_close(read(critic, *segments), read(critic, steps))


def test_k_in_stage_2_is_a_plain_lstm_over_all_of_a_tasks_own_trials():
    critic = sensitive_critic(Ticks(), adapt_steps=1).requires_grad_(False)
    trials = [play(Ticks().given([1, 9, 2]), seed=seed) for seed in range(3)]
    stage_2 = critic.stage_2(3, critic.settings, np.random.default_rng(0))
    for steps in trials:
        stage_2.learn(steps)
    joined = core.Steps(*(torch.cat(columns, 1) for columns in zip(*trials)))
    for i in range(3):
        own = part(joined, np.s_[i : i + 1, joined.valid[i]])
        torch.testing.assert_close(stage_2.k[i, 0], plain_ks(critic, own, 0)[-1])


# Eq. 7 and 8


@given(seeds)
@settings(max_examples=3)
def test_eq_8_and_its_gradient_equal_a_plain_loop(seed):
    """Also: targets bootstrap at a time limit, from the state before the reset, and never at an end."""
    critic = hmcn.HMCN.untrained(Ticks(), "paper", seed=seed)
    steps = play(Ticks().given([9, 2]), 4, seed)
    actors = decided_actors(critic, 2, seed)
    q_now, q_next = (partial(critic.evaluate, k) for k in read(critic, steps))
    losses = hmcn.critic_loss(q_now, q_next, actors, steps, 0.99), plain_loss(critic, actors.nets, steps)
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(critic.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_eq_7_and_its_gradient_equal_a_plain_loop():
    critic = sensitive_critic(POLES)
    steps = play(POLES.sample(3), 4)
    actors = decided_actors(critic, 3)
    k, _ = read(critic, steps)
    values = actors.value(partial(critic.evaluate, k), steps.states)
    (slopes,) = torch.autograd.grad(values.mean(1).sum(), actors.nets.weights)
    for i in range(3):
        actor = actors.nets.module(i)
        expected = [actor(state) @ plain_q(critic, state, k[i, t]) for t, state in enumerate(steps.states[i])]
        torch.testing.assert_close(values[i], torch.stack(expected))
        torch.testing.assert_close(slopes[i], plain_slope(critic, actor, steps.states[i], k[i]))


@pytest.mark.parametrize(
    ("family", "q_of", "best"),
    [
        (envs.Bandit(3), lambda actions: actions @ torch.tensor([0.0, 1, -1]), [0, 1, 0]),
        (
            envs.Navigation(),
            lambda actions: -(actions - torch.tensor([0.3, -0.6])).square().sum(-1),
            [0.3, -0.6],
        ),
    ],
    ids=["discrete", "continuous"],
)
def test_eq_7_climbs_to_the_top_of_a_known_q(family, q_of, best):
    critic = hmcn.HMCN.untrained(family)
    actors = decided_actors(critic, 1)
    states = torch.full((1, 1, critic.n_observations), 0.1)
    for rate in np.linspace(0.005, 0, 60):
        actors.train(lambda _, actions: q_of(actions), states, rate)
    assert actors.nets.module(0)(states[0, 0]).tolist() == pytest.approx(best, abs=0.03)


def test_an_update_of_stage_1_trains_each_actor_and_the_critic_with_that_tasks_own_past():
    critic = sensitive_critic(POLES, actors=3, actor_rate=0.01)
    steps = play(POLES.sample(3), 8)
    stage_1 = hmcn.Stage1(critic)
    stage_1.start_round()
    nets = stage_1.actors.nets
    before = nets.weights.detach().clone()
    slopes = [
        plain_slope(critic, nets.module(i), steps.states[i, :4], plain_ks(critic, steps, i)) for i in range(3)
    ]
    slopes = torch.stack(slopes)

    # Adam's first step moves each weight by the rate, along its slope.
    stage_1.learn(part(steps, np.s_[:, :4]))
    clear = slopes.abs() > 1e-5
    assert clear.sum(1).min() > 50
    torch.testing.assert_close((nets.weights - before)[clear], 0.01 * slopes.sign()[clear], atol=1e-4, rtol=0)

    loss = stage_1.learn(part(steps, np.s_[:, 4:]))
    torch.testing.assert_close(loss, plain_loss(critic, nets, steps, first=4))


@PRESETS
@given(seeds)
@settings(max_examples=3)
def test_a_continuous_actors_gradient_matches_finite_differences(preset, seed):
    def value(weights):
        actors.nets.weights = weights
        return actors.value(q_function, steps.states.double()).sum()

    family = envs.Navigation()
    critic = hmcn.HMCN.untrained(family, preset, seed=seed)
    steps = play(family.sample(2), 3, seed)
    actors = decided_actors(critic, 2, seed)
    k = read(critic, steps)[0].detach().double()
    q_function = partial(critic.double().evaluate, k)
    weights = actors.nets.weights.double()
    way = torch.tensor(np.random.default_rng(seed).normal(size=weights.shape))
    (gradient,) = torch.autograd.grad(value(weights), weights)
    difference = value(weights + 1e-7 * way) - value(weights - 1e-7 * way)
    assert (gradient * way).sum().item() == pytest.approx(difference.item() / 2e-7, rel=1e-3, abs=1e-7)


@PRESETS
@pytest.mark.parametrize("family", [POLES, envs.Navigation()], ids=type)
def test_each_loss_reaches_only_its_own_nets(preset, family):
    critic = hmcn.HMCN.untrained(family, preset)
    steps = play(family.sample(3), 4)
    actors = decided_actors(critic, 3)
    k, _ = read(critic, steps)
    before = actors.nets.weights.clone()
    actors.train(partial(critic.evaluate, k), steps.states, 0.1)
    assert not before.equal(actors.nets.weights)
    assert all(parameter.grad is None for parameter in critic.parameters())
    actors.nets.weights.grad = None
    hmcn.critic_loss(
        *(partial(critic.evaluate, k) for k in read(critic, steps)), actors, steps, 0.99
    ).backward()
    assert actors.nets.weights.grad is None


# Stacked actors and the optimiser


@PRESETS
def test_stacked_actors_equal_actors_trained_apart(preset):
    def trained(rows):
        actors = decided_actors(critic, len(rows))
        actors.nets.weights.data[:] = start[rows]
        for _ in range(5):
            actors.train(lambda *_: q[rows], states[rows], 0.01)
        return actors.nets.weights

    critic = hmcn.HMCN.untrained(POLES, preset)
    start = decided_actors(critic, 3).nets.weights.detach()
    states = play(POLES.sample(3), 6).states
    q = torch.arange(36.0).sin().view(3, 6, 2) * torch.tensor([1, 10, 1000]).view(3, 1, 1)
    apart = torch.cat([trained([i]) for i in range(3)])
    torch.testing.assert_close(trained([0, 1, 2]), apart, atol=1e-4, rtol=1e-4)


def test_each_round_has_fresh_actors_a_fresh_optimiser_and_an_empty_context():
    stage_1 = hmcn.Stage1(hmcn.HMCN.untrained(POLES, actors=2))
    stage_1.start_round()
    first, k = stage_1.actors, stage_1.context.embedding()
    stage_1.learn(play(POLES.sample(2), 4))
    stage_1.start_round()
    assert first.adam.state and not stage_1.actors.adam.state
    assert not first.nets.weights.equal(stage_1.actors.nets.weights)
    assert stage_1.context.embedding().equal(k)


@pytest.mark.parametrize("n_states", [1, 15, 16, 40])
def test_stacked_actors_equal_their_modules_on_few_states_and_on_many(n_states):
    actors = core.Stack.fresh([3, 7, 5, 4], 2, core.episodes.Discrete(4), np.random.default_rng(0))
    actors.weights.data *= 8
    states = torch.arange(6.0 * n_states).sin().view(2, n_states, 3)
    expected = torch.stack([actors.module(i)(states[i]) for i in range(2)])
    torch.testing.assert_close(actors(states).softmax(-1), expected)


def test_exported_actors_share_no_layer_and_no_storage():
    stack = hmcn.adapt(briefly("hmcn", Ticks()), Ticks().sample(2)).actors
    actors = [stack.module(i) for i in (0, 0, 1)]
    layers = [layer for actor in actors for layer in actor]
    assert len(set(map(id, layers))) == len(layers)
    tensors = [stack.weights, *(tensor for actor in actors for tensor in actor.state_dict().values())]
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in tensors[1:])


@pytest.mark.parametrize("updates", [50, 2000])
def test_the_shared_nets_rate_ends_near_0_except_under_the_preset(updates):
    def rates(preset):
        stage_1 = hmcn.Stage1(hmcn.HMCN.untrained(POLES, preset, updates=updates, critic_rate=0.01))
        return list(map(stage_1.rate, range(updates)))

    default = rates("default")
    assert max(default) == 0.01 and 0 < default[-1] < 0.01 / 30
    assert set(rates("paper")) == {0.01}


# The two stages, on two mirrored bandits whose Q is known

ARMS = [[1, 0], [0, 1]]
MIRRORED = envs.Bandit(2).given(ARMS)


@pytest.fixture(scope="module")
def mirror_critic():
    return hmcn.meta_train(MIRRORED, updates=96, life=8, segment=4, actors=16, actor_rate=0.03, trials=5)


def test_stage_1_teaches_the_critic_each_tasks_true_q(mirror_critic):
    k = hmcn.adapt(mirror_critic, MIRRORED).embeddings[:, None]
    q = mirror_critic(mirror_critic.scales.standard(torch.ones(2, 1, 1)), k)
    assert q[:, 0].numpy() == pytest.approx(np.array(ARMS), abs=0.15)


def test_the_actors_of_stage_1_learn_their_own_tasks(mirror_critic):
    """Untrained actors earn 0.5. Perfect ones earn 0.75, as half of a round's actions are random."""
    assert np.mean([entry["return"] for entry in mirror_critic.history[-4:]]) > 0.6


def test_mirrored_bandits_lead_to_opposite_arms_and_swapped_embeddings_to_the_wrong_ones(mirror_critic):
    run = hmcn.adapt(mirror_critic, MIRRORED)
    assert run.task_scores[0] == pytest.approx(0.5, abs=0.01)
    assert run.actors.module(0)(torch.ones(1))[0] > 0.9
    assert run.actors.module(1)(torch.ones(1))[1] > 0.9
    assert hmcn.adapt(mirror_critic, MIRRORED, shuffled=True).scores[-1] < 0.1


def test_the_readmes_bandit_is_learned_far_above_random():
    critic = hmcn.meta_train(envs.Bandit(4), updates=200)
    assert hmcn.adapt(critic, envs.Bandit(4).sample(200, seed=1)).scores[-1] > 0.42  # random gets 0.25


@pytest.mark.parametrize("algorithm", ["ac", "maml", "mc", "hmcn"])
def test_the_units_of_observations_and_rewards_change_no_policy(algorithm, small_maml):
    def policies(*units):
        family = Signs(*units)
        actors = hmcn.adapt(briefly(algorithm, family), family.sample(3), trials=8).actors
        observations = core.floats(family.observe(np.linspace(-2, 2, 5)[:, None]))
        return actors(observations.expand(3, -1, -1)).softmax(-1)

    usual = policies(1, 1, 0)
    assert usual.std() > 0.05
    for units in (1e-6, 1e6, 0), (1e4, 1e-6, 100):
        torch.testing.assert_close(policies(*units), usual, atol=0.03, rtol=0)  # float32 rounds the offset


@ALL
def test_the_seed_decides_the_result_and_no_global_state_is_touched(algorithm, small_maml):
    def run(seed):
        return hmcn.adapt(briefly(algorithm, Ticks(), seed=seed), Ticks().sample(3)).actors

    def global_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = global_state()
    first = run(1)
    first.module(0)
    assert global_state() == before
    torch.manual_seed(5)
    assert first.weights.equal(run(1).weights)
    assert not first.weights.equal(run(2).weights)


@ALL
def test_more_scoring_changes_no_weight(algorithm, small_maml):
    family = Corridor()
    family.horizon = 4
    learner = briefly(algorithm, family)
    few, many = (hmcn.adapt(learner, family.sample(3), score_episodes=n) for n in (1, 7))
    assert few.actors.weights.equal(many.actors.weights)


def test_the_history_is_short_and_the_progress_callback_hears_it():
    heard = []
    critic = hmcn.meta_train(Ticks(), progress=heard.append, updates=130, life=1, actors=2, segment=3)
    assert len(critic.history) == 100
    assert [critic.history[i]["update"] for i in (0, -1)] == [1, 130]
    assert all(1 <= entry["return"] <= 3 for entry in critic.history)
    assert [status.done for status in heard] == [update / 130 for update in range(1, 131)]
    assert heard[1].loss == critic.history[0]["loss"]


@ALL
def test_a_score_is_the_actors_own_and_starts_at_random(algorithm):
    tasks = envs.Bandit(4).sample(30, seed=1)
    learner = briefly(algorithm, envs.Bandit(4))
    run = hmcn.adapt(learner, tasks, trials=7)
    assert run.trials == [0, 1, 2, 3, 4, 5, 7]
    assert run.scores[0] == pytest.approx(0.25, abs=0.002)
    policies = np.array([run.actors.module(i)(torch.ones(1)).tolist() for i in range(30)])
    assert run.task_scores[-1] == pytest.approx((policies * tasks.params).sum(1), abs=1e-5)


@BOTH
def test_a_misspelt_setting_is_named_as_such(algorithm):
    with pytest.raises(TypeError, match="unexpected keyword argument 'trails'"):
        hmcn.adapt(briefly(algorithm, Ticks()), Ticks().sample(2), trails=3)


@BOTH
def test_divergence_is_reported(algorithm):
    with pytest.raises(FloatingPointError, match="critic diverged"):
        baselines.train(algorithm, POLES, critic_rate=1000, updates=50)
