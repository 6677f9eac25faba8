"""The method: rollouts, nets, losses and the two stages."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import envs
import hmcn

POLES = envs.CartPole(length=(1, 8))
BRIEF = dict(updates=5, adapt_steps=2, trials=2)
PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])
seeds = st.integers(0, 2**31)


class Ticks(envs.Family):
    """The observation counts the steps. A task terminates at its own count; rewards are integers."""

    n_actions, horizon = 2, 3

    def draw(self, n, rng):
        return rng.integers(1, 6, n)

    def reset(self, task, rng):
        return np.zeros((len(task), 1), int)

    def step(self, task, state, action, rng):
        return state + 1, np.ones(len(task), int), state[:, 0] + 1 >= self.params[task], False


def play(tasks, steps=None, copies=1, seed=0):
    rng = np.random.default_rng(seed)
    episodes = hmcn.Episodes(tasks, np.arange(len(tasks)), copies, rng)
    return hmcn.rollout(episodes, lambda s: rng.integers(tasks.n_actions, size=s.shape[:2]), steps)


def judged(critic, steps, seed=0):
    """Fresh actors, k, Q and the actors' log-probabilities, as stage 1 has them."""
    n = len(steps.states)
    actors = hmcn.Stack.fresh(critic.actor_sizes, n, np.random.default_rng(seed))
    actors.weights.data *= 8  # far from uniform
    k, _ = critic.read(steps, torch.zeros(2, 1, n, critic.settings.lstm_width))
    states = critic.scales.standard(steps.states)
    return actors, k, critic(states, k), actors.log_policy(states)


@pytest.fixture(scope="module")
def bandit_critic():
    return hmcn.meta_train(envs.Bandit(4), updates=250)


# Rollouts


def test_each_episode_gets_the_whole_horizon_and_a_time_limit_is_no_failure():
    steps = play(Ticks().given([9, 2]), steps=6)
    assert steps.states[:, 0, :, 0].tolist() == [[0, 1, 2, 0, 1, 2, 0], [0, 1, 0, 1, 0, 1, 0]]
    assert steps.results[:, 0, :, 0].tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 1, 2]]
    assert steps.ended[:, 0].tolist() == [[0, 0, 1, 0, 0, 1], [0, 1, 0, 1, 0, 1]]
    assert steps.terminated[:, 0].tolist() == [[0] * 6, [0, 1, 0, 1, 0, 1]]


def test_whole_episodes_are_padded():
    steps = play(Ticks().given([9, 2, 1]))
    assert steps.valid[:, 0].tolist() == steps.rewards[:, 0].tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]


def test_integer_rewards_do_not_truncate_returns():
    steps = play(Ticks().given([3]))
    assert hmcn.discounted(steps.rewards.long(), 0.99, steps.ended)[0, 0, 0] == pytest.approx(2.9701)


def test_a_start_of_whole_numbers_does_not_round_later_states():
    class Halves(Ticks):
        def step(self, task, state, action, rng):
            return state + 0.5, *super().step(task, state, action, rng)[1:]

    assert play(Halves().given([9])).results.flatten().tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s, r, t, u: (s, r[:, None], t, u), "shapes"),
        (lambda s, r, t, u: (s[:, 0], r, t, u), "shapes"),
        (lambda s, r, t, u: (s, r, t), "step must return"),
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


def test_replay_keeps_the_latest_rows_in_order():
    replay = hmcn.Replay(n=1, most=4, width=1)
    for first in 0, 10, 20:
        replay.add(torch.tensor([first, first + 1, -1.0]).view(1, 1, 3, 1), torch.tensor([[[1, 1, 0]]]) > 0)
    runs = replay.sample(np.random.default_rng(0), 50, run=2)[0, :, :, 0].tolist()
    assert set(map(tuple, runs)) == {(10, 11), (11, 20), (20, 21), (21, 10)}


# Nets and losses


