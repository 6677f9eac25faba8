"""The method: rollouts, nets, losses and the two stages."""

import copy
import random
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import BRIEF, POLES, Corridor, Table, Ticks

import hmcn
import hmcn_departures as departures
import hmcn_nets as nets
import hmcn_parts as parts
from hmcn import envs
from hmcn_rollouts import Continuous, Discrete, Episodes, Steps, actions_of, random_policy, rollout

PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])
seeds = st.integers(0, 2**31)


def play(tasks, length=None, seed=0):
    """Play at random: `length` steps with restarts, or else one episode."""
    rng = np.random.default_rng(seed)
    with Episodes(tasks, np.arange(len(tasks)), rng) as episodes:
        policy = random_policy(actions_of(tasks), rng)
        return rollout(episodes, policy, length or tasks.horizon, restart=bool(length))


def decided_actors(critic, n, seed=0):
    """Fresh actors, moved far from the uniform policy."""
    actors = hmcn.Actors(critic, n, critic.scales, critic.settings, np.random.default_rng(seed))
    actors.nets.weights.data *= 8
    return actors


def read(critic, *segments):
    """Return k and the next k for the last of these segments, as stage 1 has them."""
    context = critic.new_context(len(segments[0].valid))
    for steps in segments:
        context.embedding()
        both = context.read(steps)
    return both


@pytest.fixture(scope="module")
def bandit_critic():
    return hmcn.meta_train(envs.Bandit(4), updates=80, adapt_steps=16)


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
    assert parts.discounted(steps.rewards.long(), 0.99, steps.ended)[0, 0] == pytest.approx(2.9701)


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
    scores = hmcn.random_scores(envs.named(task)[1].sample(1000), hmcn.Settings())
    assert scores.mean() == pytest.approx(expected, rel=0.05)


def test_replay_keeps_the_latest_rows_in_order():
    replay = parts.Replay(n=1, most=4, width=1)
    for first in 0, 10, 20:
        replay.add(torch.tensor([[[first], [first + 1], [-1.0]]]), torch.tensor([[True, True, False]]))
    runs = replay.sample(50, np.random.default_rng(0), run=2).view(50, 2).tolist()
    assert set(map(tuple, runs)) == {(10, 11), (11, 20), (20, 21), (21, 10)}


# Figure 3 and Eq. 6


def test_the_paper_preset_has_the_papers_sizes_and_table_4():
    critic = hmcn.HMCN.untrained(POLES, "paper")
    s = critic.settings
    assert [layer.weight.shape for layer in critic.basic_critic[::2]] == [(20, 6), (1, 20)]
    assert [layer.weight.shape for layer in critic.meta_critic[::2]] == [(80, 4), (80, 80), (1, 80)]
    assert (critic.lstm.hidden_size, critic.embed[0].out_features, critic.actor_sizes) == (30, 3, [4, 80, 2])
    assert (s.critic_rate, s.actor_rate, s.adapt_rate, s.epsilon, s.gamma) == (1e-4, 1e-4, 1e-3, 0.1, 0.99)
    assert (s.train_tasks, s.trace, s.gap, s.guided, s.imitate) == (500, 0, 0, False, False)


@PRESETS
def test_state_and_action_reach_the_meta_critic_only_through_the_basic_critic(preset):
    critic = hmcn.HMCN.untrained(POLES, preset)
    k, _ = read(critic, play(POLES.sample(1), 5), play(POLES.sample(1), 1))
    assert critic(torch.randn(1, 9, 4), k).std() > 0
    critic.basic_critic[-1].weight.data.zero_()
    assert critic(torch.randn(1, 9, 4), k).std() < 1e-6


