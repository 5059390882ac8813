"""One HTML file, with no script and nothing to fetch."""

from dataclasses import astuple
from pathlib import Path

import jinja2

from anabranch import node

from . import places
from .insights import CELL
from .privacy import LEVELS
from .survey import Survey, Totals


@node
def write_report(survey: Survey) -> None:
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    total = Totals(*map(sum, zip(*map(astuple, survey.continents.values()), strict=True)))
    page = template.render(
        survey=survey, total=total, levels=LEVELS, land=_land(), marks=_marks(survey.cells)
    )
    (report := survey.out / "report.html").write_text(page, "utf-8", "replace")
    print(f"{total.events:,} records, {survey.rejected:,} rejects. Open {report}")


def _land() -> str:
    """An SVG path with a dot wherever there is a town, which is enough to draw the continents."""
    dots = {(round(town.point[1]), -round(town.point[0])) for town in places.towns()}
    return "".join(f"M{x} {y}h0" for x, y in sorted(dots))


def _marks(cells: dict[str, int]) -> list[tuple[float, float, float, int]]:
    """x, y, radius and count. The area follows the count, and small marks lie on top."""
    marks, most = [], max(cells.values(), default=1)
    for cell, count in sorted(cells.items(), key=lambda each: (-each[1], each[0])):
        lat, lon = ((int(each) + 0.5) * CELL for each in cell.split())
        y = min(max(-lat, -80), 60)  # the map stops short of the poles
        marks.append((lon, y, round(max(0.35, 3.2 * (count / most) ** 0.5), 2), count))
    return marks
