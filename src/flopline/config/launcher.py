"""Hydra's `hydra/launcher=` and `hydra.launcher.*` overrides, composed against the submitit plugin's own config."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from hydra import compose as hydra_compose
from hydra import initialize
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flopline.errors import BadInput, suggest

EXECUTORS = {"submitit_slurm": "slurm", "submitit_local": "local"}
CHOICE = "hydra/launcher"
GPU_KEYS = ("gres", "gpus_per_node", "gpus_per_task")


@dataclass(frozen=True)
class Launcher:
    executor: str
    settings: dict[str, Any]  # The keys are those of Hydra's submitit plugin.


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate Flopline's overrides from Hydra's own."""
    theirs = [argument for argument in arguments if argument.lstrip("+").startswith(("hydra/", "hydra."))]
    return [argument for argument in arguments if argument not in theirs], theirs


def compose(overrides: Sequence[str]) -> Launcher | None:
    """Return the chosen launcher, or None for Hydra's basic one, which runs the jobs here, one after another."""
    given = {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
    name = given.pop(CHOICE, "basic")
    if name not in (*EXECUTORS, "basic"):
        raise BadInput(f"{CHOICE}={name}: {suggest(name, [*EXECUTORS, 'basic'])}")
    for key in given:
        if not key.startswith("hydra.launcher.") or name == "basic":
            raise BadInput(
                f"{key}: only {CHOICE} and that launcher's hydra.launcher.* can be set; out=DIR places results"
            )
    if name == "basic":
        return None
    if not (
        find_spec("submitit") and find_spec("hydra_plugins") and find_spec("hydra_plugins.hydra_submitit_launcher")
    ):
        raise BadInput(f"{name} needs the `slurm` extra; in Flopline's folder, run: pip install '.[slurm]'")
    free_form = "hydra.launcher.additional_parameters."
    written = [f"{'++' if key.startswith(free_form) else ''}{key}={value}" for key, value in given.items()]
    try:
        with initialize(version_base=None, job_name="flopline"):
            config = hydra_compose(overrides=[f"{CHOICE}={name}", *written], return_hydra_config=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise BadInput(" ".join(f"{error} {error.__cause__ or ''}".split("To append")[0].split())) from None
    settings: Any = OmegaConf.to_container(config.hydra.launcher)
    settings = {key: value for key, value in settings.items() if key not in ("_target_", "submitit_folder")}
    settings["name"] = settings["name"].replace("${hydra.job.name}", "flopline")
    if name == "submitit_slurm":
        # A job that asks for no GPU measures the processor, so it needs the node to itself.
        if not any(settings[key] for key in GPU_KEYS):
            settings["additional_parameters"].setdefault("exclusive", True)
        if "hydra.launcher.max_num_timeout" not in given:
            settings["max_num_timeout"] = 3  # A requeued job goes on from its journal.
        settings["additional_parameters"] = {
            k: v for k, v in settings["additional_parameters"].items() if v is not False
        }
    return Launcher(EXECUTORS[name], settings)
