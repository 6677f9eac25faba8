"""Lay the flat files out as packages in the wheel, so that it owns only names that start with hmcn.

A `force-include` table in pyproject.toml would also copy them into an editable install, and freeze it.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Layout(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        places = build_data["force_include"]
        for name in "envs.py", "baselines.py", "stats.py", "experiments.py", "commands":
            places[name] = f"hmcn/{name}"
        for module in root.glob("hmcn_core/*.py"):
            places[str(module)] = f"hmcn_core/{module.name}"
        for module in root.glob("hmcn*.py"):
            places[module.name] = f"{module.stem}/__init__.py"

        # These files exist only in the wheel. Type checkers look for py.typed in each package.
        extras = {f"{name}/py.typed": "" for name in ("hmcn", "hmcn_plus", "hmcn_core")}
        extras["hmcn/__main__.py"] = "from hmcn.commands.single import main\n\nmain()\n"
        extras["hmcn_plus/__main__.py"] = "from hmcn.commands.single import main_plus\n\nmain_plus()\n"
        self.scratch = TemporaryDirectory()
        for place, text in extras.items():
            file = Path(self.scratch.name, place)
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
            places[str(file)] = place
