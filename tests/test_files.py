"""No file and no result is lost: writing, checkpoints and stored runs."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import hmcn
from hmcn import envs
from hmcn.commands import imports, jobs
from hmcn.commands.tasks import Task
from hmcn_core import checkpoints

ROOT = Path(__file__).parents[1]
OLD = ROOT / "tests/data/format-1"
BRIEF = "--updates 3 --test-tasks 4 --trials 2 --adapt-steps 2"
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def read(name):
    (entry,) = json.loads(Path(name).read_text())["results"].values()
    return entry


# Writing


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupted(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    checkpoints.write(tmp_path / "file", b"old")
    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        checkpoints.write(tmp_path / "file", b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


@POSIX
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664)])
def test_a_new_file_is_an_ordinary_one_and_owes_nothing_to_tempfile(tmp_path, monkeypatch, umask, mode):
    for name in "mkstemp", "mkdtemp", "TemporaryFile", "NamedTemporaryFile", "_get_candidate_names":
        monkeypatch.setattr(tempfile, name, None)
    before = os.umask(umask)
    try:
        hmcn.save(hmcn.HMCN.untrained(envs.Bandit()), tmp_path / "file")
    finally:
        os.umask(before)
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.iterdir()] == [("file", mode)]


@POSIX
def test_overwriting_keeps_the_mode_and_the_link(tmp_path):
    file = tmp_path / "file"
    file.touch(0o600)
    (tmp_path / "link").symlink_to(file)
    checkpoints.write(tmp_path / "link", b"new")
    assert file.read_bytes() == b"new"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@POSIX
def test_a_fifo_is_written_through(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        checkpoints.write(fifo, b"data")
        assert reader.read() == b"data"
    assert fifo.is_fifo()


@POSIX
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_redirected_stream_is_written_through(tmp_path, mode):
    with open(tmp_path / "log", mode, buffering=0) as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")  # this is what /dev/stdout is
        log.write(b"before ")
        checkpoints.write(tmp_path / "stdout", b"data")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before data after"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(OSError, match="the folder .*missing does not exist"):
        hmcn.save(hmcn.HMCN.untrained(envs.Bandit()), tmp_path / "missing/critic.pt")


@POSIX
@pytest.mark.parametrize(
    ("script", "unbuffered"), [("hmcn_plus.py", "1"), ("experiments.py compare --algos hmcn+ --seeds 1", "")]
)
def test_a_closed_pipe_costs_no_file_and_gives_no_traceback(tmp_path, script, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, *f"{script} --task bandit {BRIEF} --json".split(), tmp_path / "result"]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(line, cwd=ROOT, env=environment, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""
    assert read(tmp_path / "result")["seeds"] == [0]
    assert read(tmp_path / "result")["learner"] == ["hmcn+"]


# Checkpoints


def test_bad_checkpoints_are_named(command):
    command(f"hmcn --task bandit {BRIEF} --save good")
    data = Path("good").read_bytes()
    Path("cut").write_bytes(data[:-100])
    Path("flipped").write_bytes(data[:9000] + bytes(200) + data[9200:])
    torch.save(torch.zeros(3), "foreign")
    torch.save(torch.load("good", weights_only=True) | {"hmcn_format": 99}, "newer")
    causes = {
        "cut": "not an hmcn checkpoint",
        "flipped": "not an hmcn checkpoint",
        "foreign": "not an hmcn checkpoint",
        "missing": "No such file",
        "newer": "newer hmcn",
        "good --arms 5": "trained for",
        "good --updates 9": "cannot be set",
        "good --json good": "twice",
    }
    for line, cause in causes.items():
        with pytest.raises(SystemExit, match=cause):
            command(f"hmcn --task bandit --load {line}")


def test_the_command_that_saved_a_critic_also_loads_it(command):
    line = f"hmcn --task bandit {BRIEF}"
    command(f"{line} --preset paper --seed 3 --save critic --json a")
    command(f"{line} --preset paper --load critic --json b")
    assert read("a") == read("b")
    with pytest.raises(SystemExit, match="cannot be set"):
        command(f"{line} --preset default --load critic")


def test_a_loaded_critic_says_what_it_was_trained_on(command):
    command(f"hmcn --task cartpole-mass {BRIEF} --seed 3 --save critic")
    command("hmcn --task cartpole --load critic --seed 5 --save again")
    printed = command("hmcn --task cartpole --load again --seed 7 --json out")
    assert "trained on cartpole-mass (seed 3), and is tested on cartpole (seed 7)" in printed
    assert read("out")["trained_on"] == [{"family": "CartPole", "task": "cartpole-mass", "seed": 3}]
    assert read("out")["seeds"] == [7]


def test_a_checkpoint_of_format_1_still_opens(command):
    shutil.copy(OLD / "critic.pt", "critic.pt")
    printed = command("hmcn --task bandit --load critic.pt --json now")
    assert "a task that its file does not name (seed 0)" in printed
    tasks = envs.Bandit(4).sample(50, seed=1)  # those of the stored result
    critic = hmcn.load("critic.pt")
    scores = [hmcn.adapt(critic, tasks, seed=seed).scores[-1] for seed in range(10)]  # each varies by 0.02
    assert read("now")["scores"][0][-1] == scores[0]
    assert sum(scores) / 10 == pytest.approx(read(OLD / "result.json")["scores"][0][-1], abs=0.05)


@pytest.mark.parametrize("file", [OLD / "result.json", ROOT / "results/report-paper/cartpole.json"])
def test_old_result_files_still_plot(command, file):
    pytest.importorskip("matplotlib")
    shutil.copy(file, "result.json")
    command("experiments plot result.json --plot curves.png")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"format": 99}'])
def test_a_file_that_is_no_result_is_named(command, text):
    pytest.importorskip("matplotlib")
    Path("result.json").write_text(text)
    with pytest.raises(SystemExit, match="cannot read result.json"):
        command("experiments plot result.json --plot curves.png")


# Stored runs


def scores(store, seeds=1, task="bandit", **overrides):
    job = jobs.Job("hmcn", Task(task), dict(updates=3, test_tasks=4, trials=2, adapt_steps=2) | overrides)
    (result,) = jobs.run_plan([{"hmcn": job}], seeds, 1, store)
    return result["results"]["hmcn"]["scores"]


def test_stored_runs_are_kept_and_never_mixed_with_other_settings(tmp_path, monkeypatch):
    scores(tmp_path)
    assert scores(tmp_path, 2) == scores(None, 2) != scores(tmp_path, 2, test_tasks=5)
    monkeypatch.setattr(jobs.Job, "run", None)
    assert len(scores(tmp_path, 2)) == 2
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("damage", [b"", b"{}", b"[]", b"\xff"])
def test_a_damaged_stored_run_is_redone(tmp_path, damage):
    first = scores(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage)
    assert scores(tmp_path) == first
    assert file.read_bytes() != damage


def test_a_stored_run_is_not_used_after_the_users_file_changes(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from hmcn import envs\nfamily = envs.Bandit(2)")
    two_arms = scores(tmp_path, task=f"{file}:family")
    file.write_text("from hmcn import envs\nfamily = envs.Bandit(3)")
    imports.use()  # as in a new process
    assert scores(tmp_path, task=f"{file}:family") != two_arms
    (tmp_path / "sibling.py").write_text("ARMS = 4")
    scores(tmp_path, task=f"{file}:family")
    imports.use()
    assert len(list(tmp_path.glob("*.json"))) == 3


def test_a_stored_run_depends_on_every_file_of_the_library():
    files = {file.resolve() for file in jobs.LIBRARY}
    assert files >= {
        *ROOT.glob("hmcn*.py"),
        *ROOT.glob("hmcn_core/*.py"),
        ROOT / "envs.py",
        ROOT / "baselines.py",
    }
