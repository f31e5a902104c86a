"""The one place where Hydra composes the settings, for the pipeline and the command line alike."""

from collections.abc import Sequence
from typing import Any

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flopline.config.overrides import for_hydra, with_literal_names
from flopline.errors import BadInput
from flopline.planning.project import Project
from flopline.planning.settings import Config, validate_config


def compose(project: Project, arguments: Sequence[str] = ()) -> Config:
    return validate_config(_compose(project, for_hydra(project, arguments)))


def _compose(project: Project, overrides: list[str]) -> dict[Any, Any]:
    try:
        with initialize_config_dir(str(project.conf.absolute()), version_base=None):
            config = with_literal_names(hydra_compose("config", overrides))
            values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OverrideParseException as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"cannot read the override {error.override.removeprefix('++')}: {cause}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        text = f"{error} {error.__cause__ or ''}".replace("++", "").partition("Config search path")[0]
        raise BadInput(" ".join(text.split())) from None
    assert isinstance(values, dict)
    return values
