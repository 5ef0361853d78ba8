"""Each learner's colour and marker, which are the same in every plot."""

import zlib
from collections.abc import Iterable
from typing import Any

from sketch_pe.core.plotting import COLOURS

MARKERS = {
    **{"td": "o", "tdc": "h", "true-online-td": "d", "emphatic-td": "p", "gtd2": "X", "tdrc": "P"},
    **{"lstd": "s", "lstd-p": "v", "lstd-l": "^", "lstd-krylov": "8", "tlstd": "H", "brm": "1"},
    **{"atd-p": "<", "atd-l": ">", "atd-svd": "D", "auto": "*"},
}
# A user's own learner gets one of each by its name, and a hollow marker.
OWN_COLOURS = ["#E41A1C", "#6A3D9A", "#8C510A", "#E7298A", "#1F5FFF", "#4D7F00", "#607D8B"]
OWN_MARKERS = "osD^vp"
# Variants of one learner differ only in these.
DASHES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]

Styles = dict[tuple[str, str], dict[str, Any]]


def style_of(agent: str) -> dict[str, Any]:
    if agent in COLOURS:
        return {"color": COLOURS[agent], "marker": MARKERS.get(agent, "o")}
    marker, colour = divmod(zlib.crc32(agent.rpartition(":")[2].encode()), len(OWN_COLOURS))
    style = {"color": OWN_COLOURS[colour], "marker": OWN_MARKERS[marker % len(OWN_MARKERS)]}
    return style | {"markerfacecolor": "white"}


def line_styles(lines: Iterable[tuple[str, str]]) -> Styles:
    """By agent and label. Lines of one colour get dashes, in the order that they come."""
    styles: Styles = {}
    for agent, label in lines:
        style = style_of(agent)
        variant = sum(each["color"] == style["color"] for each in styles.values())
        styles.setdefault((agent, label), style | {"linestyle": DASHES[variant % len(DASHES)]})
    return styles
