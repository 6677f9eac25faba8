"""Users' files, workers, outputs and figures, in the places where they could go wrong unseen."""

import ctypes
import json
import os
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest

from hmcn import envs, experiments
from hmcn.commands import jobs
from hmcn.commands.tasks import Task

BRIEF = "--updates 1 --test-tasks 2 --trials 1"
BRIEFLY = dict(algorithms=["hmcn+"], seeds=2, updates=1, actors=2, test_tasks=2, trials=1, adapt_steps=1)

# Every action pays the same, so a score shows which code ran.
PAYS = """
import numpy as np
import hmcn.envs
{top}

class F(hmcn.envs.Family):
    n_actions = 2
    horizon = 1

    def draw(self, n, rng):
        return np.zeros(n)

    def reset(self, task, rng):
        return np.ones((len(task), 1))

    def step(self, task, state, action, rng):
        {inside}
        return state, np.full(len(task), PAY), np.ones(len(task), bool), False
"""

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def family(name, top="", inside=""):
    write(name, PAYS.format(top=top, inside=inside))
    return f"{name}:F"


def pay(task, **options):
    return experiments.compare(task, **BRIEFLY | options)["results"]["hmcn+"]["scores"][-1][-1]


@pytest.fixture
def one_worker(monkeypatch):
    """Let a pool start one process, however many were asked for: each takes seconds to import torch."""
    monkeypatch.setattr(jobs, "ProcessPoolExecutor", lambda workers, *rest: ProcessPoolExecutor(1, *rest))


# Users' files


@pytest.mark.parametrize("where", ["top", "inside"])
def test_two_folders_never_share_a_module(where):
    easy, hard = (family(f"{name}/f.py", **{where: "from config import PAY"}) for name in ("easy", "hard"))
    write("easy/config.py", "PAY = 1")
    write("hard/config.py", "PAY = 2")
    assert [pay(easy), pay(hard)] == [1, 2]
    with pytest.raises(ValueError, match="easy.config.py or .*hard.config.py"):
        pay(easy, test_family=hard)


def test_names_that_two_folders_hold_but_do_not_import_are_no_clash():
    write("easy/train.py")
    write("hard/train.py")
    assert pay(family("easy/f.py", "PAY = 1"), test_family=family("hard/f.py", "PAY = 2")) == 2


@pytest.mark.parametrize("sibling", ["envs", "stats"])
def test_a_sibling_may_have_one_of_our_names_and_hides_no_library(sibling, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    callers = ModuleType(sibling)
    monkeypatch.setitem(sys.modules, sibling, callers)
    write(f"own/{sibling}.py", "PAY = 3")
    write("own/colorsys.py", "raise SystemExit")
    write("own/hmcn.py", "raise SystemExit")
    assert pay(family("own/f.py", inside=f"import colorsys; from {sibling} import PAY")) == 3
    assert sys.modules[sibling] is callers


@pytest.mark.parametrize("name", ["my-tasks/a b.py", "v1.2/a.b.py", "random.py", "hmcn.py", "pkg-1/sub/f.py"])
def test_a_file_of_any_name_can_pickle_its_classes(name):
    write("pkg-1/__init__.py")
    write("pkg-1/sub/__init__.py")
    assert pay(family(name, "import pickle; PAY = 4", "pickle.loads(pickle.dumps(self))")) == 4
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_file_in_a_package_imports_relatively():
    write("project/__init__.py", "BASE = 2")
    write("project/tasks/__init__.py")
    write("project/tasks/sizes.py", "EXTRA = 3")
    top = "from .. import BASE; import project.tasks.sizes"
    assert pay(family("project/tasks/f.py", top, "from .sizes import EXTRA; PAY = BASE + EXTRA")) == 5
    write("json/__init__.py")
    with pytest.raises(ValueError, match="json"):
        pay(family("json/decoder.py"))


def test_a_file_may_register_its_own_environment():
    pytest.importorskip("gymnasium")
    lines = [
        "import gymnasium as gym, hmcn.envs",
        "from gymnasium.envs.classic_control import CartPoleEnv as Env",
        "gym.register('OwnPole-v0', entry_point=f'{__name__}:Env', max_episode_steps=3)",
        "make = lambda: hmcn.envs.Gym(lambda rng: gym.make('OwnPole-v0'))",
    ]
    write("pole.py", "\n".join(lines))
    assert Task("pole.py:make").families()[0].horizon == 3


def test_a_file_sees_none_of_our_flags(command):
    top = "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('--task-size', default=6)"
    task = family("f.py", top + "; PAY = parser.parse_known_args()[0].task_size")
    command(f"hmcn --task {task} {BRIEF} --json out")
    assert json.loads(Path("out").read_text())["random"] == 6


# Workers


def test_an_edited_sibling_counts_for_any_number_of_workers_in_any_thread(one_worker):
    task = family("own/f.py", "from amounts import PAY")
    write("own/amounts.py", "PAY = 5")
    assert pay(task) == 5
    write("own/amounts.py", "PAY = 7")
    assert pay(task) == 7
    with ThreadPoolExecutor() as thread:
        assert thread.submit(pay, task, workers=2).result() == 7


def test_an_object_runs_in_this_process():
    bandit = envs.Bandit()
    bandit.handle = ctypes.pointer(ctypes.c_int())
    with pytest.warns(UserWarning, match="one process"):
        assert pay(bandit, workers=2) == pay(bandit)


def test_a_worker_names_what_it_lacks(monkeypatch, one_worker):
    monkeypatch.setitem(sys.modules, "made_under_the_guard", ModuleType("made_under_the_guard"))
    with pytest.raises(OSError, match="__main__.*No module named 'made_under_the_guard'"):
        pay(family("f.py", "import made_under_the_guard; PAY = 1"), workers=2)


def test_a_script_without_a_main_guard_is_told_so(one_worker):
    write("script.py", f"from hmcn import experiments\nexperiments.compare('bandit', workers=2, **{BRIEFLY})")
    with pytest.raises(OSError, match="__main__") as refusal:
        runpy.run_path("script.py", run_name="__main__")
    assert "memory" not in str(refusal.value)


def test_a_folder_named_like_ours_does_no_harm(monkeypatch):
    namespace = ModuleType("hmcn_tasks")
    namespace.__file__ = None
    monkeypatch.setitem(sys.modules, "hmcn_tasks", namespace)
    assert pay("bandit") > 0


def test_seeds_must_be_whole():
    with pytest.raises(ValueError, match="seeds must be a whole number"):
        pay("bandit", seeds=2.0)


# Outputs


@pytest.mark.parametrize("flags", ["--load a.pt --json A.pt", "--save b --json B", "--load a.pt --json link"])
def test_one_file_under_two_names_is_refused(command, flags):
    write("a.pt")
    os.link("a.pt", "link")
    with pytest.raises(SystemExit, match="named twice"):
        command(f"hmcn --task bandit {BRIEF} {flags}")


def test_a_figure_of_many_curves_is_readable_and_shows_in_a_notebook():
    pytest.importorskip("matplotlib")
    entries = {f"a rather long name for row {row}": dict(scores=[[0, row]]) for row in range(33)}
    figure = experiments.figure(dict(task="mine", config={}, trials=[0, 1], random=0, results=entries))
    assert len({(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}) == 34
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.draw_without_rendering()
    assert all(figure.bbox.contains(*corner) for corner in figure.legends[0].get_window_extent().corners())
