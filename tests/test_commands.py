"""The commands, and `experiments.compare`, on tiny budgets."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from toys import Ticks

import hmcn
import hmcn_plus
from hmcn import baselines, envs, experiments, stats
from hmcn.commands import animations, jobs, paper, plots, results, subcommands, tables, tasks, terminal
from hmcn_core import Status

ROOT = Path(__file__).parents[1]
BRIEF = "--updates 3 --test-tasks 4 --trials 2 --adapt-steps 2"
BRIEFLY = dict(updates=3, test_tasks=4, trials=2, adapt_steps=2)

OWN_FILE = """
from __future__ import annotations
from dataclasses import dataclass
import numpy as np
from corridor_sizes import HORIZON

@dataclass
class Corridor:
    spots: tuple = ()
    reach: float = 1.0
    n_actions = 3
    horizon = HORIZON

    def sample(self, n, seed):
        return Corridor(self.reach * np.random.default_rng(seed).uniform(-1, 1, n))

    def __len__(self):
        return len(self.spots)

    def reset(self, task, rng):
        return rng.uniform(-1, 1, (len(task), 1))

    def step(self, task, state, action, rng):
        state = state + 0.1 * (action[:, None] - 1)
        return state, -abs(state[:, 0] - self.spots[task]), np.zeros(len(task), bool), False

    def observe(self, state):
        return state

far = Corridor(reach=100)
number = 3

def make():
    return Corridor()

def needs(size):
    return Corridor()
"""


def read(name, algorithm="hmcn"):
    return json.loads(Path(name).read_text())["results"][algorithm]


def result_of(scores, random=0.0, task="mine"):
    """Make a result from each entry's scores [seeds, 2]."""
    entries = {}
    for name, rows in scores.items():
        entries[name] = dict(seeds=list(range(len(rows))), scores=rows, train_steps=[0], train_seconds=[0])
    return dict(format=2, task=task, config={}, trials=[0, 1], random=random, results=entries)


@pytest.fixture
def own(command):
    """Write a user's file, whose path has a space and a colon, and which imports its sibling."""
    folder = Path("my tasks" if os.name == "nt" else "C:my tasks")
    folder.mkdir()
    (folder / "corridor.py").write_text(OWN_FILE)
    (folder / "corridor_sizes.py").write_text("HORIZON = 4")
    return (folder / "corridor.py").as_posix()


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(baselines, "train", None)


@pytest.fixture
def matplotlib():
    return pytest.importorskip("matplotlib")


# One run


@pytest.mark.parametrize(
    ("module", "algorithm", "shown"), [(hmcn, "hmcn", "HMCN"), (hmcn_plus, "hmcn+", "HMCN+")]
)
@pytest.mark.parametrize("task", ["bandit", "mountaincar"])
def test_library_command_compare_and_checkpoint_give_the_same_numbers(
    command, monkeypatch, task, module, algorithm, shown
):
    monkeypatch.setattr(envs.MountainCar, "horizon", 10)
    line = f"--task {task} {BRIEF} --seed 3"
    printed = command(f"{module.__name__} {line} --json a --save critic")
    assert printed.startswith(f"{shown} on {task}")
    assert ("goal reached" in printed) == (task == "mountaincar")
    assert ("best arm" in printed) == (task == "bandit")
    assert command(f"hmcn --task {task} --load critic --json b").startswith(f"{shown} on {task}")
    table = command(f"experiments compare {line} --algos {algorithm} --seeds 1 --json c")
    assert "2 or more seeds" in table and f"| {shown} " in table
    family, test_family = envs.named(task)
    critic = module.meta_train(family, seed=3, updates=3)
    run = module.adapt(critic, test_family.sample(4, seed=4), trials=2, adapt_steps=2)
    assert type(module.load("critic")) is type(critic)
    for name in "abc":
        entry = read(name, algorithm)
        assert entry["learner"] == [algorithm]
        assert entry["scores"] == [run.scores.tolist()]
        assert entry["trial_returns"] == [run.trial_returns.mean(1).tolist()]
        assert entry["history"] == [critic.history]


