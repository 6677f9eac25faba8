"""Commands run in this process."""

import sys

import pytest


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a module's command in a scratch folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(module, line):
        monkeypatch.setattr(sys, "argv", ["command", *line.split()])
        module.main()
        return capsys.readouterr().out

    return run
