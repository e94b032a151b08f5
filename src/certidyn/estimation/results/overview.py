"""A fit on one screen: the verdict, the most urgent findings, and each path's model with its intervals."""

from dataclasses import replace

from certidyn.data.notes import Note, as_notes
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.response_summary import response_overview
from certidyn.estimation.results.sections import Bullets, Section, Table, Text
from certidyn.estimation.results.summary import equation_sections, model_section, step_band_sections, verdict_section
from certidyn.estimation.results.verdict import Verdict

SCREEN, LINES_PER_PATH, LARGEST_SCREEN = 24, 4, 36  # in lines; each path after the first adds some
MOST_FINDINGS, MOST_NOTES, FEWEST_ROWS = 3, 3, 3
# The codes of notes that say how the fit was made. Any other may say that data was dropped or changed.
ON_METHOD = ("basis", "chosen", "committee", "disturbance", "drift", "integration", "linear start", "search", "start")
ASIDES = ("convergence", "cross-check", "likelihood")  # codes of a family's sections


def overview(result: Fitted, verdict: Verdict) -> list[Section]:
    """Where the screen is full, tables are cut, then a long transfer function goes, and then the lesser findings."""
    paths = len(result.channels.measured) * max(len(result.channels.inputs), 1)
    screen = min(SCREEN + LINES_PER_PATH * (paths - 1), LARGEST_SCREEN)
    whole = _model(result)
    brief = [one for one in whole if one.code != "transfer function" or _lines([one]) == 1 + len(one.blocks)]
    for model, findings in [(whole, MOST_FINDINGS), *((brief, count) for count in range(MOST_FINDINGS, 0, -1))]:
        sections = _framed(result, verdict, model, findings)
        for index in reversed(range(len(sections))):
            sections[index] = _shortened(sections[index], _lines(sections) - screen)
        if _lines(sections) <= screen:
            break
    return sections


def _framed(result: Fitted, verdict: Verdict, model: list[Section], findings: int) -> list[Section]:
    """The `model` between the verdict with so many findings, and a line on where the rest is."""
    left_out = max(len(verdict.findings) - findings, 0)
    more = f"{left_out} more finding{'s' * (left_out > 1)}, " if left_out else ""
    return [
        verdict_section(replace(verdict, findings=verdict.findings[:findings])),
        replace(model_section(result), blocks=[Bullets(_brief_notes(result))]),
        *model,
        Section("more", "", lead=f"For {more}scores and checks, use --details or print(result.details())."),
    ]


def _model(result: Fitted) -> list[Section]:
    """What the family says of itself, and a linear model's response. Equations stand in where there is neither."""
    if result.certificate.grade == "none":
        return []
    own = [section for section in result.family_sections() if section.code not in ASIDES]
    sections = [*own, *response_overview(result), *step_band_sections(result)]
    has_paths = result.dynamics is not None and result.channels.inputs
    return sections if has_paths or result.system.modes else [*equation_sections(result), *sections]


def _brief_notes(result: Fitted) -> list[Note]:
    """The first sentence of each note on the data. Where there are many, they share one item."""
    notes = [note for note in as_notes(result.notes) if note.code not in ON_METHOD]
    brief = [Note(note.code, note.partition(". ")[0].removesuffix(".") + ".") for note in notes]
    if len(brief) <= MOST_NOTES:
        return brief
    kinds = ", ".join(dict.fromkeys(note.code for note in brief[MOST_NOTES - 1 :]))
    rest = f"{len(brief) - MOST_NOTES + 1} more notes on the data: {kinds}."
    return [*brief[: MOST_NOTES - 1], Note("more", rest)]


def _shortened(section: Section, surplus: int) -> Section:
    """The section with `surplus` lines fewer, as far as its tables or equations allow. Parameters stay whole."""
    if surplus <= 0:
        return section
    blocks = list(section.blocks)
    if section.code == "equations":
        return replace(section, blocks=[blocks[0], Text("...")]) if len(blocks) > 2 else section
    for index, block in enumerate(blocks):
        if isinstance(block, Table) and block.most is not None:
            shown = min(block.most, len(block.rows))
            most = max(shown - surplus - (shown == len(block.rows)), FEWEST_ROWS)
            if most + 1 < len(block.rows):
                blocks[index], surplus = replace(block, most=most), surplus - (shown - most - 1)
    return replace(section, blocks=blocks)


def _lines(sections: list[Section]) -> int:
    return len("\n\n".join(map(str, sections)).splitlines())
