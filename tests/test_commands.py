"""The two commands, their files and their errors."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from hmcn.commands import report, single

import baselines
import experiments
import hmcn
import hmcn_files
import stats
from hmcn import envs

ROOT = Path(__file__).parents[1]
BRIEF = "--updates 5 --test-tasks 4 --adapt-steps 2"
POSIX = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def read(name, algorithm="hmcn"):
    return json.loads(Path(name).read_text())["results"][algorithm]["scores"]


def test_the_readmes_command_beats_random_by_far(command):
    printed = command(single, "--task bandit --arms 4 --json out.json")
    result = json.loads(Path("out.json").read_text())
    assert "best arm" in printed and printed.isascii()
    assert (result["format"], result["task"], result["config"]["arms"]) == (1, "bandit", 4)
    assert result["trials"] == [0, 1, 2, 3, 4, 5, 10, 15, 20, 25] and result["random"] == pytest.approx(0.25)
    assert 0.46 < read("out.json")[0][-1] < 0.51


@pytest.mark.parametrize("task", ["bandit", "mountaincar"])
def test_library_command_compare_and_checkpoint_give_the_same_numbers(command, task):
    line = f"--task {task} {BRIEF} --trials 2 --seed 3"
    assert ("goal reached" in command(single, f"{line} --json a --save critic")) == (task == "mountaincar")
    command(single, f"--task {task} --load critic --json b")
    assert "2 or more seeds" in command(experiments, f"compare {line} --algos hmcn --seeds 1 --json c")
    family, test_family = envs.named(task)
    critic = hmcn.meta_train(family, seed=3, updates=5, adapt_steps=2)
    run = hmcn.adapt(critic, test_family.sample(4, seed=4), trials=2)
    assert read("a") == read("b") == read("c") == [run.scores.tolist()]


def test_help_explains_every_setting(command, capsys):
    with pytest.raises(SystemExit):
        command(single, "--help")
    text = " ".join(capsys.readouterr().out.split())
    assert all(f"--{spec.name.replace('_', '-')}" in text for spec in fields(hmcn.Settings))
    assert "(default: 10; bandit: 25)" in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--task bandit --arms 1", "arms must be from 2 to 100"),
        ("--task bandit --arms 101", "arms must be from 2 to 100"),
        ("--task bandit --trials 0", "trials must be"),
        ("--task bandit --trials 10001", "trials must be"),
        ("--task bandit --test-tasks 1000001", "test_tasks must be"),
        ("--task bandit --test-tasks 1000000 --trials 9999", "limit is 10^9"),
        ("--task bandit --meta-width 2000", "meta_width must be"),
        ("--task bandit --actors 4096 --segment 1024", "limit is 10^9"),
        ("--task bandit --updates 100000", "raise max_steps"),
        ("--task bandit --critic-rate -1", "critic_rate must be"),
        ("--task bandit --actor-rate nan", "actor_rate must be"),
        ("--task bandit --seed 1" + "0" * 400, "seed must be"),
        ("--task chess", "invalid choice"),
        ("--task cartpole --arms 4", "--arms applies only"),
        ("--task cartpole --test-height 1", "--test-height applies only"),
        ("--task mountaincar --test-height 2", "height must be"),
        ("--task bandit --json missing/out.json", "cannot write"),
        ("--task bandit --json .", "cannot write"),
    ],
)
@pytest.mark.parametrize("module", [single, experiments])
def test_bad_flags_get_one_line_before_training(command, monkeypatch, module, line, cause):
    monkeypatch.setattr(hmcn, "rollout", None)
    with pytest.raises(SystemExit) as stop:
        command(module, line if module is single else f"compare --workers 1 {line}")
    assert cause in stop.value.code and "\n" not in stop.value.code


def test_a_diverged_run_prints_no_score(command, capsys):
    with pytest.raises(SystemExit, match="diverged"):
        command(single, "--task cartpole --critic-rate 1000 --json out.json")
    assert capsys.readouterr().out == "" and not Path("out.json").exists()


def test_bad_checkpoints_are_named(command):
    command(single, f"--task bandit {BRIEF} --save good")
    data, saved = Path("good").read_bytes(), torch.load("good", weights_only=True)
    Path("cut").write_bytes(data[:-100])
    Path("flipped").write_bytes(data[:9000] + bytes(200) + data[9200:])
    torch.save(torch.zeros(3), "foreign")
    torch.save(saved | {"hmcn_format": 2}, "newer")
    hmcn.save(baselines.train("ac", envs.Bandit()), "baseline")
    causes = {name: "not an hmcn checkpoint" for name in ("cut", "flipped", "foreign")}
    causes |= {"missing": "No such file", "newer": "newer hmcn", "baseline": "baselines.load"}
    causes |= {
        "good --arms 5": "trained for",
        "good --updates 9": "cannot be set",
        "good --json good": "twice",
    }
    for line, cause in causes.items():
        with pytest.raises(SystemExit, match=cause):
            command(single, f"--task bandit --load {line}")


def test_the_command_that_saved_a_critic_also_loads_it(command):
    line = f"--task bandit {BRIEF} --trials 2"
    command(single, f"{line} --preset paper --seed 3 --save critic --json a")
    command(single, f"{line} --preset paper --load critic --json b")
    assert read("a") == read("b")
    with pytest.raises(SystemExit, match="basic_width was 20"):
        command(single, f"{line} --preset default --load critic")


def test_files_of_format_1_still_open(command):
    command(single, f"--task bandit --load {ROOT / 'tests/data/format-1/critic.pt'} --json now.json")
    np.testing.assert_allclose(read("now.json"), read(ROOT / "tests/data/format-1/result.json"), atol=0.01)
    command(experiments, f"plot {ROOT / 'tests/data/format-1/result.json'} --plot curves.png")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupted(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    hmcn_files.write(tmp_path / "file", b"old")
    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hmcn_files.write(tmp_path / "file", b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_workers_give_the_numbers_of_a_series(command):
    line = f"compare --task bandit {BRIEF} --maml-updates 1 --seeds 2"
    printed = command(experiments, f"{line} --workers 1 --json a --plot a.svg")
    command(experiments, f"{line} --workers 2 --json b")
    assert all(read("a", name) == read("b", name) for name in report.NAMES)
    assert "Holm" in printed and printed.isascii() and Path("a.svg").exists()


def test_the_unit_of_a_test_is_the_seed_and_constant_scores_are_survived():
    scores = {"hmcn": [[10, 200], [20, 200], [40, 200]], "ac": [[0, 200], [2, 200], [4, 200]]}
    costs = dict(train_steps=0, train_seconds=0)
    records = {
        name: [dict(seeds=i, scores=x, **costs) for i, x in enumerate(rows)] for name, rows in scores.items()
    }
    result = single.result("cartpole", {}, [0, 1], 9.0, records)
    tests = report.welch_tests(result, "hmcn")
    t, df, p = stats.welch_ttest([105, 110, 120], [100, 101, 102])
    assert tests["ac", "curve mean"] == (t, df, 2 * p) and tests["ac", "final"].pvalue == 1
    assert "nan" not in report.comparison(result)


def test_ablate_switches_off_every_departure(command, monkeypatch):
    plans = []
    monkeypatch.setattr(experiments, "run_and_show", lambda entries, *_: plans.append(entries))
    command(experiments, "ablate --task cartpole --updates 5")
    command(experiments, "ablate --task cartpole --only shuffled gap")
    paper = baselines.Settings.of(envs.named("cartpole")[0], "paper")
    for name in [f.name for f in fields(hmcn.Settings) if "paper" in f.metadata and f.name != "updates"]:
        assert any(job.overrides.get(name, "unset") == getattr(paper, name) for job in plans[0].values())
    assert list(plans[1]) == ["default", "shuffled embeddings", "no gap"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("ablate --preset paper", "no --preset paper"), ("embeddings --test-tasks 1 --plot k.png", "2 or more")],
)
def test_pointless_experiments_are_refused(command, line, cause):
    with pytest.raises(SystemExit, match=cause):
        command(experiments, f"{line} --task cartpole")


def test_the_report_sets_the_budgets_unless_they_are_typed():
    def updates(quick, **typed):
        plan = experiments.paper_plan(typed, quick)
        return [plan[name][algorithm].settings().updates for name, algorithm in jobs]

    jobs = ("bandit-4", "mc"), ("cartpole", "mc"), ("cartpole-mass", "hmcn")
    assert updates(False, preset="paper") == [20_000, 100_000, 100_000]
    assert updates(False, preset="paper", updates=70) == updates(True, updates=70) == [70] * 3


def test_a_missing_matplotlib_is_named_before_training(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(experiments, "run_plan", None)
    with pytest.raises(SystemExit, match="pip install matplotlib"):
        command(experiments, "compare --task bandit --plot curves.png")


@pytest.mark.parametrize("task", ["bandit", "cartpole", "mountaincar"])
def test_watch_and_embeddings_draw(command, monkeypatch, task):
    monkeypatch.setattr(envs.MountainCar, "horizon", 10)
    monkeypatch.setattr(envs.CartPole, "horizon", 10)
    command(experiments, f"watch --task {task} {BRIEF} --trials 2")
    command(experiments, f"embeddings --task {task} {BRIEF} --trials 2 --plot k.png")
    assert Path("watch.gif").read_bytes().startswith(b"GIF") and Path("k.png").stat().st_size > 1000


def test_stored_runs_are_kept_and_never_mixed_with_other_settings(tmp_path, monkeypatch):
    def scores(seeds, store, **overrides):
        job = experiments.Job("hmcn", ("bandit", 2, None), dict(updates=3, test_tasks=4) | overrides)
        return experiments.run_plan({"": {"hmcn": job}}, seeds, 1, store)[""]["results"]["hmcn"]["scores"]

    scores(1, tmp_path)
    assert scores(3, tmp_path) == scores(3, None) != scores(3, tmp_path, gamma=0.5, adapt_rate=0.1)
    monkeypatch.setattr(experiments.Job, "run", None)
    assert len(scores(3, tmp_path)) == 3 and len(list(tmp_path.iterdir())) == 6


@POSIX
def test_ctrl_c_leaves_no_traceback_and_no_worker(tmp_path):
    line = [sys.executable, ROOT / "experiments.py", "paper", "--quick", "--workers", "2", "--out", tmp_path]
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while process.poll() is None and not list(tmp_path.glob("runs/*.json")):
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=20)  # returns once every holder of the pipe has ended
    assert (process.returncode, errors.strip()) == (130, "interrupted")
