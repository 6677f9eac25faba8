"""Writing files without losing any, and the file format of checkpoints."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import hmcn_migration
from hmcn_parts import library_call
from hmcn_rollouts import Continuous, Discrete, require

FORMAT = 2  # of checkpoints


def write(path: str | Path, data: bytes) -> None:
    """Replace a regular file at once or not at all, so that a crash never leaves half of one.

    Anything else, such as a FIFO or /dev/stdout, is written through and never replaced.
    """
    path = Path(path).expanduser()
    check_writable(path)
    number = descriptor(path)
    if number is not None:
        with open(number, "wb", closefd=False) as stream:
            stream.write(data)
    elif path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        path = path.resolve()  # a symbolic link stays a link
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            new = Path(folder, "new")
            new.write_bytes(data)
            if path.exists():
                shutil.copymode(path, new)
            new.replace(path)


def check_writable(path: str | Path) -> None:
    """Raise an OSError that names the cause, if `write` could not write there."""
    path = Path(path).expanduser()
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(f"cannot write {path}: its symbolic links form a loop")
    if descriptor(path) is not None and path.exists():
        return
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror}") from error


def descriptor(path: Path) -> int | None:
    """Return the open file descriptor that a path such as /dev/stdout stands for, or else None."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    if path.is_symlink():
        return descriptor(path.parent / path.readlink())
    return None


def save(learner: Any, path: str | Path) -> None:
    """Write a checkpoint of any of the four algorithms."""
    content = {
        "hmcn_format": FORMAT,
        "name": learner.name,
        "shape": (learner.n_observations, learner.actions.size),
        "continuous": isinstance(learner.actions, Continuous),
        "settings": asdict(learner.settings),
        "weights": learner.state_dict(),
        "train_steps": learner.train_steps,
        "train_seconds": learner.train_seconds,
        "trained_on": learner.trained_on,
        "history": learner.history,
    }
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write(path, buffer.getvalue())


def read(path: str | Path) -> dict[str, Any]:
    """Return the dict that `save` wrote. No code in the file is run."""
    data = Path(path).expanduser().read_bytes()
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch.load does not look at checksums
            raise ValueError("wrong checksum")
        saved = dict(torch.load(io.BytesIO(data), weights_only=True))
        version = int(saved["hmcn_format"])
    except Exception as error:  # torch raises many kinds
        raise ValueError(f"{path} is cut off, damaged or not an hmcn checkpoint") from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, from a newer hmcn: upgrade to read it")
    if version == 1:
        return hmcn_migration.upgrade(saved)
    return saved


@library_call()
def load(path: str | Path, kinds: Sequence[Any]) -> Any:
    """Rebuild the learner in a checkpoint, which must be of one of these classes."""
    saved = read(path)
    by_name = {kind.name: kind for kind in kinds}
    require(saved["name"] in by_name, f"{path} holds {saved['name']}: read it with baselines.load")
    kind = by_name[saved["name"]]
    n_observations, size = saved["shape"]
    actions = Continuous(size) if saved["continuous"] else Discrete(size)
    learner = kind(n_observations, actions, kind.Settings(**saved["settings"]))
    hmcn_migration.adjust(learner, saved)
    learner.load_state_dict(saved["weights"])
    for name in "train_steps", "train_seconds", "trained_on", "history":
        setattr(learner, name, saved[name])
    return learner.requires_grad_(False)
