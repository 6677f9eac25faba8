"""The package as users get it: cloned, pasted, installed from a wheel, and installed for editing."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import hmcn

ROOT = Path(__file__).parents[1]
BRIEF = ["--task", "bandit", "--updates", "3", "--test-tasks", "4", "--trials", "2", "--adapt-steps", "2"]
IMPORTS = "import hmcn; from hmcn import envs, baselines, stats, experiments"


def python(folder, *arguments, **environment):
    """Run Python in `folder`, and return what it printed."""
    line = [sys.executable, *arguments]
    done = subprocess.run(line, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(kind, folder):
    """Build a "wheel" or an "editable" one as pip does, and unpack it in `folder`."""
    pytest.importorskip("hatchling")
    python(ROOT, "-c", f"import sys, hatchling.build as b; b.build_{kind}(sys.argv[1])", folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build("wheel", tmp_path_factory.mktemp("wheel"))


def test_a_clone_has_both_ways_of_importing():
    exec(IMPORTS, {})
    exec("import envs, baselines, stats", {})


def paste(folder, *modules):
    shutil.copytree(ROOT / "hmcn_core", folder / "hmcn_core")
    for module in modules:
        shutil.copy(ROOT / f"{module}.py", folder)


# Each copy is imported with only its own folder on the path, and is forgotten before the next one.
USE_PASTED = """
import functools, importlib, pathlib, sys, torch
sys.path[:] = [place for place in sys.path if place and not pathlib.Path(place, "hmcn.py").exists()]
example = pathlib.Path("example.py").read_text("utf-8")

for folder, *names in map(str.split, sys.argv[1:]):
    sys.path.insert(0, str(pathlib.Path(folder).resolve()))
    modules = [importlib.import_module(name) for name in names]
    for module in modules:
        assert module.__file__.startswith(sys.path[0]) and module.core.__file__.startswith(sys.path[0])
        module.meta_train = functools.partial(module.meta_train, updates=2, adapt_steps=1)
        page = {"__name__": "__main__", "hmcn": module}
        exec(example, page)
        module.save(page["critic"], "critic.pt")
        loaded = modules[0].load("critic.pt")
        assert type(loaded) is type(page["critic"])
        assert (module.adapt(loaded, page["tasks"], trials=1).scores == page["run"].scores[:2]).all()
        print("ran", loaded.name)
    assert "." not in names[0] or not any(name.startswith("hmcn") for name in sys.modules)
    del sys.path[0]
    for name in [name for name in sys.modules if name.startswith(("hmcn", "project"))]:
        del sys.modules[name]
"""


def test_a_pasted_copy_runs_the_family_in_the_docs_beside_a_script_and_inside_a_package(tmp_path):
    page = (ROOT / "docs/own-tasks.md").read_text("utf-8")
    example = re.findall("```python\n(.*?)```", page, re.DOTALL)[0]
    (tmp_path / "example.py").write_text(re.sub("(?m)^import hmcn.*", "", example), "utf-8")
    paste(tmp_path / "a", "hmcn")
    paste(tmp_path / "b", "hmcn", "hmcn_plus")
    paste(tmp_path / "c/project", "hmcn")
    paste(tmp_path / "d/project", "hmcn", "hmcn_plus")
    for folder in "cd":
        (tmp_path / folder / "project/__init__.py").touch()
    copies = "a hmcn", "b hmcn hmcn_plus", "c project.hmcn", "d project.hmcn project.hmcn_plus"
    printed = python(tmp_path, "-c", USE_PASTED, *copies)
    assert re.findall("ran (.*)", printed) == ["hmcn", "hmcn", "hmcn+"] * 2


def test_the_command_of_a_pasted_copy_says_in_one_line_what_else_to_copy(tmp_path):
    paste(tmp_path, "hmcn")
    done = subprocess.run([sys.executable, "hmcn.py", *BRIEF], cwd=tmp_path, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and done.stdout == ""
    assert all(name in line for name in ("commands/", "envs.py", "baselines.py", "stats.py", "hmcn_plus.py"))


@pytest.mark.parametrize("module", ["envs", "stats"])
def test_envs_and_stats_work_alone_without_torch(tmp_path, module):
    shutil.copy(ROOT / f"{module}.py", tmp_path)
    python(tmp_path, "-c", f"import sys; sys.modules['torch'] = None; import {module}")


def test_the_wheel_owns_only_its_names_and_is_typed(site):
    modules = {"hmcn", "hmcn_plus", "hmcn_core"}
    assert {path.name for path in site.iterdir()} == modules | {f"hmcn-{hmcn.__version__}.dist-info"}
    assert all((site / module / "py.typed").exists() for module in modules)
    assert not list(site.rglob("*.pyc"))


def test_the_wheel_asks_for_a_torch_that_loads_checkpoints_safely(site):
    assert "Requires-Dist: torch>=2.10" in next(site.glob("*/METADATA")).read_text("utf-8")


USE_WHEEL = """
import runpy, sys
from importlib.metadata import entry_points
from hmcn import envs, baselines, stats, experiments

flags = sys.argv[1:]
for module in "hmcn", "hmcn_plus":
    sys.argv[1:] = flags
    runpy.run_module(module, run_name="__main__")  # as `python -m` does
scripts = entry_points(group="console_scripts")
for script in "hmcn", "hmcn-plus":
    sys.argv[1:] = flags
    scripts[script].load()()
sys.argv[1:] = "compare", "--algos", "ac", "hmcn", "hmcn+", "--seeds", "2", "--workers", "1", *flags
scripts["hmcn-experiments"].load()()
print(envs.__file__)
"""


def test_the_wheel_runs_both_learners_beside_a_users_own_modules(site, tmp_path):
    for name in "envs", "stats", "baselines", "commands", "experiments":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not part of hmcn')")
    printed = python(tmp_path, "-c", USE_WHEEL, *BRIEF, PYTHONPATH=str(site))
    assert re.findall(r"(\S+) on bandit; stage 1", printed) == ["HMCN", "HMCN+"] * 2
    assert printed.count("best arm") >= 4 and "Welch" in printed
    assert Path(printed.splitlines()[-1]).samefile(site / "hmcn/envs.py")


def test_an_editable_install_uses_the_clone_itself(tmp_path):
    site = build("editable", tmp_path)
    assert not list(site.rglob("*.py"))
    first = "import site, sys; others = sys.path; sys.path = []; site.addsitedir('site'); sys.path += others"
    code = f"{first}; {IMPORTS}; print(envs.__file__)"  # it must come before any installed hmcn
    assert Path(python(tmp_path, "-c", code).strip()).samefile(ROOT / "envs.py")
