"""The code, the commands and the links in the docs."""

import re
import sys
from pathlib import Path

import pytest

import hmcn_core
from hmcn import envs
from hmcn.commands import animations, jobs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = dict(updates=2, actors=4, maml_updates=1, test_tasks=3, adapt_steps=1, score_episodes=1)


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def tiny_budgets(monkeypatch, small_maml):
    """Cut the training, the seeds and the frames of whatever the docs ask for."""
    settings_of = hmcn_core.Settings.of.__func__
    run_plan = jobs.run_plan

    def tiny(cls, family, preset="default", **overrides):
        less = {name: TINY[name] for name in cls.about() if name in TINY}
        return settings_of(cls, family, preset, **overrides | less)

    monkeypatch.setattr(hmcn_core.Settings, "of", classmethod(tiny))
    monkeypatch.setattr(jobs, "run_plan", lambda plan, seeds, workers, *store: run_plan(plan, 2, 1, *store))
    monkeypatch.setattr(animations, "MOST_FRAMES", 2)
    for family in envs.CartPole, envs.MountainCar, envs.Navigation:
        monkeypatch.setattr(family, "horizon", 5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs_on_a_tiny_budget(page, command, tiny_budgets, monkeypatch):
    pytest.importorskip("matplotlib")
    pytest.importorskip("gymnasium")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "corridor", raising=False)
    names = {}
    for block in blocks(page, "python"):
        file = re.match(r"# (\w+\.py)\n", block)  # a block that starts with a file name is that file
        if file:
            Path(file[1]).write_text(block, "utf-8")
        exec(block, names)
    shell = "".join(blocks(page, "sh"))
    for script, line in re.findall(r"^ *python (hmcn|hmcn_plus|experiments)\.py ([^#\n]*)", shell, re.M):
        line = re.sub(r"--trials \d+", "--trials 2", line)
        command(f"{script} {line}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_in_the_docs_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link
