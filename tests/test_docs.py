"""The code, commands and links in the docs."""

import re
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
