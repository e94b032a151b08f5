"""Print the tables of a study and, with --write, put them into its page of the manual."""

import re
import sys
from pathlib import Path

PAGES = Path(__file__).parents[1] / "docs" / "measurements"
WRITES = "--write" in sys.argv
if WRITES:
    sys.argv.remove("--write")


def print_table(title, header, rows):
    """A Markdown table, printed row by row as the rows are computed."""
    lines = [f"**{title}**", "", f"| {' | '.join(header)} |", f"|{'---|' * len(header)}"]
    print("", *lines, sep="\n")
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        print(lines[-1], flush=True)
    if WRITES:
        write(PAGES / f"{Path(sys.argv[0]).stem.replace('_', '-')}.md", lines)


def write(page, lines):
    """Replace the table that has this title, or else add it at the end."""
    text, table = page.read_text(encoding="utf-8") if page.exists() else "", "\n".join(lines) + "\n"
    text, count = re.subn(rf"^{re.escape(lines[0])}\n\n(\|.*\n)+", lambda _: table, text, flags=re.MULTILINE)
    page.write_text(text if count else f"{text}\n{table}", encoding="utf-8")


def run_studies(*studies):
    """Run the studies that the command line names, or all of them."""
    named = {study.__name__: study for study in studies}
    for name in sys.argv[1:] or named:
        named[name]()