@PRESETS
@given(seeds, st.integers(0, 7))
@settings(max_examples=10)
def test_k_has_not_seen_the_step_that_it_helps_to_predict(preset, seed, t):
    critic = hmcn.HMCN.untrained(POLES, preset)
    steps = play(POLES.sample(3), 8, seed)
    other = play(POLES.sample(3), 8, seed + 1)._replace(rewards=steps.rewards + 1)
    mixed = Steps(*(torch.cat([a[:, :t], b[:, t:]], 1) for a, b in zip(steps, other)))
    assert read(critic, steps)[0][:, : t + 1].equal(read(critic, mixed)[0][:, : t + 1])
    assert not read(critic, steps, steps)[0].equal(read(critic, mixed, steps)[0])


@PRESETS
@given(seeds)
@settings(max_examples=5)
def test_garbage_in_the_padding_changes_nothing(preset, seed):
    def digest(steps):
        critic = hmcn.HMCN.untrained(POLES, preset)
        critic.scales.update(steps)
        replay = parts.Replay(4, 200, 4)
        replay.add(steps.states, steps.valid)
        return critic.scales.spread, read(critic, steps, clean)[0], torch.from_numpy(replay.rows)

    clean = play(POLES.sample(4), seed=seed)
    dirty = copy.deepcopy(clean)
    padding = ~clean.valid
    dirty.states[padding] = dirty.next_states[padding] = dirty.rewards[padding] = torch.nan
    dirty.actions[padding] = 99
    dirty.terminated[padding] = dirty.ended[padding] = True
    assert all(a.equal(b) for a, b in zip(digest(clean), digest(dirty)))


def test_the_regression_is_a_ridge_regression_on_all_steps_so_far():
    critic = hmcn.HMCN.untrained(Corridor()).requires_grad_(False)
    segments = [play(Corridor().sample(1), 20, seed) for seed in range(3)]
    k, _ = read(critic, *segments)
    past = Steps(*(torch.cat(pair, 1) for pair in zip(*segments[:2])))
    evaluation = critic.evaluate(k, past.states, hmcn.taken(past, critic.actions))
    features = evaluation.features[0, :, 0].numpy()
    padded_features = np.vstack([features, np.eye(features.shape[1])])
    usual = (
        critic.evaluate(0 * k, past.states, hmcn.taken(past, critic.actions)).outcomes[0, :, 0, -2].numpy()
    )
    padded_rewards = np.pad(past.rewards[0].numpy() - usual, (0, features.shape[1]))
    weights = np.linalg.lstsq(padded_features, padded_rewards, rcond=None)[0]
    assert evaluation.outcomes[0, :, 0, -2].numpy() == pytest.approx(usual + features @ weights, abs=1e-4)


@given(seeds)
def test_the_explorers_covariance_is_the_inverse_of_the_gram_matrix(seed):
    features = torch.tensor(np.random.default_rng(seed).normal(size=(2, 30, 4))).float()
    root = torch.eye(4).repeat(2, 1, 1)
    for step in features.split(1, 1):
        departures.Explorer.shrink_covariance(root, (step @ root)[:, 0].numpy())
    torch.testing.assert_close(root @ root.mT, (torch.eye(4) + features.mT @ features).inverse())


# Eq. 7 and 8


