"""How wrong a model can be, and how that is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.notes import Note
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.ellipsoid import EllipsoidSet
from certidyn.guarantees.interval import Interval
from certidyn.regression.layout import Layout

Grade: TypeAlias = Literal["proven", "approximate", "none"]
TRUE_SYSTEM = "true system"
BEST_PREDICTOR = "best predictor"


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Frozen):
    """A bound on the error of the coefficients `estimate`, whose columns are the terms of `layout`.

    `grade` is "proven" (a finite-sample theorem), "approximate" (a large-sample bound) or "none". `radius` bounds
    the spectral norm of the error in the unknown part of [A B] with probability `confidence`. `target` says whether
    the error is from the "true system" or only from the "best predictor" in the model class. `reasons` say what was
    assumed, what failed and what to do next.

    `region` is the confidence set, and `spread` the large-sample law of the error whatever the grade. `scales`
    holds the standard deviation in the data of each term and then each target. Where rows fall into blocks, each
    has a certificate of its own in `blocks`, and all hold at once, together with the bounds on the `transition`
    probabilities between blocks. The grade and the radii then leave out the blocks that are `undetermined`.
    """

    grade: Grade
    radius: float
    confidence: float
    target: str
    reasons: tuple[str, ...]
    checks: tuple[Check, ...]
    layout: Layout
    estimate: Array
    scales: Array
    least_excited: str = ""
    region: EllipsoidSet | Spread | None = None
    spread: Spread | None = None
    blocks: tuple["Certificate", ...] = ()
    transition: Interval | None = None

    @classmethod
    def approximate(
        cls,
        spread: Spread,
        layout: Layout,
        scales: Array,
        *,
        method: str,
        checks: tuple[Check, ...] = (),
        doubts: Sequence[str] = (),
        reasons: Sequence[str] = (),
        remarks: Sequence[str] = (),
        least_excited: str = "",
        bounded: Array | None = None,
    ) -> "Certificate":
        """The large-sample certificate of a `spread`, which came from `method`.

        It is about the true system, unless a check shows a bias or there are `doubts`; empty ones do not count.
        `reasons` come before the sentence that says so, and `remarks` after it. The radius is for the `bounded` terms.
        """
        failed, doubts = [check for check in checks if not check.passed], [doubt for doubt in doubts if doubt]
        is_biased = bool(doubts) or any(check.biases for check in failed)
        about = "the best model of this form, which may differ from the true system" if is_biased else "the true system"
        claim = Note("large sample", f"The bound is a large-sample one ({method}). It is about {about}.")
        return cls(
            grade="approximate",
            radius=spread.radius(layout.varying if bounded is None else bounded),
            confidence=spread.confidence,
            target=BEST_PREDICTOR if is_biased else TRUE_SYSTEM,
            reasons=(*(check.message for check in failed), *doubts, *reasons, claim, *remarks),
            checks=checks,
            layout=layout,
            estimate=spread.estimate,
            scales=scales,
            least_excited=least_excited,
            region=spread,
            spread=spread,
        )

    @classmethod
    def unbounded(
        cls,
        estimate: Array,
        layout: Layout,
        scales: Array,
        confidence: float,
        *,
        reasons: Sequence[str] = (),
        checks: tuple[Check, ...] = (),
        least_excited: str = "",
    ) -> "Certificate":
        """The certificate with the grade "none"."""
        return cls(
            "none", np.inf, confidence, TRUE_SYSTEM, tuple(reasons), checks, layout, estimate, scales, least_excited
        )

    def __repr__(self) -> str:
        return f"Certificate({self.grade}, radius={self.radius:.3g}, confidence={self.confidence:g})"

    @property
    def failed(self) -> tuple[str, ...]:
        """The names of the checks that failed."""
        return tuple(dict.fromkeys(check.name for check in self.checks if not check.passed))

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The names of the blocks that have no bound."""
        return tuple(
            name for name, block in zip(self.layout.blocks, self.blocks, strict=False) if block.grade == "none"
        )

    @property
    def per_block(self) -> tuple["Certificate", ...]:
        """The certificate of each block; this one alone where the rows are not divided."""
        return self.blocks or (self,)

    def without_bound(self, *reasons: str) -> "Certificate":
        """This certificate with the grade "none", for these reasons."""
        return replace(self, grade="none", radius=np.inf, reasons=reasons, region=None, spread=None)

    def as_approximate(self) -> "Certificate":
        """A proven certificate with its classical large-sample bound instead. Other grades are unchanged."""
        if self.grade != "proven":
            return self
        blocks = tuple(block.as_approximate() for block in self.blocks)
        relaxed = replace(self, grade="approximate", region=self.spread, blocks=blocks)
        radius = max(part.radius_of(self.layout.varying) for part in blocks or [relaxed] if part.grade != "none")
        reason = "The bound is the classical large-sample one, for the model's form as fitted."
        return replace(relaxed, radius=radius, reasons=(reason,))

    def radius_of(self, terms: Array, *, unit_free: bool = False) -> float:
        """A bound on the spectral norm of the error in some columns of `estimate`; the largest over the blocks."""
        if self.blocks:
            bounded = (block for block in self.blocks if block.grade != "none")
            return max((block.radius_of(terms, unit_free=unit_free) for block in bounded), default=np.inf)
        if self.region is None:
            return np.inf
        size = len(self.layout.terms)
        return self.region.radius(terms, (self.scales[size:], self.scales[:size]) if unit_free else None)

    @cached_property
    def unit_free_radius(self) -> float:
        """`radius` with every channel measured in its own standard deviations."""
        return self.radius_of(self.layout.varying, unit_free=True)

    @cached_property
    def typical_radius(self) -> float:
        """The large-sample counterpart of `unit_free_radius`, for a single block. It does not depend on the grade."""
        return replace(self, region=self.spread).unit_free_radius

    @cached_property
    def radii(self) -> dict[str, float]:
        """A bound for each matrix on its own, such as "A" and "B"."""
        parts = np.array([term.part for term in self.layout.terms])
        return {str(part): self.radius_of(np.flatnonzero(parts == part)) for part in dict.fromkeys(parts) if part}

    @cached_property
    def intervals(self) -> Interval:
        """Bounds on every coefficient, which hold all at once."""
        if self.blocks:
            low = np.array([block.intervals.low for block in self.blocks])
            return Interval(self.estimate, low, np.array([block.intervals.high for block in self.blocks]))
        if self.region is None:
            width = np.where(np.isnan(self.layout.known), np.inf, 0)
            return Interval(self.estimate, self.estimate - width, self.estimate + width)
        return Interval(self.estimate, *self.region.entry_bounds())

    @cached_property
    def standard_errors(self) -> Array:
        """Classical standard errors. They assume white noise and many rows, and are no guarantee."""
        if self.blocks:
            return np.array([block.standard_errors for block in self.blocks])
        return self.spread.standard_errors if self.spread else np.where(np.isnan(self.layout.known), np.inf, 0)
