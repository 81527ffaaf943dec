"""A matplotlib canvas measured in pixels, whose SVG takes its font and colours from the page."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ragmeter.text import printable, shorten

# Stand-ins for the style sheet's colours, which differ between light and dark.
INK, MUTED, LINE, CARD, ACCENT, BAD, GOOD = (f"#00000{number}" for number in range(1, 8))
_VARIABLES = {INK: "ink", MUTED: "muted", LINE: "line", CARD: "card", ACCENT: "accent", BAD: "bad", GOOD: "good"}

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 13,
    "text.color": INK,
    "axes.edgecolor": LINE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": LINE,
    "axes.axisbelow": True,
    "lines.solid_capstyle": "round",
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in {"labelsize": 12, "color": MUTED}.items()},
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 7,
}
_POINTS_AN_INCH = 72
_TAG = re.compile(r"<[^>]+>")
_COLOUR = re.compile("|".join(_VARIABLES))
_NOT_FOR_A_PAGE = re.compile(r"font-family: [^;\"]*;?|(?<=<g) id=\"[^\"]*\"")
_GLOBAL_STYLE = re.compile(r"<style.*?</style>", re.DOTALL)

# Matplotlib's settings are global, and flows may run side by side.
_lock = threading.Lock()


@contextmanager
def canvas(width: int, height: int, *, left: int, right: int, top: int, bottom: int) -> Iterator[Axes]:
    """Axes with these margins. The user's own matplotlibrc has no say."""
    with _lock, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph|Matplotlib currently does not support)")  # the browser sets the text
        figure = Figure(figsize=(width / _POINTS_AN_INCH, height / _POINTS_AN_INCH), dpi=_POINTS_AN_INCH)
        yield figure.add_axes((left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height))


def label(text: str, width: int) -> str:
    return shorten(printable(text), width)


def svg(axes: Axes, description: str) -> Markup:
    """Call it inside `canvas`. Matplotlib escapes `<` in text, so only its own tags are rewritten."""
    figure, out = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(out, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawn = out.getvalue()
    inner = _GLOBAL_STYLE.sub("", drawn[drawn.index(">", drawn.index("<svg")) + 1 :])
    width, height = (round(inches * _POINTS_AN_INCH) for inches in figure.get_size_inches())
    opening = Markup('<svg class="chart" role="img" aria-label="{0}" viewBox="0 0 {1} {2}" style="--width: {1}px">')
    return opening.format(description, width, height) + Markup(_TAG.sub(_for_the_page, inner))


def _for_the_page(tag: re.Match[str]) -> str:
    return _COLOUR.sub(lambda found: f"var(--{_VARIABLES[found.group()]})", _NOT_FOR_A_PAGE.sub("", tag.group()))
