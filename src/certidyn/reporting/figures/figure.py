"""The figure class. Importing this loads Matplotlib."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot has never set up its inline backend."""

    def draw(self, renderer: Any) -> None:
        """Draw without LaTeX, whatever the user's settings say: it may be absent, and would run the channels' names."""
        for text in self.findobj(Text) if matplotlib.rcParams["text.usetex"] else ():
            text.set_usetex(False)
        with matplotlib.rc_context({"text.usetex": False}):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
