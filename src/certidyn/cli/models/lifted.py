"""The options of the bilinear, jump and feature models."""

from dataclasses import dataclass
from typing import Annotated, Any

from certidyn.cli.models.choice import OFFSET, Argument, ModelChoice, option
from certidyn.cli.options.values import numbers, per_mode_numbers
from certidyn.data.errors import InputError
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.features.structure import Features
from certidyn.families.jump.structure import Jump


def as_text(text: str, flag: str) -> str:
    return text


def as_names(text: str, flag: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _labels(text: str, flag: str) -> list[Any]:
    try:
        return [float(label) for label in as_names(text, flag)]
    except ValueError:
        return as_names(text, flag)


def parse_levels(text: str, flag: str) -> dict[str, Any]:
    pairs = [pair.rpartition("=") for pair in as_names(text, flag)]
    if not all(name for name, _, _ in pairs):
        raise InputError(f"{flag} is {text!r}; it needs a level for each channel, such as T=20,speed=5.")
    return {name.strip(): numbers(level, flag) for name, _, level in pairs}


JUMP = {
    "modes": Argument("modes", _labels),
    "hidden": Argument("hidden", lambda text, flag: text if text == "auto" else numbers(text, flag)),
    "noise_per_mode": Argument("noise", lambda given, flag: "per mode"),
    "restarts": Argument("restarts"),
    "restart_seed": Argument("rng"),
    "known_a": Argument("A", per_mode_numbers),
    "known_b": Argument("B", per_mode_numbers),
}
NUMERIC = ("degree", "harmonics", "period", "centres", "width", "delays", "lifted_delays", "schedule_degree")
FEATURES = {name: Argument(name) for name in NUMERIC} | {
    "features_of": Argument("of", as_names),
    "about": Argument("about", parse_levels),
    "bilinear_inputs": Argument("inputs", lambda given, flag: "bilinear"),
    "schedule": Argument("schedule", as_text),
}
MODELS = {
    "bilinear": ModelChoice(
        Bilinear, {"no_input_term": Argument("input_term", lambda given, flag: not given)} | OFFSET
    ),
    "jump": ModelChoice(Jump, JUMP | OFFSET),
    "features": ModelChoice(Features, FEATURES | OFFSET),
}


@dataclass(frozen=True, kw_only=True)
class LiftedOptions:
    no_input_term: Annotated[bool, option("--no-input-term", None, "Bilinear: fit no B u term.")] = False
    modes: Annotated[str | None, option("--modes", "A,B", "Jump: every label, seen in the log or not.")] = None
    hidden: Annotated[str | None, option("--hidden", "N[,N]|auto", "Jump: how many modes to infer.")] = None
    noise_per_mode: Annotated[bool, option("--noise-per-mode", None, "Jump: a covariance for each mode.")] = False
    restarts: Annotated[str | None, option("--restarts", "N", "Jump: random starts; 10 by default.")] = None
    restart_seed: Annotated[str | None, option("--restart-seed", "N", "The seed of random starts.")] = None
    degree: Annotated[str | None, option("--degree", "N", "The highest degree of the polynomial terms.")] = None
    harmonics: Annotated[str | None, option("--harmonics", "N", "Features: sines and cosines.")] = None
    period: Annotated[
        str | None,
        option(
            "--period", "P[,P]", "Rows after which the inputs repeat. With --harmonics, their period; 2 pi by default."
        ),
    ] = None
    centres: Annotated[str | None, option("--centres", "N|MATRIX", "Features: radial bumps.")] = None
    width: Annotated[str | None, option("--width", "W[,W]", "Features: the width of the bumps.")] = None
    features_of: Annotated[str | None, option("--features-of", "A,B", "Features: the channels to lift.")] = None
    about: Annotated[str | None, option("--about", "A=LEVEL", "Features: levels to take products from.")] = None
    delays: Annotated[str | None, option("--delays", "N", "Features: past samples in the state.")] = None
    lifted_delays: Annotated[str | None, option("--lifted-delays", "N", "Features: past samples to lift.")] = None
    bilinear_inputs: Annotated[bool, option("--bilinear-inputs", None, "Features: inputs multiply them.")] = False
    schedule: Annotated[str | None, option("--schedule", "COLUMN", "Features: coefficients vary with this.")] = None
    schedule_degree: Annotated[str | None, option("--schedule-degree", "N", "Features: the degree in it.")] = None
