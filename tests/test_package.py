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
BRIEF = ["--task", "bandit", "--updates", "3", "--test-tasks", "4", "--trials", "2"]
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


def test_the_pasted_library_runs_the_family_in_the_docs(tmp_path):
    for file in ROOT.glob("hmcn*.py"):
        shutil.copy(file, tmp_path)
    page = (ROOT / "docs/own-tasks.md").read_text("utf-8")
    example = re.findall("```python\n(.*?)```", page, re.DOTALL)[0]
    brief = "import functools, hmcn; hmcn.meta_train = functools.partial(hmcn.meta_train, updates=3)\n"
    python(tmp_path, "-c", brief + example + "assert hmcn.__file__.startswith(__import__('os').getcwd())")


@pytest.mark.parametrize("module", ["envs", "stats"])
def test_envs_and_stats_work_alone_without_torch(tmp_path, module):
    shutil.copy(ROOT / f"{module}.py", tmp_path)
    python(tmp_path, "-c", f"import sys; sys.modules['torch'] = None; import {module}")


def test_the_wheel_owns_only_its_names_and_is_typed(site):
    modules = {file.stem for file in ROOT.glob("hmcn*.py")}
    assert {path.name for path in site.iterdir()} == modules | {f"hmcn-{hmcn.__version__}.dist-info"}
    assert all((site / module / "py.typed").exists() for module in modules)
    assert not list(site.rglob("*.pyc"))


def test_the_wheel_asks_for_a_torch_that_loads_checkpoints_safely(site):
    assert "Requires-Dist: torch>=2.10" in next(site.glob("*/METADATA")).read_text("utf-8")


def test_the_wheel_runs_beside_a_users_own_modules(site, tmp_path):
    for name in "envs", "stats", "baselines", "commands", "experiments":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not part of hmcn')")
    assert "best arm" in python(tmp_path, "-m", "hmcn", *BRIEF, PYTHONPATH=str(site))
    scripts = "from importlib.metadata import entry_points; s = entry_points(group='console_scripts')"
    code = f"{IMPORTS}; {scripts}; s['hmcn'].load(); s['hmcn-experiments'].load()()"
    line = "compare", "--algos", "ac", "hmcn", "--seeds", "2", "--workers", "1", *BRIEF
    assert "Welch" in python(tmp_path, "-c", code, *line, PYTHONPATH=str(site))


def test_an_editable_install_uses_the_clone_itself(tmp_path):
    site = build("editable", tmp_path)
    assert not list(site.rglob("*.py"))
    first = "import site, sys; others = sys.path; sys.path = []; site.addsitedir('site'); sys.path += others"
    code = f"{first}; {IMPORTS}; print(envs.__file__)"  # it must come before any installed hmcn
    assert Path(python(tmp_path, "-c", code).strip()).samefile(ROOT / "envs.py")
