"""The README's chart: a dot for each case's speed-up, on a logarithmic axis, and a bar for each geometric mean."""

import math
import statistics
from xml.etree import ElementTree

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 240, 730, 16, 34
INK, FAINT, AHEAD, BEHIND = "#1f2328", "#d0d7de", "#0969da", "#cf222e"


def dot_plot(series: dict[str, list[float]]) -> str:
    bottom = TOP + ROW * len(series)
    octaves = [math.log2(ratio) for ratios in series.values() for ratio in ratios]
    least, most = min(*octaves, 0) - 0.15, max(*octaves, 1) + 0.15
    frame = {"viewBox": f"0 0 {WIDTH} {bottom + 48}", "width": str(WIDTH), "font-family": "sans-serif"}
    svg = ElementTree.Element("svg", frame | {"xmlns": "http://www.w3.org/2000/svg", "font-size": "14", "fill": INK})

    def add(tag: str, text: str = "", **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, named).text = text

    def x_of(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - least) / (most - least))

    add("rect", width="100%", height="100%", fill="white")
    for tick in (2.0**octave for octave in range(math.ceil(least), math.floor(most) + 1)):
        add("line", x1=x_of(tick), x2=x_of(tick), y1=TOP, y2=bottom, stroke=INK if tick == 1 else FAINT)
        add("text", f"{tick:g}x", x=x_of(tick), y=bottom + 18, text_anchor="middle")
    legend = "Speed-up over the peer. A dot is a case, and a bar is the geometric mean."
    add("text", legend, x=RIGHT, y=bottom + 40, text_anchor="end")
    for row, (title, ratios) in enumerate(series.items()):
        y = TOP + ROW * row + ROW // 2
        add("text", title, x=LEFT - 12, y=y + 5, text_anchor="end")
        for ratio in ratios:
            add("circle", cx=x_of(ratio), cy=y, r=5, fill=BEHIND if ratio < 1 else AHEAD, fill_opacity=0.55)
        add("rect", x=x_of(statistics.geometric_mean(ratios)) - 1, y=y - 12, width=3, height=24)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, "unicode") + "\n"
