"""What the test files share: seeded hypothesis, one thread, and commands run in this process."""

import sys

import pytest
from hypothesis import settings

import hmcn

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
hmcn.use_one_core()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a module's command in a scratch folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(module, line):
        monkeypatch.setattr(sys, "argv", ["command", *line.split()])
        module.main()
        return capsys.readouterr().out

    return run
