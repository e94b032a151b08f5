"""Reports in headless Chromium: offline, in bounds, labelled, and with hostile names as text."""

import base64
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.reporting.report import report

CASES = {
    name: case
    for path in sorted((Path(__file__).parents[1] / "contract").glob("cases_*.py"))
    for name, case in runpy.run_path(str(path))["CASES"].items()
}
FAMILIES = "jump, hidden", "leaky relu", "first order plus dead time", "narx"  # between them they have every figure
NAMES = "<script>x=1</script>", '_$\\frac{$ =1+1 a"; [red] ' + "long " * 12
HOSTILE = replace(white_run(SECOND_ORDER, 400), names=NAMES, input_names=["<img src=x>"], time_unit="$<b>$")

# The texts of a figure that leave its frame or cover one another.
MISPLACED = """() => {
    const frame = document.querySelector('svg').getBoundingClientRect();
    const texts = [...document.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const overlap = (a, b) => Math.min(
        Math.min(a.right, b.right) - Math.max(a.left, b.left), Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top));
    return texts.filter(([, box], index) =>
        box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
        || box.bottom > frame.bottom + 1 || texts.slice(index + 1).some(([, other]) => overlap(box, other) > 3)
    ).map(([text]) => text);
}"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH. On Debian: apt-get install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    """A function that opens an item's report, checks it, and returns its text and the text of its figures."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def check(item):
        report(item, path := tmp_path / "report.html")
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert not complaints
        assert not page.locator("script, b, img:not([alt])").count()
        for media, width in (("screen", 400), ("print", 670)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        text, labels = page.inner_text("article"), []
        images = page.evaluate("[...document.images].map(image => [image.alt, image.src, image.naturalWidth])")
        assert images
        for title, source, width in images:
            assert width > 0, title
            page.set_content(base64.b64decode(source.partition(",")[2]).decode())
            assert page.evaluate(MISPLACED) == [], title
            labels += page.locator("text").all_text_contents()
        return text, labels

    yield check
    page.close()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(opened, family):
    structure, make_run = CASES[family]
    result = cd.fit(make_run(0)[:400], structure)
    text, labels = opened(result)
    assert text.index(result.verdict.summary) < text.index("Evidence") < text.index("Assumptions")
    assert set(result.channels.measured + result.channels.inputs) <= set(labels)


@pytest.mark.parametrize("grade", ["proven", "none"])
def test_each_grade_with_hostile_names(opened, grade):
    run = replace(HOSTILE, inputs=np.ones(400)) if grade == "none" else HOSTILE
    result = cd.fit(run, cd.Linear())
    text, labels = opened(result)
    assert f"Error bound: {grade}" in text
    assert all(name.strip() in text for name in (*NAMES, "<img src=x>"))
    assert {"time ($<b>$)", "input <img src=x>"} <= set(labels)
    assert any(label.startswith("_$\\frac{$") for label in labels)


def watched():
    monitor, run = cd.Monitor(cd.Bilinear(), 0.3), white_run(SECOND_ORDER, 3000)
    monitor.update(run.states, run.inputs)
    return monitor


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (watched, "stop, proven"),
        (lambda: cd.design_input(SECOND_ORDER, power=1.0, period=32), "Spectrum"),
        (lambda: cd.plan(cd.fit(HOSTILE, cd.Linear()), 0.05), "certified"),
        (lambda: cd.lqr(cd.fit(HOSTILE, cd.Linear()), 1, 1, setpoint=[1, np.nan], limits=(-2, 2)), "set point"),
    ],
    ids=["monitor", "design", "plan", "controller"],
)
def test_the_other_results(opened, make, label):
    assert label in opened(make())[1]