def test_a_result_file_has_the_documented_keys_and_the_diagnosis(command):
    printed = command(f"hmcn --task bandit --arms 3 {BRIEF} --preset paper --diagnose --json out")
    result = json.loads(Path("out").read_text())
    assert (result["format"], result["task"], result["trials"]) == (2, "bandit", [0, 1, 2])
    assert (result["version"], result["preset"]) == (hmcn.__version__, "paper")
    assert result["settings"]["hmcn"]["critic_rate"] == 1e-4
    assert result["config"]["arms"] == 3
    assert result["random"] == pytest.approx(1 / 3)
    assert {"seeds", "scores", "terminated", "train_steps", "train_seconds"} <= set(read("out"))
    (diagnosis,) = read("out")["diagnosis"]
    assert set(diagnosis) == {"actor", "critic", "shuffled", "random", "inferred", "verdict"}
    assert diagnosis["verdict"] in printed


@pytest.mark.parametrize("module", [hmcn, hmcn_plus])
def test_help_leads_with_a_few_flags_and_explains_every_setting(command, capsys, module):
    with pytest.raises(SystemExit):
        command(f"{module.__name__} --help")
    text = capsys.readouterr().out
    first = text[: text.index("\nsettings:")]
    assert first.count("\n  --") <= 15
    assert ("HMCN+" in text) == (module is hmcn_plus)
    for name in module.Settings.about():
        assert "--" + name.replace("_", "-") in text


def test_the_progress_line_shows_what_is_known(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    terminal.ProgressLine("one")(Status(0.5, 0.25, 12.0))
    terminal.ProgressLine("two")(Status(0.5))
    shown = capsys.readouterr().err
    assert "one 50%, 0 s left, loss 0.25, return 12 " in shown
    assert "two 50%, 0 s left " in shown


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--task bandit --arms 1", "arms must be"),
        ("--task bandit --trials -1", "trials must be"),
        ("--task bandit --test-tasks 1000001", "test_tasks must be"),
        ("--task bandit --updates 1000000", "max_steps"),
        ("--task bandit --critic-rate nan", "critic_rate must be"),
        ("--task bandit --seed 1" + "0" * 400, "seed must be"),
        ("--task chess", "unknown task"),
        ("--task cartpole --arms 4", "--arms applies only"),
        ("--task cartpole --test-height 1", "--test-height applies only"),
        ("--task mountaincar --test-height 2", "height must be"),
        ("--task bandit --test-task 100", "use --test-tasks 100"),
        ("--task bandit --test-task cartpole", "trained for"),
        ("--task bandit --json missing/out.json", "does not exist"),
        ("--task bandit --json .", "cannot write"),
        ("--task bandit --json a.png --plot a.png", "twice"),
        ("--task bandit --plot a.txt", "must end in"),
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.parametrize("script", ["hmcn", "hmcn_plus", "experiments compare --workers 1"])
def test_bad_flags_get_one_line_before_training(command, no_training, script, line, cause):
    with pytest.raises(SystemExit) as stop:
        command(f"{script} {line}")
    assert cause in stop.value.code
    assert "\n" not in stop.value.code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hmcn --diagnose --test-tasks 1", "2 or more"),
        ("experiments ablate --test-tasks 1", "2 or more"),
        ("experiments ablate --preset paper", "no --preset paper"),
        ("experiments ablate --only nonsense", "no 'nonsense' in"),
        ("experiments compare --seeds 0", "seeds must be"),
    ],
)
def test_pointless_runs_are_refused(command, no_training, line, cause):
    with pytest.raises(SystemExit, match=cause):
        command(f"{line} --task cartpole")


def test_a_diverged_run_prints_no_score(command, capsys):
    with pytest.raises(SystemExit, match="diverged"):
        command("hmcn --task cartpole --critic-rate 1000 --updates 60 --json out")
    assert capsys.readouterr().out == ""
    assert not Path("out").exists()


# A user's own family


