"""The structure for a Markov jump model of measured states."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_flag, as_floats, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.jump.hidden_system import HiddenJumpSystem
from certidyn.families.jump.result import JumpResult
from certidyn.families.jump.system import JumpSystem, per_mode
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.proofs.transitions import transition_estimate
from certidyn.regression.layout import Layout, Rows
from certidyn.systems.modes import Label, as_labels, labels_in, mode_indices
from certidyn.systems.structure import Structure, require_states
from certidyn.systems.system import System

Hidden: TypeAlias = int | Iterable[int] | Literal["auto"]
AUTOMATIC = (1, 2, 3, 4)
MOST_HIDDEN = 20
NOISES = ("shared", "per mode")


@dataclass(frozen=True, eq=False, init=False)
class Jump(Regression):
    """x[t+1] = A[m] x[t] + B[m] u[t] + offset[m] + w[t], where the mode m at time t follows a Markov chain.

    With the modes in the log, this is Algorithm 2 of Sattar's thesis. `modes` lists their labels, or counts those
    numbered from 0; by default they are the log's, sorted. Entries given in `A` or `B` are known, as one matrix for all
    modes or one for each, and NaN marks those to estimate.

    `noise` is "shared" for one noise covariance, or "per mode".

    `Jump(hidden=2)` infers modes that the log does not hold. That is no regression, so it gives a `HiddenJump`, which
    describes `hidden`, `restarts` and `rng`.
    """

    needs_states = True

    A: Array | None
    B: Array | None
    modes: tuple[Label, ...] | None
    noise: str
    offset: bool

    def __new__(cls, *known: Any, hidden: Hidden | None = None, **options: Any) -> Any:
        if hidden is None:
            return super().__new__(cls)
        if any(given is not None for given in (*known, *(options.pop(name, None) for name in ("A", "B", "modes")))):
            raise InputError("Known entries and labels need observed modes. Leave out hidden, or A, B and modes.")
        return HiddenJump(hidden, **options)

    def __init__(
        self,
        A: ArrayLike | None = None,
        B: ArrayLike | None = None,
        *,
        modes: int | Iterable[Label] | None = None,
        noise: str = "shared",
        offset: bool = True,
        hidden: Hidden | None = None,
        restarts: int | None = None,
        rng: int | None = None,
    ) -> None:
        if restarts is not None or rng is not None:
            raise InputError("restarts and rng steer the search for hidden modes. Give hidden too, or leave them out.")
        assign(
            self,
            A=None if A is None else as_floats(A, "A"),
            B=None if B is None else as_floats(B, "B"),
            modes=None if modes is None else as_labels(modes),
            noise=_noise(noise),
            offset=as_flag(offset, "offset"),
        )

    @property
    def result_type(self) -> type[Result]:
        return JumpResult

    @property
    def kept(self) -> tuple[str, ...]:
        return ("transition",)

    def describe(self) -> str:
        known = "" if self.A is None and self.B is None else " and known entries"
        return f"jump model with {f'{len(self.modes)} ' if self.modes else ''}observed modes{known}"

    def bind(self, runs: Sequence[Trajectory]) -> Self:
        if self.modes:
            return self
        labels = labels_in(_given(run.modes) for run in runs)
        count = max((len(known) for known in (self.A, self.B) if known is not None and known.ndim == 3), default=0)
        if count > len(labels) and not set(labels) <= set(range(count)):
            raise InputError(
                f"Known entries are given for {count} modes, and the log shows only {list(labels)}. List every label "
                "in Jump(modes=...), in the order of the matrices."
            )
        return replace(self, modes=labels if count <= len(labels) else tuple(range(count)))

    def layout(self, channels: Channels) -> Layout:
        require_states(channels, "Jump", "ARX to each mode's rows")
        if self.modes is None:
            raise InputError("The modes must be listed in advance here, as in Jump(modes=2) or Jump(modes=['a', 'b']).")
        count, size = len(self.modes), len(channels.measured)
        A, B = (
            [None] * count if given is None else per_mode(given, name, count, size, width, nan=True)
            for name, given, width in (("A", self.A, size), ("B", self.B, len(channels.inputs)))
        )
        layouts = [Linear(*known, offset=self.offset).layout(channels) for known in zip(A, B, strict=True)]
        return replace(layouts[0], known=np.array([one.known for one in layouts]), blocks=tuple(map(str, self.modes)))

    def rows(self, layout: Layout, measured: Array, inputs: Array, modes: Array | None) -> Rows:
        table = super().rows(layout, measured, inputs, modes).table
        indices = np.append(mode_indices(self.modes or (), _given(modes)), -1)
        return Rows(table, indices[: len(table)], indices[1 : len(table) + 1])

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> JumpSystem:
        A, B = (coefficients[:, :, layout.positions(kind)] for kind in ("measured", "input"))
        offset, unknown = coefficients[:, :, 0] if self.offset else 0, transition_estimate(np.zeros((len(A), len(A))))
        return JumpSystem(A, B, unknown, offset=offset, noise_cov=noise_cov, modes=self.modes, dt=channels.dt)

    def with_blocks(self, system: System, switches: Array, noise_covs: Array) -> JumpSystem:
        assert isinstance(system, JumpSystem)
        noise_cov = system.noise_cov if self.noise == "shared" else noise_covs
        return replace(system, transition=transition_estimate(switches), noise_cov=noise_cov)


@dataclass(frozen=True, eq=False, init=False)
class HiddenJump(Structure):
    """A jump model whose modes are inferred by maximum likelihood: what `Jump(hidden=...)` gives.

    `hidden` is the number of modes. Given several numbers, or "auto" for 1 to 4, `fit` chooses by BIC. The search makes
    `restarts` random starts from the seed `rng`.
    """

    hidden: int | tuple[int, ...]
    noise: str
    restarts: int
    rng: int
    offset: bool

    def __init__(
        self, hidden: Hidden, *, noise: str = "shared", restarts: int = 10, rng: int = 0, offset: bool = True
    ) -> None:
        search = {"restarts": as_count(restarts, "restarts", 1), "rng": as_count(rng, "rng")}
        assign(self, hidden=_candidates(hidden), noise=_noise(noise), offset=as_flag(offset, "offset"), **search)

    @property
    def observed(self) -> Jump:
        """The largest of these models, with its modes in the log."""
        return Jump(modes=int(np.max(self.hidden)), noise=self.noise, offset=self.offset)

    @property
    def kept(self) -> tuple[str, ...]:
        return ("transition",)

    def describe(self) -> str:
        return f"jump model with {self.hidden} hidden modes"

    def layout(self, channels: Channels) -> Layout:
        return self.observed.layout(channels)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> HiddenJumpSystem:
        return HiddenJumpSystem(**asdict(self.observed.system(layout, coefficients, noise_cov, channels)))


def _noise(noise: str) -> str:
    if noise not in NOISES:
        raise unknown_name("kind of noise", str(noise), NOISES)
    return noise


def _given(modes: Array | None) -> Array:
    if modes is None:
        raise InputError(
            "Jump needs the mode of each row, and this log has none. Give Trajectory(modes=...), read(mode=...) or "
            "--mode; or infer the modes with Jump(hidden=2) or --hidden 2."
        )
    return modes


def _candidates(hidden: int | Iterable[int] | str) -> int | tuple[int, ...]:
    if isinstance(hidden, str):
        if hidden != "auto":
            raise InputError(f"hidden is {hidden!r}; it must be a number of modes, a list of such numbers, or 'auto'.")
        return AUTOMATIC
    if isinstance(hidden, bool):
        raise InputError(f"hidden is {hidden}; it must be the number of modes, such as 2, or 'auto'.")
    counts = sorted({as_count(count, "hidden", 1) for count in (hidden if isinstance(hidden, Iterable) else [hidden])})
    if not counts or counts[-1] > MOST_HIDDEN:
        raise InputError(f"hidden is {hidden!r}; it needs at least one number, and none above {MOST_HIDDEN}.")
    return counts[0] if len(counts) == 1 else tuple(counts)
