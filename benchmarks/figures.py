"""The tables and plots of the simulations."""

from pathlib import Path

import matplotlib

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def print_table(rows):
    """As Markdown, from maps that have the same keys."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")


def save(figure, name):
    """The same bytes on every run, and a white background, so that it reads on a dark page."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
        figure.savefig(IMAGES / f"{name}.svg", facecolor="white", metadata={"Date": None})