def test_a_class_a_function_and_a_path_from_home_give_the_same_family(command, own, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.setenv("USERPROFILE", os.getcwd())
    command(f"hmcn --task '{own}:Corridor' {BRIEF} --json a")
    command(f"hmcn --task '~/{own}:make' {BRIEF} --json b")
    assert read("a")["scores"] == read("b")["scores"]


def test_the_test_family_may_differ(command, own):
    printed = command(f"hmcn --task '{own}:Corridor' --test-task '{own}:far' {BRIEF} --json out")
    assert f"tested on {own}:far" in printed
    assert read("out")["scores"][0][-1] < -20


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("missing.py:Corridor", "there is no file"),
        ("{own}", "give FILE.py:NAME"),
        ("{own}:Hall", "defines no Hall"),
        ("{own}:number", "is not a family of tasks"),
        ("{own}:needs", "missing 1 required"),
        ("raises.py:Corridor", "line 2 raised ZeroDivisionError"),
        ("garbled.py:Corridor", "SyntaxError"),
    ],
)
def test_a_bad_task_file_gets_one_line(command, own, task, cause):
    Path("raises.py").write_text("x = 1\nx / 0")
    Path("garbled.py").write_text("def (")
    with pytest.raises(SystemExit) as stop:
        command(f"hmcn --task '{task.format(own=own)}'")
    assert cause in stop.value.code
    assert "\n" not in stop.value.code


def test_workers_give_the_numbers_of_the_function(command, own):
    line = f"--task '{own}:Corridor' {BRIEF} --segment 4 --maml-updates 1 --maml-rate 1 --seeds 2 --workers 2"
    printed = command(f"experiments compare {line} --json out")
    family = tasks.Task(f"{own}:Corridor").families()[0]
    result = experiments.compare(family, seeds=2, segment=4, maml_updates=1, maml_rate=1, **BRIEFLY)
    assert list(result["results"]) == ["ac", "maml", "mc", "hmcn", "hmcn+"]
    assert all(f"| {name} " in printed for name in ("AC", "MAML", "Meta-Critic", "HMCN", "HMCN+"))
    for name in result["results"]:
        assert read("out", name)["scores"] == result["results"][name]["scores"]
    assert printed.split("Holm")[1].strip() == experiments.table(result).split("Holm")[1].strip()


def test_a_learner_that_diverges_costs_the_others_nothing():
    family = envs.CartPole()
    family.horizon = 20
    wild = dict(critic_rate=1000, updates=60, test_tasks=2, trials=1, adapt_steps=1)
    result = experiments.compare(family, ["ac", "hmcn"], seeds=1, **wild)
    assert (list(result["results"]), list(result["diverged"])) == (["ac"], ["hmcn"])
    assert "diverged" in experiments.table(result)
    with pytest.raises(ValueError, match="critic diverged"):
        experiments.compare(family, ["hmcn"], seeds=1, **wild)


def test_compare_takes_a_class_from_a_notebook(monkeypatch):
    family_class = type("Mine", (envs.Bandit,), {"__module__": "__main__"})
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(Mine=family_class))
    with pytest.warns(UserWarning, match="runs in one"):
        result = experiments.compare(family_class(), ["hmcn"], seeds=2, workers=2, **BRIEFLY)
    assert result["task"] == "Mine"
    assert result == json.loads(json.dumps(result))


def test_compare_names_what_is_wrong(no_training):
    with pytest.raises(TypeError, match="trails"):
        experiments.compare(envs.Bandit(), trails=3)
    with pytest.raises(ValueError, match="algorithms must be a list"):
        experiments.compare(envs.Bandit(), "hmcn")
    with pytest.raises(ValueError, match="is a class"):
        experiments.compare(envs.Bandit)


# Many jobs


