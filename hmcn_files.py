"""Writing files, and reading checkpoints."""

from __future__ import annotations

import io
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from hmcn_parts import require

FORMAT = 1  # of checkpoints and of result files


def write(path: str | Path, data: bytes) -> None:
    """Replace the file at once or not at all, so that a crash never leaves half of one."""
    path = Path(path).expanduser().resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Path(folder, "new").write_bytes(data)
        Path(folder, "new").replace(path)


def save(learner: Any, path: str | Path) -> None:
    facts = {key: getattr(learner, key) for key in ("name", "train_steps", "train_seconds")}
    shape = int(learner.n_observations), int(learner.n_actions)
    content = dict(shape=shape, settings=asdict(learner.settings), weights=learner.state_dict())
    torch.save({"hmcn_format": FORMAT} | facts | content, buffer := io.BytesIO())
    write(path, buffer.getvalue())


def read(path: str | Path) -> dict[str, Any]:
    """Read what `save` wrote. No code in the file is run."""
    data = io.BytesIO(Path(path).expanduser().read_bytes())
    try:
        require(zipfile.ZipFile(data).testzip() is None, "wrong checksum")  # torch.load does not look
        data.seek(0)
        saved = torch.load(data, weights_only=True)
        version = int(dict(saved)["hmcn_format"])
    except Exception as error:  # torch raises many kinds
        raise ValueError(f"{path} is cut off, damaged or not an hmcn checkpoint") from error
    require(version <= FORMAT, f"{path} has format {version}, from a newer hmcn: upgrade to read it")
    return saved
