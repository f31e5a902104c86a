"""The one place where Hydra composes the settings, for the pipeline and the command line alike."""

import copy
from collections.abc import Sequence
from typing import Any

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flopline.config.grammar import parse
from flopline.config.overrides import Translator, literal_names
from flopline.errors import BadInput
from flopline.planning.project import Project
from flopline.planning.settings import Config, validate_config


def compose(project: Project, arguments: Sequence[str] = ()) -> Config:
    return Composer(project).compose(arguments)


class Composer:
    """Composes the jobs of a multirun.

    Hydra takes a tenth of a second for each. So jobs that differ only in plain values share one composed config, in
    which each sets its own.
    """

    def __init__(self, project: Project) -> None:
        self._project, self._translator = project, Translator(project)
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def compose(self, arguments: Sequence[str]) -> Config:
        overrides = self._translator.for_hydra(arguments)
        try:
            values = _resolved(self._with_overrides(overrides))
        except RecursionError:
            raise BadInput("the settings are nested too deeply, or an interpolation refers to itself") from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            text = f"{error} {error.__cause__ or ''}".replace("++", "").partition("Config search path")[0]
            raise BadInput(" ".join(text.split())) from None
        return validate_config(values)

    def _with_overrides(self, overrides: list[str]) -> DictConfig:
        plain = _plain_values(overrides)
        structure = tuple(text.partition("=")[0] if text in plain else text for text in overrides)
        if structure not in self._composed:
            with initialize_config_dir(str(self._project.conf.absolute()), version_base=None):
                self._composed[structure] = hydra_compose("config", overrides)
        else:
            for override in map(parse, plain):
                OmegaConf.update(self._composed[structure], override.key_or_group, override.value(), force_add=True)
        return self._composed[structure]


def _plain_values(overrides: list[str]) -> list[str]:
    """Return the overrides whose value replaces whatever its key had, and which no other override builds on."""
    parsed = {text: parse(text) for text in overrides}
    keys = {
        override.key_or_group for override in parsed.values() if override.is_force_add()
    }  # The rest choose presets.

    def is_plain(text: str) -> bool:
        override, key = parsed[text], parsed[text].key_or_group
        is_related = any(other.startswith(f"{key}.") or key.startswith(f"{other}.") for other in keys)
        is_merged = isinstance(override.value(), dict)
        return override.is_force_add() and not (override.is_sweep_override() or is_merged or is_related)

    # If one of a key's overrides is not plain, the order of them all matters.
    others = {parsed[text].key_or_group for text in overrides if not is_plain(text)}
    return [text for text in overrides if parsed[text].key_or_group not in others]


def _resolved(config: DictConfig) -> dict[Any, Any]:
    values = OmegaConf.to_container(config, throw_on_missing=True)
    assert isinstance(values, dict)
    if "${" not in repr(values):
        return values
    if names := literal_names(values):
        config = copy.deepcopy(config)
        for key, name in names.items():
            OmegaConf.update(config, key, name)
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    return values
