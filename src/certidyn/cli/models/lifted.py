"""The options of the bilinear, jump and feature models."""

from dataclasses import dataclass

from certidyn.cli.models.choice import Model

MODELS: dict[str, Model] = {}


@dataclass(frozen=True, kw_only=True)
class Options:
    pass