@given(st.integers(2, 7), st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.integers(1, 3))
def test_shapes(arms, n, copies, length, depth):
    family = envs.Bandit(arms)
    critic = hmcn.HMCN.untrained(family, actor_depth=depth, meta_depth=depth, embedding=5)
    actors, k, q, log_policy = judged(critic, play(family.sample(n), length, copies))
    assert k.shape == (n, 1, length + 1, 5)
    assert q.shape == log_policy.shape == (n, copies, length + 1, arms)
    assert len(actors.layers()) == len(critic.meta_critic[::2]) == depth + 1


def test_the_paper_preset_has_the_papers_sizes_and_table_4():
    critic = hmcn.HMCN.untrained(POLES, "paper")
    s = critic.settings
    assert [layer.weight.shape for layer in critic.basic_critic[::2]] == [(20, 6), (1, 20)]
    assert [layer.weight.shape for layer in critic.meta_critic[::2]] == [(80, 4), (80, 80), (1, 80)]
    assert (critic.lstm.hidden_size, critic.embed.out_features, critic.actor_sizes) == (30, 3, [4, 80, 2])
    assert (s.critic_rate, s.actor_rate, s.adapt_rate, s.epsilon, s.gamma) == (1e-4, 1e-4, 1e-3, 0.1, 0.99)
    assert (s.train_tasks, s.trace, s.gap, s.copies) == (500, 0, 0, 1)


def test_state_and_action_reach_the_meta_critic_only_through_the_basic_critic():
    critic = hmcn.HMCN.untrained(POLES)
    critic.basic_critic[-1].weight.data.zero_()
    q = critic(torch.randn(1, 1, 9, 4), torch.ones(1, 1, 1, 16))
    assert torch.allclose(q, q[0, 0, 0, 0])


@given(seeds, st.integers(0, 7))
def test_k_has_not_seen_the_step_that_it_helps_to_predict(seed, t):
    critic, tasks = hmcn.HMCN.untrained(POLES), POLES.sample(3)
    steps, other = play(tasks, 8, seed=seed), play(tasks, 8, seed=seed + 1)
    other = other._replace(rewards=other.rewards + 1)
    mixed = hmcn.Steps(*(torch.cat([a[:, :, :t], b[:, :, t:]], 2) for a, b in zip(steps, other)))
    k, mixed_k = judged(critic, steps)[1], judged(critic, mixed)[1]
    assert k[:, :, : t + 1].equal(mixed_k[:, :, : t + 1])
    assert not k[:, :, t + 1].equal(mixed_k[:, :, t + 1])


@given(seeds)
def test_garbage_in_the_padding_changes_nothing(seed):
    def digest(steps):
        critic, replay = hmcn.HMCN.untrained(POLES), hmcn.Replay(4, 200, 4)
        critic.scales.update(steps)
        replay.add(steps.states[:, :, :-1], steps.valid)
        return critic.scales.mean, critic.read(steps, torch.zeros(2, 1, 4, 30))[1], replay.rows

    clean = play(POLES.sample(4), seed=seed)
    dirty, padding = copy.deepcopy(clean), ~clean.valid
    dirty.states[:, :, :-1][padding] = dirty.results[padding] = dirty.rewards[padding] = torch.nan
    dirty.actions[padding], dirty.terminated[padding] = 99, True
    assert all(a.equal(b) for a, b in zip(digest(clean), digest(dirty)))