@given(seeds)
@settings(max_examples=10)
def test_eq_8_and_its_gradient_equal_a_plain_loop(seed):
    """Also: targets bootstrap at a time limit, from the state before the reset, and never at an end."""
    critic = hmcn.HMCN.untrained(Ticks(), "paper", seed=seed)
    steps = play(Ticks().given([9, 2]), 4, seed)
    actors = decided_actors(critic, 2, seed)
    k, next_k = read(critic, steps)

    squares = []
    for i, t in np.ndindex(2, 4):
        q = critic(steps.states[i, t].view(1, 1, 1), k[i, t].view(1, 1, -1)).flatten()
        target = steps.rewards[i, t].item()
        if not steps.terminated[i, t]:
            state = steps.next_states[i, t]
            next_q = critic(state.view(1, 1, 1), next_k[i, t].view(1, 1, -1)).flatten()
            target += 0.99 * (actors.nets.module(i)(state) @ next_q).item()
        squares.append((target - q[steps.actions[i, t]]) ** 2)

    losses = hmcn.critic_loss(critic, actors, steps, k, next_k), torch.stack(squares).mean()
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(critic.parameters()), retain_graph=True) for loss in losses]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(seeds)
@settings(max_examples=10)
def test_the_default_targets_keep_the_order_of_actions_that_value_iteration_gives(seed):
    """A table of Q values follows the critic's loss on a random MDP in which some actions terminate."""
    rng = np.random.default_rng(seed)
    following = rng.integers(-1, 3, (3, 3))
    following[:, 0] = [1, 2, -1]  # every state can be reached
    mdp = Table(rng.normal(size=(3, 3)), following, horizon=6)
    truth = np.zeros((3, 3))
    for _ in range(300):
        truth = mdp.rewards + 0.9 * np.where(following < 0, 0, truth.max(1)[following])

    def q_function(k, states, actions):
        return parts.Evaluation((states @ table)[:, :, None].mul(actions).sum(-1), states)

    table = torch.zeros(3, 3, requires_grad=True)
    critic = hmcn.HMCN.untrained(mdp, gamma=0.9, scaled=False)
    steps = play(mdp.sample(40), 8, seed)
    critic.scales.update(steps)
    tabular = SimpleNamespace(evaluate=q_function, scales=critic.scales, actions=critic.actions)
    player = departures.Explorer(critic, 40, critic.scales, critic.settings, rng)
    visits = steps.states.flatten(0, 1).T @ torch.eye(3)[steps.actions.flatten()] / steps.valid.numel()
    no_k = torch.empty(40, 1, 0)
    for _ in range(300):
        (gradient,) = torch.autograd.grad(hmcn.critic_loss(tabular, player, steps, no_k, no_k), table)
        table.data -= 0.4 * gradient / visits

    learned = table.detach().numpy()
    assert learned.max(1) == pytest.approx(truth.max(1), abs=0.02)
    clearly_better = truth[:, :, None] > truth[:, None, :] + 0.02
    assert (learned[:, :, None] > learned[:, None, :])[clearly_better].all()


def test_eq_7_equals_a_plain_loop():
    critic = hmcn.HMCN.untrained(POLES, "paper")
    steps = play(POLES.sample(3), 4)
    actors = decided_actors(critic, 3).nets
    k, _ = read(critic, steps)
    q = critic(steps.states, k)
    expected = -sum(actors.module(i)(steps.states[i, t]) @ q[i, t] for i, t in np.ndindex(3, 4)) / 4
    torch.testing.assert_close(hmcn.actor_loss(actors, partial(critic.evaluate, k), steps.states), expected)


@PRESETS
@given(seeds)
@settings(max_examples=10)
def test_a_continuous_actors_gradient_matches_finite_differences(preset, seed):
    def loss(weights):
        return hmcn.actor_loss(nets.Stack(actors.sizes, weights, actors.actions), q_function, states)

    family = envs.Navigation()
    critic = hmcn.HMCN.untrained(family, preset, seed=seed)
    steps = play(family.sample(2), 3, seed)
    actors = decided_actors(critic, 2, seed).nets
    k = read(critic, steps, steps)[0].detach().double()
    q_function = partial(critic.double().evaluate, k)
    states = steps.states.double()
    weights = actors.weights.double()
    way = torch.tensor(np.random.default_rng(seed).normal(size=weights.shape))
    (gradient,) = torch.autograd.grad(loss(weights), weights)
    difference = loss(weights + 1e-7 * way) - loss(weights - 1e-7 * way)
    assert (gradient * way).sum().item() == pytest.approx(difference.item() / 2e-7, rel=1e-3, abs=1e-7)


def test_continuous_imitation_climbs_to_the_top_of_q():
    peak = torch.tensor([0.3, -0.6, 2.0])
    actors = nets.Stack.fresh([1, 8, 3], 1, Continuous(3), np.random.default_rng(0))
    adam = nets.Adam([actors.weights], 0.5)

    def q_function(states, actions):
        return parts.Evaluation(-(actions - peak).square().sum(-1), states)

    for _ in range(30):
        departures.imitate(actors, adam, q_function, torch.ones(1, 1, 1), [0.02] * 8)
    assert actors.module(0)(torch.ones(1)).tolist() == pytest.approx([0.3, -0.6, 1], abs=0.03)


