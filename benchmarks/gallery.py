"""Draw the figures and tables of Sattar's thesis, the claims of Jedra and Proutiere's talk, and the README's picture.

    python benchmarks/gallery.py [--quick] [--folder FOLDER] [NAME ...]

Pictures go to docs/images, or with --quick to build/gallery. Tables are printed as Markdown.
"""

import argparse
from pathlib import Path

import gallery_talk
import gallery_thesis

import certidyn as cd
from certidyn.examples.rigs import step_test
from certidyn.reporting import plots
from certidyn.reporting.figures.canvas import plain_ticks

ROOT = Path(__file__).parents[1]


def example(quick):
    _, valve, temperature = step_test().values()
    run = cd.Trajectory(
        outputs=temperature, inputs=valve, dt=2, time_unit="s", names=["temperature"], input_names=["valve"]
    )
    figure = plots.simulation(cd.fit(run))
    figure.set_size_inches(8, 3.8)
    return {"example": figure}


ENTRIES = {entry.__name__: entry for entry in (example, *gallery_thesis.ENTRIES, *gallery_talk.ENTRIES)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(ENTRIES)}; by default all")
    parser.add_argument("--quick", action="store_true", help="fewer repeats and smaller plants")
    parser.add_argument("--folder", type=Path, help="where the pictures go")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ENTRIES]:
        parser.error(f"there is no {unknown[0]}; choose from {', '.join(ENTRIES)}")
    folder = options.folder or ROOT / ("build/gallery" if options.quick else "docs/images")
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or ENTRIES:
        for stem, figure in ENTRIES[name](options.quick).items():
            plain_ticks(figure)
            figure.savefig(folder / f"{stem}.png", dpi=100)
            print(f"\nWrote {folder / stem}.png", flush=True)


if __name__ == "__main__":
    main()