def test_workers_follow_the_usable_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0}, raising=False)
    monkeypatch.setattr(sys, "argv", ["experiments", "paper"])
    assert subcommands.parse().workers == 1
    monkeypatch.setattr(jobs, "MOST_WORKERS", 2)  # Windows has such a limit
    monkeypatch.setattr(jobs, "ProcessPoolExecutor", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        list(jobs.finish(dict.fromkeys(range(200)), 128))
    assert jobs.ProcessPoolExecutor.call_args.args[0] == 2


def test_ablate_has_a_row_for_each_value_of_the_paper(command, monkeypatch):
    rows = subcommands.ablations(jobs.Job("hmcn", tasks.Task("cartpole"), BRIEFLY))
    published = hmcn.Settings.of(envs.named("cartpole")[0], "paper")
    for name, about in published.about().items():
        if "paper" in about and name != "updates":
            assert rows[f"paper's {name}"].overrides[name] == getattr(published, name)
    assert rows["untrained critic"].check().critic_rate == 0
    adapt = Mock(wraps=hmcn.adapt)
    monkeypatch.setattr(hmcn, "adapt", adapt)
    command(f"experiments ablate --task bandit {BRIEF} --seeds 1 --workers 1 --only shuffled --json out")
    assert list(json.loads(Path("out").read_text())["results"]) == ["default", "shuffled embeddings"]
    asked = [call.kwargs["shuffled"] for call in adapt.call_args_list if "shuffled" in call.kwargs]
    assert asked == [False, True]


def test_the_report_sets_the_budgets_unless_they_are_typed():
    def updates(quick, **typed):
        plan = paper.plan(typed, quick)
        return [plan[name]["mc"].check().updates for name in ("bandit-4", "cartpole")]

    assert updates(False, preset="paper") == [20_000, 20_000]
    assert updates(False, preset="paper", updates=70) == updates(True, updates=70) == [70, 70]


def test_the_papers_plan_has_hmcn_plus_as_a_fifth_line_except_under_the_preset():
    four = ["ac", "maml", "mc", "hmcn"]
    for typed, lines in ({}, [*four, "hmcn+"]), (dict(preset="paper"), four):
        plan = paper.plan(typed, False)
        for name in "bandit-2", "bandit-4", "bandit-6", "cartpole", "cartpole-mass":
            assert list(plan[name]) == [job.algorithm for job in plan[name].values()] == lines


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_leaves_no_traceback_and_no_worker(tmp_path, matplotlib, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "inline_not_installed")  # a notebook's backend must do no harm either
    line = [
        sys.executable,
        ROOT / "experiments.py",
        *["paper", "--preset", "paper", "--test-tasks", "2", "--adapt-steps", "1"],
        *["--seeds", "2", "--workers", "2", "--out"],
        tmp_path,
    ]
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while process.poll() is None and not list(tmp_path.glob("runs/*.json")):
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=20)  # this returns once every holder of the pipe has ended
    assert (process.returncode, errors.strip()) == (130, "interrupted")


# Tables


def test_the_unit_of_a_test_is_the_seed_and_constant_scores_are_survived():
    result = result_of({"hmcn": [[10, 200], [20, 200], [40, 200]], "ac": [[0, 200], [2, 200], [4, 200]]})
    tests = tables.welch_tests(result, "hmcn", ["ac"], "two-sided")
    t, df, p = stats.welch_ttest([105, 110, 120], [100, 101, 102])
    assert tests["ac", "curve mean"] == (t, df, 2 * p)
    assert tests["ac", "final"].pvalue == 1
    assert "nan" not in experiments.table(result)
    apart = experiments.table(result_of({"hmcn": [[1, 1]] * 3, "ac": [[0, 0]] * 3}))
    assert "HMCN is better" in apart and "nan" not in apart


@pytest.mark.parametrize(
    ("random", "final", "shown"),
    [(0.25, 0.4843, "0.484"), (20, 199.44, "199.4"), (0, 4.321e-5, "0.0000432"), (0, 0, "0.00")],
)
def test_tables_take_their_digits_from_the_data(random, final, shown):
    assert f"| {shown} " in experiments.table(result_of({"hmcn": [[random, final]]}, random))


def test_a_users_text_stays_in_its_cell():
    assert tables.table(["a|b"], [["c\nd"]]).splitlines() == [r"| a\|b |", "| ---- |", "| c d  |"]


