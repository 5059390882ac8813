"""Draws contact sheets."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from anabranch import Blob

TILE = 240
_GAP, _CAPTION, _PER_SHEET = 20, 60, 200
_PAPER, _FRAME, _INK, _FAINT, _ALERT = "#17191d", "#24272d", "#f2f2f2", "#a5abb5", "#ff9f6b"


class Tile(NamedTuple):
    title: str
    facts: str
    note: str
    picture: Blob | None


def write_sheets(tiles: list[Tile], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for page, start in enumerate(range(0, len(tiles) or 1, _PER_SHEET), 1):
        paths.append(folder / ("contact-sheet.jpg" if page == 1 else f"contact-sheet-{page}.jpg"))
        _draw(tiles[start : start + _PER_SHEET]).save(paths[-1], quality=88)
    return paths


def _draw(tiles: list[Tile]) -> Image.Image:
    tiles = tiles or [Tile("No pictures", "", "", None)]
    columns = min(len(tiles), 4 if len(tiles) <= 24 else 10)
    rows = -(-len(tiles) // columns)
    across, down = TILE + _GAP, TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), _PAPER)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for index, tile in enumerate(tiles):
        left, top = _GAP + index % columns * across, _GAP + index // columns * down
        draw.rectangle((left, top, left + TILE - 1, top + TILE - 1), _FRAME)
        if tile.picture is not None:
            with Image.open(tile.picture.open()) as picture:
                margins = (TILE - picture.width) // 2, (TILE - picture.height) // 2
                sheet.paste(picture, (left + margins[0], top + margins[1]))
        lines = ((tile.title, _INK), (tile.facts, _FAINT), (tile.note, _ALERT))
        for line, (text, colour) in enumerate(lines):
            text = " ".join(text.encode(errors="replace").decode().split())
            while draw.textlength(text, font) > TILE:
                text = text[:-4] + "..."
            draw.text((left, top + TILE + 6 + 18 * line), text, colour, font)
    return sheet
