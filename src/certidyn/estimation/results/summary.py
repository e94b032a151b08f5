"""All the sections of a fit: the verdict first, then what engineers ask for, then the evidence."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.results.assessment import HELD_OUT, HELD_OUT_SHARE
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.response_summary import response_sections
from certidyn.estimation.results.scores import Score
from certidyn.estimation.results.sections import Block, Bullets, Formula, Section, Table, Text
from certidyn.estimation.results.text import number, span
from certidyn.estimation.results.verdict import Verdict
from certidyn.guarantees.certificate import Certificate
from certidyn.regression.layout import Layout

LEADING = ("transfer function", "parameters")  # the sections of a family that come before the gains
MOST_EQUATIONS = 8
MOST_TERMS = 16


def fit_sections(result: Fitted, verdict: Verdict) -> list[Section]:
    own = result.family_sections()
    ranges = [[name, span(*ends)] for name, ends in result.assessment.ranges.items()]
    of_rows = [*score_sections(result.scores), Section("operating range", "Operating range", [Table(ranges)])]
    return [
        verdict_section(verdict),
        model_section(result),
        *(section for section in own if section.code in LEADING),
        *response_sections(result),
        *step_band_sections(result),
        *(section for section in own if section.code not in LEADING),
        *(of_rows if result.assessment.has_rows else []),
        *equation_sections(result),
        _bound(result.certificate),
    ]


def verdict_section(verdict: Verdict) -> Section:
    return Section("verdict", "Verdict", [Bullets(verdict.findings)], f"{verdict.level}. {verdict.summary}")


def model_section(result: Fitted) -> Section:
    step = f"{number(result.channels.dt)} {result.channels.time_unit}".strip()
    data = "rows" if result.assessment.has_rows else "frequencies"
    lead = f"{result.structure.describe()}, from {result.rows} {data}, sample time {step}"
    return Section("model", "Model", [Bullets(result.notes)], lead)


def step_band_sections(result: Fitted) -> list[Section]:
    band = result.assessment.step_band
    return band.sections(result.dynamics.system if result.dynamics else None) if band else []


def score_sections(scores: tuple[Score, ...]) -> list[Section]:
    if not scores:
        return []
    labels = list(dict.fromkeys(score.label for score in scores))
    cells = {
        (score.data, score.label): "diverges" if score.diverged else f"{score.fit:.1f} ({score.baseline_fit:.1f})"
        for score in scores
    }
    parts = dict.fromkeys(score.data for score in scores)
    rows = [[data, *(cells.get((data, label), "") for label in labels)] for data in parts]
    blocks: list[Block] = [Table(rows, ["", *labels])]
    if HELD_OUT in parts:
        blocks.append(
            Text(
                f"Held out: the last {HELD_OUT_SHARE:.0%} of the rows, with the coefficients refitted on the others, "
                "against at least the whole log's spread."
            )
        )
    lead = "100 is perfect, 0 is no better than the mean. In brackets: repeating the last value"
    return [Section("scores", "Fit in %", blocks, lead)]


def equation_sections(result: Fitted) -> list[Section]:
    if not result.equations_heading:
        return []
    layout = result.certificate.layout
    blocks: list[Block] = []
    for name, block in zip(layout.blocks or [""], result.certificate.per_block, strict=True):
        if name:
            blocks.append(Text(f"Mode {name} is undetermined" if block.grade == "none" else f"Mode {name}"))
        for target, row in zip(layout.targets[:MOST_EQUATIONS], block.estimate, strict=False):
            blocks.append(Formula([f"{target}{layout.target_time} =", *_terms(layout, row)]))
    if len(layout.targets) > MOST_EQUATIONS:
        blocks.append(Text(f"... and {len(layout.targets) - MOST_EQUATIONS} more"))
    return [Section("equations", result.equations_heading, blocks)]


def _terms(layout: Layout, row: Array) -> list[str]:
    """The right side of an equation, with the constant last."""
    order = [index for index in np.roll(np.arange(len(row)), -layout.has_constant) if row[index]]
    terms: list[str] = []
    for index in order[:MOST_TERMS]:
        value, term = row[index], layout.terms[index]
        size = f"{'-' if value < 0 else '+'} {number(abs(value), 5)}" if terms else number(value, 5)
        terms.append(size if term.kind == "constant" else f"{size} {term.label}")
    if len(order) > MOST_TERMS:
        terms.append(f"+ ... ({len(order) - MOST_TERMS} more terms)")
    return terms or ["0"]


def _bound(certificate: Certificate) -> Section:
    sentences = []
    if certificate.grade != "none":
        parts = ", ".join(f"{name} {number(radius, 3)}" for name, radius in certificate.radii.items())
        sentences.append(
            f"With {certificate.confidence * 100:g}% confidence, the coefficients are within "
            f"{number(certificate.radius, 3)} of those of the {certificate.target} in spectral norm ({parts}; "
            f"{number(certificate.unit_free_radius, 3)} with every channel in its own standard deviations)."
        )
    if certificate.least_excited:
        sentences.append(f"Least excited direction, in standard deviations: {certificate.least_excited}")
    passed = [
        name for name in dict.fromkeys(check.name for check in certificate.checks) if name not in certificate.failed
    ]
    for title, names in (("Checks passed", passed), ("Checks failed", certificate.failed)):
        if names:
            sentences.append(f"{title}: {', '.join(names)}")
    return Section("bound", "Error bound", [*map(Text, sentences), Bullets(certificate.reasons)], certificate.grade)
