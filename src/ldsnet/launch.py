"""What torchrun says about this process, known before torch is imported."""

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ldsnet.processes import World


def processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def leads() -> bool:
    """Whether this is the one process that writes and prints."""
    return os.environ.get("RANK", "0") == "0" or processes() == 1


def siblings() -> int:
    """The processes on this machine, this one included."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def place_on_machine() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def restarts() -> int:
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))


def token() -> str:
    """What tells one torchrun launch from another, and stays the same across its restarts."""
    name = os.environ.get("TORCHELASTIC_RUN_ID", "")
    if name == "none":  # a launch with no id is known by its launcher
        name = f"{platform.node()} {os.getppid()}"
    return name and hashlib.sha256(name.encode()).hexdigest()[:16]


@contextmanager
def world(device: str | None) -> Iterator["World | None"]:
    """The processes that torchrun started; None for one, which need not import torch to know it."""
    if processes() == 1:
        yield None
        return
    from ldsnet.processes import joined
    from ldsnet.runtime import Runtime

    with joined(Runtime.choose(device).device) as together:
        yield together
