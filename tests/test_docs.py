"""The package as users get it: pasted, installed, and through the code in the docs."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import fields
from pathlib import Path

import pytest
from hmcn.commands import single

import experiments
import hmcn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BRIEF = ["--task", "bandit", "--updates", "3", "--test-tasks", "4"]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def python(folder, *arguments, **environment):
    """Run Python in `folder`, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs_on_a_tiny_budget(page, command, monkeypatch):
    def tiny(cls, family, preset="default", **overrides):
        less = dict(updates=2, maml_updates=1, adapt_steps=1, score_episodes=1, test_tasks=3)
        return full(
            cls, family, preset, **overrides | {f.name: less[f.name] for f in fields(cls) if f.name in less}
        )

    full, run_plan = hmcn.Settings.of.__func__, experiments.run_plan
    monkeypatch.setattr(hmcn.Settings, "of", classmethod(tiny))
    monkeypatch.setattr(experiments, "run_plan", lambda plan, _, __, *store: run_plan(plan, 2, 1, *store))
    for family in experiments.envs.CartPole, experiments.envs.MountainCar:
        monkeypatch.setattr(family, "horizon", 5)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for module, line in re.findall(
        r"^ *python (hmcn|experiments)\.py ([^#\n]*)", "".join(blocks(page, "sh")), re.M
    ):
        command(single if module == "hmcn" else experiments, re.sub(r"--trials \d+", "--trials 2", line))
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_hmcn_alone_learns_the_family_in_the_docs_and_runs_its_command_beside_envs(tmp_path):
    for file in ROOT.glob("hmcn*.py"):
        shutil.copy(file, tmp_path)
    shutil.copytree(ROOT / "commands", tmp_path / "commands")
    example = blocks(ROOT / "docs/own-tasks.md", "python")[0]
    python(tmp_path, "-c", example + "assert run.scores[-1] > run.scores[0] / 2")
    shutil.copy(ROOT / "envs.py", tmp_path)
    assert "best arm" in python(tmp_path, "hmcn.py", *BRIEF, PYTHONIOENCODING="ascii")


@pytest.mark.parametrize(
    ("module", "call"), [("envs", "len(envs.Bandit().sample(2))"), ("stats", "stats.t_interval([1, 3])[0]")]
)
def test_envs_and_stats_work_alone_without_torch(tmp_path, module, call):
    shutil.copy(ROOT / f"{module}.py", tmp_path)
    assert (
        python(tmp_path, "-c", f"import sys; sys.modules['torch'] = None; import {module}; print({call})")[0]
        == "2"
    )


def test_the_wheel_owns_one_name_and_runs_beside_a_users_own_modules(tmp_path):
    python(ROOT, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "hmcn",
            "hmcn_parts.py",
            "hmcn_files.py",
        }
        wheel.extractall(tmp_path / "site")
    for name in "envs", "stats", "baselines", "plots", "report":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not part of hmcn')")
    site = str(tmp_path / "site")
    assert "best arm" in python(
        tmp_path, "-c", "from hmcn.commands.single import main; main()", *BRIEF, PYTHONPATH=site
    )
    compare = "from hmcn import experiments; experiments.main()", "compare", "--algos", "ac", "hmcn"
    assert "Welch" in python(tmp_path, "-c", *compare, "--seeds", "2", *BRIEF, PYTHONPATH=site)