# Pictures


def test_a_users_text_stays_text_in_a_figure(matplotlib, tmp_path):
    result = result_of({"_mine": [[0, 1]]}, task=r"$\nonsense$")
    figure = experiments.figure(result)
    plots.save(figure, tmp_path / "curves.svg")
    assert figure.legends[0].get_texts()[0].get_text().strip() == "_mine"


def test_the_figure_shows_regret_and_the_history(matplotlib):
    result = experiments.compare(envs.Bandit(), ["ac", "hmcn"], seeds=1, **BRIEFLY)
    _, trials, _, losses = experiments.figure(result).axes
    entry = result["results"]["hmcn"]
    regret = np.cumsum(entry["best"][0] - np.array(entry["trial_returns"][0]))
    assert trials.lines[1].get_ydata() == pytest.approx(regret)
    assert len(losses.lines) == 1


@pytest.mark.parametrize("fault", ["missing", "old"])
def test_a_matplotlib_that_cannot_draw_is_named_before_training(
    command, monkeypatch, no_training, matplotlib, fault
):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    else:
        monkeypatch.setattr(matplotlib, "__version_info__", (3, 6, 3))
    with pytest.raises(SystemExit, match="matplotlib 3.8 or later"):
        command("experiments compare --task bandit --workers 1 --plot curves.png")


def test_one_run_draws_its_result(command, matplotlib):
    command(f"hmcn --task bandit {BRIEF} --plot run.png")
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("task", ["bandit", "cartpole", "{own}:Corridor"])
def test_watch_and_embeddings_draw(command, monkeypatch, matplotlib, own, task):
    monkeypatch.setattr(animations, "MOST_FRAMES", 2)
    line = f"--task '{task.format(own=own)}' {BRIEF}"
    command(f"experiments watch {line}")
    command(f"experiments embeddings {line} --plot k.png")
    assert Path("watch.gif").read_bytes().startswith(b"GIF")
    assert Path("k.png").read_bytes().startswith(b"\x89PNG")


def test_an_animation_shows_each_step_within_limits_that_hold_them_all(matplotlib):
    class Drifting(Ticks):
        def scene(self, task, observations, step):
            return [(10 * observations[step], [0], "o")]

    task = Drifting().given([9])
    panels = plots.new_figure("", 2).axes
    frames = animations.episodes(panels, hmcn.HMCN.untrained(task, trials=1), task, task.scene)
    assert [frame[0].get_xdata()[0] for frame in frames] == [0, 10, 20, 30]
    assert frames[-1][-1].get_text() == "after 1 trials: step 3, return 3"
    low, high = panels[0].get_xlim()
    assert low < 0 and high > 30


def bandit_with(**members):
    return type("Own", (envs.Bandit,), members)()


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        (bandit_with(baseline_settings=dict(trials=2)), "trials must be the same"),
        (bandit_with(baseline_settings=dict(seed=3)), "seed must be the same"),
        (bandit_with(baseline_settings=dict(maml_rat=3)), "Own.baseline_settings has 'maml_rat'"),
        (bandit_with(best_scores=lambda tasks: 1.0), "best_scores gave shape"),
        (bandit_with(__len__=None, sample=lambda self, n, seed: self.given([[0.5] * 4])), "needs a __len__"),
    ],
)
def test_a_family_that_would_spoil_a_comparison_is_refused_before_training(family, cause, monkeypatch):
    monkeypatch.delattr(jobs.Job, "train")
    with pytest.raises(ValueError, match=cause):
        experiments.compare(family, ["ac", "hmcn"])


@pytest.mark.parametrize("changed", ["step", "reset"])
def test_a_parents_best_scores_are_not_shown_for_a_subclass_that_plays_otherwise(changed):
    family = type("Own", (envs.Gridworld,), {changed: getattr(envs.Gridworld, changed)})()
    assert results.best_scores(family.sample(2)) is None
    assert results.best_scores(envs.Gridworld().given([[3, 4]])) == pytest.approx([8.4])
