"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from support import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    str(page.relative_to(ROOT)): re.findall(r"```(python|sh|text)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in PAGES
}
NUMBER = r"-?\d+\.?\d*"


def is_shown(line, output):
    """Whether the output has this line. Its numbers may differ by what another processor's rounding leads to."""

    def parts(text):
        return re.sub(NUMBER, "#", text).split(), [float(number) for number in re.findall(NUMBER, text)]

    words, numbers = parts(line)
    return any(own == words and found == pytest.approx(numbers, rel=0.05) for own, found in map(parts, output))


@pytest.mark.parametrize("name", [name for name, blocks in EXAMPLES.items() if blocks])
def test_the_examples_of_a_page_run_in_order(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope, out = {"__name__": "example"}, ""
    for language, text in EXAMPLES[name]:
        if language == "python":
            exec(compile(text, name, "exec"), scope)
        elif language == "sh":
            for line in text.splitlines():
                code, out, err = run_cli(capsys, *shlex.split(line, comments=True)[1:])
                assert code == int(line.partition("# exits with")[2] or 0), (line, err)
        else:
            assert [line for line in text.splitlines() if not is_shown(line, out.splitlines())] == [], out


def test_links_lead_to_files_and_headings():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*\.\w+|)(?:#([^)]*))?\)", prose):
            path = page.parent / target if target else page
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                if anchor and path.exists()
                else []
            )
            slugs = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not path.exists() or (anchor and anchor not in slugs):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert not broken