@PRESETS
@pytest.mark.parametrize("family", [POLES, envs.Navigation()])
def test_each_loss_reaches_only_its_own_nets(preset, family):
    critic = hmcn.HMCN.untrained(family, preset)
    steps = play(family.sample(3), 4)
    actors = decided_actors(critic, 3)
    k, next_k = read(critic, steps, steps)
    before = actors.nets.weights.clone()
    actors.train(partial(critic.evaluate, k), steps.states, [0.1])
    assert not before.equal(actors.nets.weights)
    assert all(parameter.grad is None for parameter in critic.parameters())
    hmcn.critic_loss(critic, actors, steps, k, next_k).backward()
    assert actors.nets.weights.grad is None


# Stacked actors and the optimiser


@PRESETS
def test_stacked_actors_equal_actors_trained_apart(preset):
    def trained(rows):
        actors = decided_actors(critic, len(rows))
        actors.nets.weights.data[:] = start[rows]
        actors.train(lambda *_: parts.Evaluation(q[rows], states), states[rows], [0.01] * 5)
        return actors.nets.weights

    critic = hmcn.HMCN.untrained(POLES, preset)
    start = decided_actors(critic, 3).nets.weights.detach()
    states = play(POLES.sample(3), 6).states
    q = torch.arange(36.0).sin().view(3, 6, 2) * torch.tensor([1, 10, 1000]).view(3, 1, 1)
    apart = torch.cat([trained([i]) for i in range(3)])
    torch.testing.assert_close(trained([0, 1, 2]), apart, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("n_states", [1, 15, 16, 40])
def test_stacked_actors_equal_their_modules_on_few_states_and_on_many(n_states):
    actors = nets.Stack.fresh([3, 7, 5, 4], 2, Discrete(4), np.random.default_rng(0))
    actors.weights.data *= 8
    states = torch.randn(2, n_states, 3)
    expected = torch.stack([actors.module(i)(states[i]) for i in range(2)])
    torch.testing.assert_close(actors(states).softmax(-1), expected)


@torch.no_grad()
def test_the_critic_is_asked_again_only_if_the_question_changed():
    critic = hmcn.HMCN.untrained(POLES)
    k = critic.new_context(2).embedding()
    q_function = Mock(wraps=partial(critic.evaluate, k))
    cached_critic = departures.CachedCritic(q_function, critic.scales)
    observations = np.zeros((2, 4), np.float32)
    actions = torch.eye(2)
    for change, candidates, calls in (
        (0, actions, 1),
        (0, actions, 1),
        (1, actions, 2),
        (0, actions.flip(0), 3),
    ):
        observations[1] += change
        q, _ = cached_critic(observations, candidates)
        assert q_function.call_count == calls
        assert q == pytest.approx(critic(torch.tensor(observations)[:, None], k, candidates)[:, 0].numpy())


@pytest.mark.parametrize(("updates", "peak"), [(50, 0.04), (200, 0.02884), (650, 0.016), (2000, 0.016)])
def test_a_short_run_has_a_higher_rate_and_every_run_ends_near_0(updates, peak):
    rates = [departures.critic_rate(i, hmcn.Settings(updates=updates)) for i in range(updates)]
    assert max(rates) == pytest.approx(peak, rel=1e-3)
    assert 0 < rates[-1] < peak / 30
    paper = hmcn.Settings.of(POLES, "paper", updates=updates)
    assert {departures.critic_rate(i, paper) for i in range(updates)} == {1e-4}


def test_one_step_tasks_get_less_teaching_unless_it_is_set():
    def steps(family, **overrides):
        return hmcn.HMCN.untrained(family, **overrides).settings.adapt_steps

    assert steps(envs.Bandit(2)) < steps(POLES)
    assert steps(envs.Bandit(2), adapt_steps=50) == 50
    assert steps(envs.Bandit(2), preset="paper") == steps(POLES, preset="paper")


def test_adam_equals_torchs():
    ours = torch.zeros(2, 5, requires_grad=True)
    theirs = torch.zeros(2, 5, requires_grad=True)
    our_adam = nets.Adam([ours], 0.5)
    their_adam = torch.optim.Adam([theirs], lr=0.1, betas=(0.5, 0.95))
    for gradient in torch.arange(40.0).sin().view(4, 2, 5) + 2:
        theirs.grad = gradient
        their_adam.step()
        our_adam.descend((ours * gradient).sum(), 0.1)
    torch.testing.assert_close(ours, theirs)


@given(st.integers(1, 20), st.integers(1, 20))
def test_orthogonalise_evens_out_singular_values(rows, columns):
    start = torch.arange(rows * columns).sin().view(rows, columns) + 1
    u, _, v = torch.linalg.svd(start, full_matrices=False)
    values = torch.linalg.svdvals(nets.orthogonalise(u * torch.linspace(1, 10, len(v)) @ v))
    assert values.max() < 2 * values.min()


@pytest.mark.parametrize("kind", [Discrete(3), Continuous(2)], ids=str)
def test_divergence_is_the_mean_log_ratio_of_what_explore_plays(kind):
    old = torch.tensor([0.5, -0.2, 0.1])[: kind.size].expand(1, 50_000, -1)
    new = old.flip(-1)
    actions = kind.encode(torch.from_numpy(kind.explore(old.numpy(), np.random.default_rng(0))))
    ratio = kind.log_likelihood(old, actions) - kind.log_likelihood(new, actions)
    assert ratio.mean().item() == pytest.approx(kind.divergence(old, new).mean().item(), rel=0.1)


# The two stages


def test_the_seed_decides_the_result_and_no_global_state_is_touched():
    def run(seed):
        return hmcn.adapt(hmcn.meta_train(Corridor(), seed=seed, **BRIEF), Corridor().sample(3)).actors

    def global_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = global_state()
    first = run(1)
    first.module(0)
    assert global_state() == before
    torch.manual_seed(5)
    assert first.weights.equal(run(1).weights)
    assert not first.weights.equal(run(2).weights)


def test_more_scoring_changes_no_weight():
    critic = hmcn.meta_train(Corridor(), **BRIEF)
    few, many = (hmcn.adapt(critic, Corridor().sample(3), score_episodes=n) for n in (1, 7))
    assert few.actors.weights.equal(many.actors.weights)


def test_the_history_is_short_and_the_progress_callback_hears_it():
    heard = []
    critic = hmcn.meta_train(Ticks(), progress=heard.append, updates=130, life=1, actors=2, segment=3)
    assert len(critic.history) == 100
    assert [critic.history[i]["update"] for i in (0, -1)] == [1, 130]
    assert all(1 <= entry["return"] <= 3 for entry in critic.history)
    assert [status.done for status in heard] == [update / 130 for update in range(1, 131)]
    assert heard[1].loss == critic.history[0]["loss"]


def test_a_score_is_the_actors_own(bandit_critic):
    tasks = envs.Bandit(4).sample(300, seed=1)
    run = hmcn.adapt(bandit_critic, tasks, trials=7)
    assert run.trials == [0, 1, 2, 3, 4, 5, 7]
    assert run.scores[0] == pytest.approx(0.25, abs=0.002)
    policies = np.array([run.actors.module(i)(torch.ones(1)).tolist() for i in range(300)])
    assert run.task_scores[-1] == pytest.approx((policies * tasks.params).sum(1), abs=1e-5)


def test_a_short_run_learns_bandits_and_keeps_learning(bandit_critic):
    run = hmcn.adapt(bandit_critic, envs.Bandit(4).sample(200, seed=1), trials=150)
    assert 0.45 < run.scores[run.trials.index(25)] < run.scores[-1]


def test_less_curiosity_earns_more_during_the_trials(bandit_critic):
    tasks = envs.Bandit(4).sample(200, seed=1)
    keen, curious = (hmcn.adapt(bandit_critic, tasks, curiosity=weight) for weight in (1, 20))
    assert keen.trial_returns.mean() > curious.trial_returns.mean() + 0.05


def test_mirrored_bandits_lead_to_opposite_arms(bandit_critic):
    arms = [0.85, 0.05, 0.05, 0.05]
    actors = hmcn.adapt(bandit_critic, envs.Bandit(4).given([arms, arms[::-1]])).actors
    assert actors.module(0)(torch.ones(1))[0] > 0.9
    assert actors.module(1)(torch.ones(1))[3] > 0.9


def test_the_diagnosis_tells_inference_from_one_policy_for_all(bandit_critic):
    arms = envs.Bandit(4).sample(100, seed=1).params
    in_order = arms[arms.argmax(1).argsort()]  # neighbours are alike
    varied = hmcn.diagnose(bandit_critic, envs.Bandit(4).given(in_order))
    assert varied.inferred and varied.shuffled < 0.32 < 0.42 < min(varied.actor, varied.critic)
    alike = hmcn.diagnose(bandit_critic, envs.Bandit(4).given([[0.7, 0.1, 0.1, 0.1]] * 100))
    assert not alike.inferred and "not inferred" in alike.verdict and alike.shuffled > 0.6


def test_an_undertrained_gridworld_is_not_inferred():
    critic = hmcn.meta_train(envs.Gridworld(), updates=20, adapt_steps=8)
    diagnosis = hmcn.diagnose(critic, envs.Gridworld().sample(42), score_episodes=1)
    assert not diagnosis.inferred and "not inferred" in diagnosis.verdict


def test_continuous_navigation_is_learned_through_the_embedding():
    critic = hmcn.meta_train(envs.Navigation(), updates=120, life=7)
    diagnosis = hmcn.diagnose(critic, envs.Navigation().sample(20, seed=1), trials=2, score_episodes=1)
    assert diagnosis.inferred and diagnosis.actor > -25  # the best policy for all goals gets -38


@pytest.mark.parametrize(("seen", "paid", "offset"), [(1e-6, 1e6, 0), (1e4, 1e-6, 100)])
def test_defaults_learn_at_any_scale(seen, paid, offset):
    class Signs(envs.Family):
        """One step: name the side that the observation is on, or in half of the tasks the other."""

        n_actions = 2
        horizon = 1

        def draw(self, n, rng):
            return rng.integers(2, size=n)

        def reset(self, task, rng):
            return rng.normal(size=(len(task), 1))

        def observe(self, state):
            return (state + offset) * seen

        def step(self, task, state, action, rng):
            right = (state[:, 0] > 0) ^ (action == self.params[task])
            return state, (right + offset) * paid, np.ones(len(task), bool), False

    run = hmcn.adapt(hmcn.meta_train(Signs(), updates=60, segment=8), Signs().sample(20, seed=1))
    assert run.scores[-1] / paid - offset > 0.8


def test_tasks_that_pay_a_hundredth_are_learned_too():
    class Uneven(Corridor):
        def draw(self, n, rng):
            return np.stack([rng.uniform(-1, 1, n), rng.choice([1, 100], n)], 1)

    critic = hmcn.meta_train(Uneven(), updates=100, life=5)
    assert hmcn.adapt(critic, Corridor().sample(30, seed=1), trials=3).scores[-1] > -6  # random gets -14
    assert not hmcn.meta_train(Corridor(), updates=1).notes.own_units


def test_a_misspelt_setting_is_named_as_such(bandit_critic):
    with pytest.raises(TypeError, match="unexpected keyword argument 'trails'"):
        hmcn.adapt(bandit_critic, envs.Bandit(4).sample(2), trails=3)


def test_divergence_is_reported():
    with pytest.raises(FloatingPointError, match="critic diverged"):
        hmcn.meta_train(POLES, critic_rate=1000, updates=50)