@given(seeds, st.sampled_from([0.0, 0.5, 1.0]), st.sampled_from([0.0, 0.9]))
def test_the_critics_loss_and_gradient_equal_a_plain_loop(seed, trace, gap):
    """Also: targets bootstrap at a time limit, from the state before the reset, and never at an end."""
    critic = hmcn.HMCN.untrained(Ticks(), seed=seed, trace=trace, gap=gap, scaled=False)
    steps = play(Ticks().given([9, 2]), steps=4, copies=2, seed=seed)
    actors, k, q, log_policy = judged(critic, steps)

    def q_and_value(i, state, t):
        q = critic(state.view(1, 1, 1, 1), k[i, 0, t].view(1, 1, 1, -1)).flatten()
        return q, (actors.module(i)(state) @ q).item()

    squares = []
    for i, g in np.ndindex(2, 2):
        later = 0
        for t in reversed(range(4)):
            all_q, value = q_and_value(i, steps.states[i, g, t], t)
            taken, target = all_q[steps.actions[i, g, t]], steps.rewards[i, g, t].item()
            if not steps.terminated[i, g, t]:
                target += 0.99 * q_and_value(i, steps.results[i, g, t], t + 1)[1] + gap * (
                    taken.item() - value
                )
            target += 0 if steps.ended[i, g, t] else 0.99 * trace * later
            later = target - taken.item()
            squares.append((target - taken) ** 2)

    losses = hmcn.critic_loss(critic, actors, steps, k, q, log_policy), torch.stack(squares).mean()
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(x, list(critic.parameters()), retain_graph=True) for x in losses]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_papers_actor_loss_equals_a_plain_loop():
    critic = hmcn.HMCN.untrained(POLES, "paper")
    steps = play(POLES.sample(3), 4)
    actors, _, q, log_policy = judged(critic, steps)
    expected = -sum(actors.module(i)(steps.states[i, 0, t]) @ q[i, 0, t] for i, t in np.ndindex(3, 5)) / 5
    torch.testing.assert_close(hmcn.actor_loss(log_policy, q, critic.settings), expected)


@PRESETS
def test_each_loss_reaches_only_its_own_nets(preset):
    critic, steps = hmcn.HMCN.untrained(POLES, preset), play(POLES.sample(3), 4)
    actors, k, q, log_policy = judged(critic, steps)
    hmcn.actor_loss(log_policy, q, critic.settings).backward()
    assert actors.weights.grad.any() and all(p.grad is None for p in critic.parameters())
    actors.weights.grad = None
    hmcn.critic_loss(critic, actors, steps, k, q, log_policy).backward()
    assert actors.weights.grad is None


@PRESETS
def test_stacked_actors_equal_actors_trained_apart(preset):
    def trained(rows):
        actors = hmcn.Stack(start.sizes, start.weights[rows].detach().clone().requires_grad_())
        adam, settings = hmcn.Adam(actors.weights, 0.5), hmcn.Settings.of(POLES, preset, adapt_steps=5)
        hmcn.teach(actors, adam, lambda _: q[rows], lambda: states[rows], settings)
        return actors.weights

    rng = np.random.default_rng(0)
    start, states = hmcn.Stack.fresh([4, 8, 2], 3, rng), torch.tensor(rng.normal(size=(3, 6, 1, 4))).float()
    q = (torch.tensor(rng.normal(size=(3, 6, 1, 2))) * torch.tensor([1, 10, 1000]).view(3, 1, 1, 1)).float()
    torch.testing.assert_close(trained([0, 1, 2]), torch.cat([trained([i]) for i in range(3)]))


def test_adam_equals_torchs_and_starts_a_fresh_row_afresh():
    weights, gradients = torch.zeros(2, 5, requires_grad=True), torch.arange(40.0).sin().view(4, 2, 5) + 2
    ours = hmcn.Adam(torch.zeros(2, 5), 0.5)
    theirs = torch.optim.Adam([weights], lr=0.1, betas=(0.5, 0.95))
    for gradient in gradients:
        weights.grad = gradient
        theirs.step()
        ours.weights -= 0.1 * ours.direction(gradient)
    torch.testing.assert_close(ours.weights, weights.detach())
    ours.forget([1])
    assert ours.direction(-gradients[0])[1].tolist() == pytest.approx([-1] * 5)


@given(st.integers(1, 20), st.integers(1, 20))
def test_orthogonalise_evens_out_singular_values(rows, columns):
    u, _, v = torch.linalg.svd(
        torch.arange(rows * columns).sin().view(rows, columns) + 1, full_matrices=False
    )
    matrix = u * torch.linspace(1, 10, len(v)) @ v
    values = torch.linalg.svdvals(hmcn.orthogonalise(matrix))
    assert values.max() < 2 * values.min()


# The two stages


@PRESETS
def test_stage_1_changes_every_shared_tensor_and_stage_2_none(preset):
    before = hmcn.HMCN.untrained(POLES, preset, **BRIEF)
    critic = hmcn.meta_train(POLES, preset=preset, **BRIEF)
    assert not any(a.equal(b) for a, b in zip(before.parameters(), critic.parameters(), strict=True))
    frozen = copy.deepcopy(critic.state_dict())
    hmcn.adapt(critic, POLES.sample(3))
    assert all(tensor.equal(frozen[name]) for name, tensor in critic.state_dict().items())


