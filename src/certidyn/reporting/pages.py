"""What the report of each kind of result holds."""

from dataclasses import replace
from functools import singledispatch

from certidyn.control.running import Running
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed, Section
from certidyn.estimation.results.step_band import StepBand
from certidyn.experiment.design.result import Design
from certidyn.experiment.explore.explore import Exploration
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.plan.result import Accuracy, Plan
from certidyn.experiment.random_steps.test import RandomSteps
from certidyn.fleet.result import Survey, loop_section
from certidyn.reporting import plots
from certidyn.reporting.blocks import Page, pictured
from certidyn.reporting.figures.signals import Data
from certidyn.reporting.figures.survey import loop_sketch
from certidyn.reporting.fit_page import BAND_CAPTION, fit_page
from certidyn.selection.check.result import CheckResult
from certidyn.systems.linear_system import LinearSystem

GRADE_TONES = {"proven": "good", "approximate": "caution", "nominal": "caution", "none": "bad"}


@singledispatch
def page(item: object, data: Data) -> Page:
    raise InputError(
        f"Got {type(item).__name__} to report on. Give the result of fit, check, survey, plan, design_input, explore, "
        "pid, lqr or mpc, or a Monitor."
    )


page.register(Result, fit_page)


@page.register
def _monitor(item: Monitor, data: Data) -> Page:
    caption = "The experiment can stop once the bound is within the tolerance."
    opening = pictured(plots.stopping(item, data), "The bound against samples", caption)
    return _of_experiment(fit_page(item.result(), data, [opening], is_own_log=True), item.status())


@page.register
def _exploration(item: Exploration, data: Data) -> Page:
    if item.result is None:
        return Page(
            "Experiment", item.reason, "bad", {"": [_remark(f"Its {len(item.run)} samples are too few for a model.")]}
        )
    return _of_experiment(
        fit_page(item.result, item.run if data is None else data, is_own_log=data is None), item.reason
    )


@page.register
def _design(item: Design, data: Data) -> Page:
    picture = pictured(plots.design(item), "The signal", "Repeat this period for as long as the experiment runs.")
    return _printed("Input design", item, data, "neutral", picture)


@page.register
def _plan(item: Plan, data: Data) -> Page:
    picture = pictured(plots.plan(item), "Samples needed", "Budget for the certified count.")
    return _printed("Experiment plan", item, data, "neutral", picture)


@page.register
def _accuracy(item: Accuracy, data: Data) -> Page:
    return _printed("Experiment plan", item, data, "neutral")


@page.register
def _check(item: CheckResult, data: Data) -> Page:
    return _printed("Check of a model", item, data, "good" if item.holds else "bad")


@page.register
def _test(item: RandomSteps, data: Data) -> Page:
    """With a log, the band that it proves."""
    return _printed("Random steps", item, None, "neutral") if data is None else _band(item.step_response(data), None)


@page.register
def _band(item: StepBand, data: Data) -> Page:
    pictures = [pictured(plots.step_band(item), "Proven step response", BAND_CAPTION)] if item.grade == "proven" else []
    return _printed("Step response", item, data, GRADE_TONES[item.grade], *pictures)


@page.register
def _controller(item: Running, data: Data) -> Page:
    pictures = []
    if isinstance(item.system, LinearSystem):
        caption = "Without noise or limits. The band shows how far the true loop may differ from the model's."
        pictures.append(pictured(plots.loop_responses(item), "Set point and load", caption))
        caption = "The further the curves stay from -1, the more error the loop can bear."
        pictures.append(pictured(plots.nyquist(item), "The Nyquist curve", caption))
    try:
        trial = pictured(plots.closed_loop(item), "The closed loop", "A simulation on the model, with its noise.")
    except InputError as error:  # a gain that does not stabilise the model
        trial = _remark(f"The closed loop cannot be shown. {error}")
    return _printed("Controller", item, data, GRADE_TONES[item.grade], *pictures, trial)


@page.register
def _survey(item: Survey, data: Data) -> Page:
    if data is not None:
        raise InputError("The report of a survey uses no log. Leave the log out.")
    first, *rest = item.opening(None)
    loops = [_remark("The set point is red, and the stretches that can identify the plant are green.")]
    for loop in item.loops:
        loops.append(loop_section(loop))
        if loop.sketch is not None:
            figure = loop_sketch(loop.sketch, loop.time_unit)
            loops.append(pictured(figure, "", ""))
    parts = {"": [replace(first, heading="", lead=""), *rest], "The loops": loops}
    return Page("Survey of loops", item.summary, "caution" if item.loops[0].concerns else "good", parts)


def _remark(text: str) -> Section:
    return Section("remark", "", lead=text)


def _of_experiment(fitted: Page, ending: str) -> Page:
    status = Section("status", "Where the experiment stands", lead=ending)
    return replace(fitted, parts=fitted.parts | {"": [status, *fitted.parts[""]]})


def _printed(title: str, item: Printed, data: Data, tone: str, *pictures: Section) -> Page:
    """The printed sections, of which the first gives the headline, and then the pictures."""
    if data is not None:
        raise InputError(f"The report of a {type(item).__name__} uses no log. Leave the log out.")
    first, *rest = item.sections()
    return Page(title, first.headline, tone, {"": [replace(first, heading="", lead=""), *rest, *pictures]})
