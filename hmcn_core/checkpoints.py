"""Writing files without losing any, and the file format of checkpoints."""

import os
import shutil
import uuid
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from .episodes import Continuous, Discrete, require
from .learner import Learner
from .nets import library_call

FORMAT = 4


def write(path: str | Path, data: bytes) -> None:
    """Replace a regular file at once or not at all, so that a crash never leaves half of one.

    Anything else, such as a FIFO or /dev/stdout, is written through and never replaced.
    """
    path = Path(path).expanduser()
    check_writable(path)
    if (number := descriptor(path)) is not None:
        with open(number, "wb", closefd=False) as stream:
            stream.write(data)
    elif path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        path = path.resolve()  # a symbolic link stays a link
        new = new_file_beside(path)
        try:
            new.write_bytes(data)
            if path.exists():
                shutil.copymode(path, new)
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)


def new_file_beside(path: Path) -> Path:
    """Make an ordinary file. On Windows, `tempfile` retries a refusal for hours, and hides its files."""
    new = path.with_name(f".{uuid.uuid4().hex}")
    new.touch()
    return new


def check_writable(path: str | Path) -> None:
    """Raise an OSError that names the cause, if `write` could not write there."""
    path = Path(path).expanduser()
    target = Path(os.path.realpath(path))
    try:
        require(not target.is_symlink(), "its symbolic links form a loop")
        if descriptor(path) is None or not path.exists():
            require(not path.is_dir(), "it is a folder")
            require(target.parent.is_dir(), f"the folder {target.parent} does not exist")
            require(os.access(path, os.W_OK) or not path.exists(), "it is read-only")
            if path.is_file() or not path.exists():
                new_file_beside(target).unlink()
    except (ValueError, OSError) as error:
        raise OSError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def descriptor(path: Path) -> int | None:
    """Return the open file descriptor that a path such as /dev/stdout stands for, or else None."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def save(learner: Learner, path: str | Path) -> None:
    """Write a checkpoint of any learner."""
    content = {
        "hmcn_format": FORMAT,
        "name": learner.name,
        "shape": (learner.n_observations, learner.actions.size),
        "continuous": not learner.actions.discrete,
        "horizon": learner.horizon,
        "settings": {name: getattr(learner.settings, name) for name in learner.settings.about()},
        "weights": learner.state_dict(),
    }
    buffer = BytesIO()
    torch.save(content | learner.records(), buffer)
    write(path, buffer.getvalue())


@library_call()
def load(path: str | Path) -> Any:
    """Read any learner that `save` wrote, in this release or an earlier one. No code in the file is run."""
    data = Path(path).expanduser().read_bytes()
    try:
        require(not ZipFile(BytesIO(data)).testzip(), "torch.load does not look at checksums")
        saved = dict(torch.load(BytesIO(data), weights_only=True))
        version = int(saved["hmcn_format"])
    except Exception as error:  # torch raises many kinds
        raise ValueError(f"{path} is cut off, damaged or not an hmcn checkpoint") from error
    require(version <= FORMAT, f"{path} has format {version}, from a newer hmcn: upgrade to read it")

    if version < 3 or "notes.own_units" in saved["weights"]:  # an old critic, which was saved again
        return import_module(".migration", __package__).rebuild(saved)
    learner = built(kind_of(saved["name"]), saved)
    learner.load_state_dict(saved["weights"], strict=version > 3)  # in format 3, HMCN+ had no proposer
    return learner


def built(kind: type[Learner], saved: dict) -> Any:
    """Return the frozen learner that a checkpoint describes, without its weights."""
    n_observations, size = saved["shape"]
    actions = Continuous(size) if saved["continuous"] else Discrete(size)
    learner = kind(n_observations, actions, saved["horizon"], kind.settings_class(**saved["settings"]))
    for name in learner.records():
        setattr(learner, name, saved[name])
    return learner.requires_grad_(False)


def kind_of(name: str) -> Any:
    """Import the class of a learner. The modules lie beside hmcn_core/, which may be in a package."""
    beside = __name__.removesuffix("hmcn_core.checkpoints")
    if name == "hmcn":
        return import_module(beside + "hmcn").HMCN
    if name == "hmcn+":
        return import_module(beside + "hmcn_plus").HMCNPlus
    return import_module("hmcn.baselines").ALGORITHMS[name]