def test_the_seed_decides_the_result_and_no_global_state_is_touched():
    def run(seed):
        return hmcn.adapt(hmcn.meta_train(POLES, seed=seed, **BRIEF), POLES.sample(3)).actors

    def global_state():
        states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return states, torch.get_num_threads(), torch.is_grad_enabled()

    before, first = global_state(), run(1)
    first.module(0)
    assert global_state() == before
    torch.manual_seed(5)
    assert first.weights.equal(run(1).weights) and not first.weights.equal(run(2).weights)


def test_more_scoring_changes_no_weight():
    critic = hmcn.meta_train(POLES, **BRIEF)
    few, many = (hmcn.adapt(critic, POLES.sample(3), score_episodes=n) for n in (1, 7))
    assert few.actors.weights.equal(many.actors.weights)


def test_a_score_is_the_actors_own(bandit_critic):
    tasks = envs.Bandit(4).sample(300, seed=1)
    run = hmcn.adapt(bandit_critic, tasks, trials=7)
    assert run.trials == [0, 1, 2, 3, 4, 5, 7]
    assert run.scores[0] == pytest.approx(0.25, abs=0.002)
    policies = np.array([run.actors.module(i)(torch.ones(1)).tolist() for i in range(300)])
    assert run.task_scores[-1] == pytest.approx((policies * tasks.params).sum(1), abs=1e-5)


def test_a_short_run_learns_bandits_and_keeps_learning(bandit_critic):
    run = hmcn.adapt(bandit_critic, envs.Bandit(4).sample(250, seed=1), trials=250)
    assert 0.45 < run.scores[run.trials.index(25)] < run.scores[-1]


def test_mirrored_bandits_lead_to_opposite_arms(bandit_critic):
    arms = [0.85, 0.05, 0.05, 0.05]
    actors = hmcn.adapt(bandit_critic, envs.Bandit(4).given([arms, arms[::-1]])).actors
    assert actors.module(0)(torch.ones(1))[0] > 0.9 and actors.module(1)(torch.ones(1))[3] > 0.9


def test_the_reversed_cartpole_is_learned_through_the_embedding():
    family, _ = envs.named("cartpole-reversed")
    critic, tasks = hmcn.meta_train(family), family.sample(30, seed=1)
    assert hmcn.adapt(critic, tasks, trials=5).scores[-1] > 190
    critic.embed.register_forward_hook(lambda net, inputs, k: k.roll(1, 0))
    assert hmcn.adapt(critic, tasks, trials=5).scores[-1] < 150


@pytest.mark.parametrize(("seen", "paid", "offset"), [(1e-6, 1e6, 0), (1e4, 1e-6, 100)])
def test_defaults_learn_at_any_scale(seen, paid, offset):
    class Signs(envs.Family):
        """One step: name the side that the observation is on, or in half of the tasks the other."""

        n_actions, horizon = 2, 1

        def draw(self, n, rng):
            return rng.integers(2, size=n)

        def reset(self, task, rng):
            return rng.normal(size=(len(task), 1))

        def observe(self, state):
            return (state + offset) * seen

        def step(self, task, state, action, rng):
            right = (state[:, 0] > 0) ^ (action == self.params[task])
            return state, (right + offset) * paid, np.ones(len(task), bool), False

    run = hmcn.adapt(hmcn.meta_train(Signs(), updates=300), Signs().sample(50, seed=1))
    assert run.scores[-1] / paid - offset > 0.8


def test_a_misspelt_setting_is_named_as_such(bandit_critic):
    with pytest.raises(TypeError, match="unexpected keyword argument 'trails'"):
        hmcn.adapt(bandit_critic, envs.Bandit(4).sample(2), trails=3)


def test_divergence_is_reported():
    with pytest.raises(FloatingPointError, match="critic diverged"):
        hmcn.meta_train(POLES, critic_rate=1000, updates=50)
