"""The one place where configuration is composed, for the pipeline and the command line alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import AfterValidator, Field

from flopline.config.overrides import for_hydra
from flopline.engine.job import Protocol
from flopline.errors import BadInput, suggest
from flopline.families import FAMILIES, settings_type
from flopline.families.sparse.datasets.source import Source
from flopline.operations.base import FamilySettings
from flopline.planning.project import Project
from flopline.schema import Count, Model, Size, Text, validate

MAX_THREADS = 1024


def _known_family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"there is no family '{name}'; {suggest(name, FAMILIES)}")
    return name


def _known_device(name: str) -> str:
    kind, colon, index = name.partition(":")
    if not ((kind == "cuda" and index.isdecimal()) if colon else kind in ("auto", "cpu", "cuda", "neuron")):
        raise ValueError(f"'{name}' is none of auto, cpu, cuda, cuda:N and neuron")
    return name


def _known_shard(text: str) -> str:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise ValueError(f"'{text}' is not a shard; write 2/4 for the second of four")
    return text


class NeuronTarget(Model):
    """By default both are those of the chip that is here."""

    target: Literal["inf2", "trn1", "trn1n", "trn2", "trn3"] | None = None
    lnc: Literal[1, 2] | None = None


class Shared(Model):
    """The settings that belong to no family."""

    family: Annotated[str, AfterValidator(_known_family)] | None = None
    out: Text | None = None
    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    threads: Annotated[Size, Field(le=MAX_THREADS)] | None = None
    only: Text | None = None
    shard: Annotated[Text, AfterValidator(_known_shard)] | None = None
    epoch: Count = 0
    protocol: Protocol = Field(default_factory=Protocol)
    neuron: NeuronTarget = Field(default_factory=NeuronTarget)
    dataset: Source = Field(default_factory=Source)


@dataclass(frozen=True)
class Config:
    shared: Shared
    families: dict[str, FamilySettings]


def compose(project: Project, arguments: Sequence[str] = ()) -> Config:
    values = _compose(project, for_hydra(project, arguments))
    known = [*Shared.model_fields, *FAMILIES]
    if "shards" in values:
        raise BadInput("shards: it makes the jobs of `flopline run --multirun`; shard=2/4 runs one of them")
    for key in values.keys() - known:
        raise BadInput(f"{key}: unknown key; {suggest(key, known)}")
    families = {name: validate(settings_type(name), values.pop(name, {}), name) for name in FAMILIES}
    return Config(validate(Shared, values), families)


def _compose(project: Project, overrides: list[str]) -> dict[Any, Any]:
    try:
        with initialize_config_dir(str(project.conf.absolute()), version_base=None):
            values = OmegaConf.to_container(hydra_compose("config", overrides), resolve=True, throw_on_missing=True)
    except OverrideParseException as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"cannot read the override {error.override.removeprefix('++')}: {cause}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        text = f"{error} {error.__cause__ or ''}".replace("++", "").partition("Config search path")[0]
        raise BadInput(" ".join(text.split())) from None
    assert isinstance(values, dict)
    return values
