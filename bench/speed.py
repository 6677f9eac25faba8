"""Time this package and its peer on one core. It needs the `bench` extra, and Linux for peak memory.

python bench/speed.py [peers] [sizes] [stages] [profile]      (default: all)
"""

import cProfile
import os
import pstats
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

import hmcn
from hmcn import envs
from hmcn.commands.tables import table

ONE_SEED = "experiments.py compare --seeds 1 --workers 1"
SIZES = [
    "hmcn.py --task bench/families.py:Pendulum --updates 200",
    "hmcn.py --task bench/families.py:gym_pendulum --updates 200",
    "hmcn.py --task bandit --arms 50",
    "hmcn.py --task bandit --test-tasks 10000",
    "hmcn.py --task bandit --trials 250",
    "hmcn.py --task gridworld --test-tasks 1000",
    f"{ONE_SEED} --task bandit --test-tasks 10000 --algos maml",
    f"{ONE_SEED} --task cartpole-reversed --algos maml",
    f"{ONE_SEED} --task cartpole --algos ac",
]
PARTS = {
    "the critic's play: its forward passes and its bonus": "act",
    "stepping the tasks, and checking what they return": "step",
    "Eq. 8 and its targets": "critic_loss",
    "the regression": "embedding",
    "backward passes and Adam": "descend",
    "scales and kept states": "take_notes",
}


def command(line: str) -> tuple[float, int, str]:
    """Return the seconds, the peak megabytes and the output of a whole process."""
    began = time.perf_counter()
    words = [sys.executable, *line.split()]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        output = "".join(child.stdout or [])
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{line} failed")
    return time.perf_counter() - began, usage.ru_maxrss // 1024, output


def poles(length: float, n: int) -> Any:
    import gymnasium
    from stable_baselines3.common.env_util import make_vec_env

    def make() -> Any:
        env: Any = gymnasium.make("CartPole-v1", max_episode_steps=200)
        env.unwrapped.length = length
        env.unwrapped.polemass_length = length * env.unwrapped.masspole
        return env

    return make_vec_env(make, n, seed=n)


def ppo(length: float, seed: int) -> tuple[float, int, float]:
    """Return the seconds of learning, the steps and the score, at a score of 195 or 60,000 steps."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    options: dict[str, Any] = dict(n_steps=32, batch_size=256, n_epochs=20, learning_rate=1e-3, gamma=0.98)
    model = PPO("MlpPolicy", poles(length, 8), gae_lambda=0.8, ent_coef=0, seed=seed, **options)
    seconds = 0.0
    score = 0.0
    while score < 195 and model.num_timesteps < 60_000:
        began = time.perf_counter()
        model.learn(2048, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        returns, _ = evaluate_policy(model, poles(length, 20), 20, deterministic=False)
        score = float(np.mean(returns))
    return seconds, model.num_timesteps, score


def peers() -> None:
    # The commands go first: a child's peak memory is never below its parent's size.
    tasks = [*envs.TASKS, "cartpole --trials 3"]
    ours = {task: command(f"hmcn.py --task {task}") for task in tasks}
    rows = []
    times = []
    for seed in 0, 1:
        for length in 1.5, 4.5, 7.5:
            seconds, steps, score = ppo(length, seed)
            times.append(seconds)
            rows.append([length, seed, f"{seconds:.1f}", f"{steps:,}", f"{score:.0f}"])
    peer = np.mean(times)
    print(table(["PPO: length", "seed", "seconds", "steps", "score"], rows), f"\nmean {peer:.1f} s\n")

    rows = []
    for task, (seconds, megabytes, output) in ours.items():
        lines = [line.split() for line in output.splitlines()]
        scores = [words[1] for words in lines if words[0].isdigit()]
        rows.append([task, scores[-1], f"{seconds:.1f}", f"{seconds / peer:.2f}", megabytes])
    print(table(["hmcn.py --task", "score", "seconds", "over PPO's mean", "peak MB"], rows), "\n")


def sizes() -> None:
    rows = []
    for line in SIZES:
        seconds, megabytes, _ = command(line)
        rows.append([line, f"{seconds:.1f}", megabytes])
    print(table(["command", "seconds", "peak MB"], rows), "\n")


def stages() -> None:
    """Split a whole cartpole run into its stages."""
    start_up, _, _ = command("hmcn.py --version")
    family, _ = envs.named("cartpole")
    critic = hmcn.meta_train(family)
    began = time.perf_counter()
    hmcn.adapt(critic, family.sample(100, 1))
    stage_2 = time.perf_counter() - began
    print(f"start-up {start_up:.1f} s, stage 1 {critic.train_seconds:.1f} s, stage 2 {stage_2:.1f} s\n")


def profile() -> None:
    """Show where stage 1 spends its time on cartpole, and whether late updates cost more than early ones."""
    family, _ = envs.named("cartpole")
    clock: list[float] = []
    with cProfile.Profile() as profiler:
        hmcn.meta_train(family, progress=lambda _: clock.append(time.perf_counter()))
    seconds: dict[str, float] = {}
    for (file, _, name), (_, _, _, total, _) in vars(pstats.Stats(profiler))["stats"].items():
        if Path(file).name.startswith("hmcn"):
            seconds[name] = seconds.get(name, 0) + total
    rows = [[part, f"{seconds[name] / seconds['meta_train']:.0%}"] for part, name in PARTS.items()]
    print(table(["part", "share"], rows))
    costs = np.diff(clock)
    print(f"the last 40 updates cost {np.median(costs[-40:]) / np.median(costs[:40]):.2f} times the first 40")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # numpy's too, in child processes
    hmcn.use_one_core()
    sections = {section.__name__: section for section in (sizes, peers, stages, profile)}
    for name in sys.argv[1:] or sections:
        sections[name]()
