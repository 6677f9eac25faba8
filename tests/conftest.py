"""Commands that run in this process, and a MAML with small batches."""

import shlex
import sys

import pytest

from hmcn import baselines, experiments
from hmcn.commands import imports, single


@pytest.fixture
def small_maml(monkeypatch):
    monkeypatch.setattr(baselines.MAML, "batch_sizes", lambda self: (5, 2))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a line such as "hmcn --task bandit" in a scratch folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(line):
        imports.use()  # as in a new process
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        {"hmcn": single.main, "hmcn_plus": single.main_plus, "experiments": experiments.main}[sys.argv[0]]()
        return capsys.readouterr().out

    yield run
    imports.use()
