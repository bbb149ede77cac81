"""Panels, and the figure that holds some. Nothing here touches pyplot or changes matplotlib's settings."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from infsup.backends.shared import NO_WARNINGS, Shared

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5539", "#6a3d9a")
MAIN, CONTRAST = COLOURS[:2]
GREY, FAINT = "#77808a", "#c5cbd2"

_WIDTHS, _HEIGHT = {1: 7.0, 2: 5.0, 3: 3.5}, 2.7  # inches of a panel; the width by the number of columns
_DPI = 100
_TITLE = 46  # characters
_SVG_SETTINGS = Shared(lambda: rc_context({"svg.fonttype": "none", "svg.hashsalt": "infsup", "svg.image_inline": True}))


class Panel(NamedTuple):
    """One plot. A panel that lists things gives their number of `lines`, and gets the height that they need."""

    title: str
    draw: Callable[[Axes], object]
    lines: int | None = None

    @property
    def height(self) -> float:
        return _HEIGHT if self.lines is None else 1.1 + 0.2 * self.lines


class Picture(Figure):
    """A figure that shows in a notebook even where pyplot has never run."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self._saved("png", 2 * _DPI), {"width": round(self.get_figwidth() * _DPI)}

    def svg(self) -> bytes:
        """Text is left as text, which is smaller and lets the browser supply any alphabet."""
        with _SVG_SETTINGS:
            return self._saved("svg", _DPI, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))

    def _saved(self, kind: str, dpi: int, **options: Any) -> bytes:
        file = io.BytesIO()
        # A user can do nothing about missing glyphs and tight layouts.
        with NO_WARNINGS, np.errstate(all="ignore"):
            self.savefig(file, format=kind, dpi=dpi, **options)
        return file.getvalue()


def _columns(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def figure(panels: Sequence[Panel], title: str = "") -> Picture:
    columns = _columns(len(panels))
    rows, width = math.ceil(len(panels) / columns), columns * _WIDTHS[columns]
    heights = [max(panel.height for panel in panels[row * columns :][:columns]) for row in range(rows)]
    picture = Picture((width, sum(heights) + 0.3 * bool(title)), _DPI, layout="constrained")
    grid = picture.add_gridspec(rows, columns, height_ratios=heights)
    for place, panel in enumerate(panels):
        draw(panel, picture.add_subplot(grid[place]))
    if title:
        picture.suptitle(label(title, round(13.5 * width)), fontsize=10, x=0.008, ha="left")
    return picture


def apart(panels: Sequence[Panel]) -> Iterator[Picture]:
    """A figure for each panel, at the size that it would have among the others."""
    for panel in panels:
        picture = Picture((_WIDTHS[_columns(len(panels))], panel.height), _DPI, layout="constrained")
        draw(panel._replace(title=""), picture.add_subplot(anchor="W"))
        picture.suptitle(label(panel.title, _TITLE), fontsize=9.5, x=0.01, ha="left")
        yield picture


def draw(panel: Panel, axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GREY)
    axes.tick_params(which="both", labelsize=8, color=GREY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(8.5)
        axis.get_offset_text().set_fontsize(8)
    axes.ticklabel_format(scilimits=(-3, 5))
    with np.errstate(all="ignore"):
        panel.draw(axes)
    axes.set_title(label(panel.title, _TITLE), fontsize=9.5, loc="left")
    if names := axes.get_legend_handles_labels()[1]:
        # Under the plot, where it hides nothing.
        columns = max(1, min(3, 44 // (max(map(len, names)) + 5)))
        below = axes.transAxes + ScaledTranslation(0, -0.4 if axes.get_xlabel() else -0.22, axes.figure.dpi_scale_trans)
        options = {"handlelength": 1.4, "columnspacing": 1.2, "borderaxespad": 0, "frameon": False, "fontsize": 8}
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=columns, **options)


def label(text: object, most: int = 24) -> str:
    """A user's text, which matplotlib would read as a formula between `$` signs, and hide after a leading `_`."""
    shown = "".join(character if character.isprintable() else " " for character in str(text))
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[1 - most // 2 :]}"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")
