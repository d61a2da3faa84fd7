"""`train`: labelled images in, a run folder out."""

import os
import time
from contextlib import ExitStack
from typing import Any

from ldsnet import launch
from ldsnet.data.summary import short_form
from ldsnet.errors import InputError
from ldsnet.recipe import checked
from ldsnet.recipes import Named, load_recipe
from ldsnet.runs import RunFolder
from ldsnet.terminal import Terminal
from ldsnet.trained import Run
from ldsnet.training.plan import command, plan, resumed_options

PathLike = str | os.PathLike[str]


def train(
    data: PathLike,
    *,
    out: PathLike | None = None,
    recipe: PathLike | None = None,
    resume: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Trains a classifier or a detector, as the labels of `data` decide, and returns the run.

    `options` are the command's, with underscores for dashes, and override `recipe`, a name or a TOML file.
    """
    return train_sharing(os.fspath(data), out, recipe, resume, quiet, options, None)


def train_sharing(
    data: str,
    out: PathLike | None,
    recipe: PathLike | None,
    resume: bool,
    quiet: bool,
    options: dict[str, Any],
    shelves: dict[Any, Any] | None,
) -> Run:
    """`train`, with frozen layers' outputs kept on `shelves` for other runs on the same data."""
    began = time.monotonic()
    terminal = Terminal(quiet or not launch.leads())
    named = Named({}) if recipe is None else load_recipe(recipe)
    options = checked(options)
    given = named.options | options
    resume = resume or launch.restarts() > 0

    with launch.world(given.get("device")) as world, ExitStack() as held:

        def claim() -> tuple[RunFolder, dict[str, Any] | None, dict[str, Any]]:
            folder = RunFolder.named_after(data, resume) if out is None else RunFolder(out)
            held.enter_context(folder.locked())
            if not folder.in_use():
                return folder, None, given
            if not resume:
                raise InputError(
                    f"{folder.path} already holds a run; give another --out, or --resume to go on with it."
                )
            stored = folder.read_manifest()
            return folder, stored, resumed_options(folder, given) if folder.recipe.exists() else given

        folder, stored, chosen = world.from_leader(claim) if world else claim()
        planned = plan(data, chosen)
        if stored and stored["fingerprint"] != planned.survey.fingerprint:
            raise InputError(
                f"the images or labels in {data} are not those that {folder.path} was started on; "
                "restore them, or give another --out."
            )
        if stored and stored["finished"]:
            terminal.say(f"{folder.path} is already finished.")
            return Run(folder.path, stored)
        for line in short_form(planned.dataset):
            terminal.say(line)

        from ldsnet.training.run import Training  # torch takes seconds, which bad input need not wait for

        about = {"command": command(data, recipe, options), "published": named.published}
        about["data"] = os.path.abspath(data) if os.path.exists(data) else data
        about = {name: (stored or about)[name] for name in about}
        return Run(folder.path, Training(planned, folder, stored, about, terminal).run(began, shelves))
