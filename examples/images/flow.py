"""Archive a folder of pictures, and make a contact sheet of them."""

import hashlib
import io
import os
import random
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageOps
from sheet import TILE, Tile, write_sheets

from anabranch import Blob, Context, Flow, Retry, Scatter, Split, Try, node

SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


@dataclass
class Metadata:
    format: str
    width: int
    height: int
    camera: str


@dataclass
class Picture:
    source: Path
    stored: Path | None = None
    spooled: bool = False
    metadata: Metadata | None = None
    thumbnail: Blob | None = None


@dataclass
class Album:
    folder: Path = Path(__file__).parent / "photos"
    out: Path = Path("out/images")
    archive: Path | None = None
    """Where originals go, such as a network drive. By default, `originals` under `out`."""
    outage: float = 0.0
    """The share of writes to the archive that fail on purpose, to watch retries at work."""
    pictures: list[Picture] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    sheets: list[Path] = field(default_factory=list)


@node
def find_pictures(album: Album) -> None:
    # Absolute paths, so that the run can be resumed from any folder.
    album.folder, album.out = album.folder.expanduser().resolve(), album.out.expanduser().resolve()
    album.archive = (album.archive or album.out / "originals").expanduser().resolve()
    album.pictures = [
        Picture(path)
        for path in sorted(album.folder.iterdir())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()
    ]


def working_copy(picture: Picture, ctx: Context) -> Path:
    out: Path = ctx.parent.out
    return out / "work" / hashlib.sha256(ctx.run_id.encode()).hexdigest()[:8] / picture.source.name


@node
def fetch(picture: Picture, ctx: Context) -> None:
    """Take a copy, so that every branch sees the same bytes even if the source changes."""
    copy = working_copy(picture, ctx)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(picture.source, copy)


def put(source: Path, folder: Path, ctx: Context) -> Path:
    """Safe to repeat: the name comes from the content, and the file appears whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{ctx.key}.part"
    try:
        with source.open("rb") as original, partial.open("wb") as copy:
            digest = hashlib.file_digest(original, "sha256").hexdigest()
            original.seek(0)
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy.fileno())  # the journal is about to say that it is there
        return partial.replace(folder / f"{source.stem}-{digest[:10]}{source.suffix}")
    finally:
        partial.unlink(missing_ok=True)


@node(retry=Retry(tries=3, on=OSError, delay=0.2), timeout=120)
def store_original(picture: Picture, ctx: Context) -> None:
    if random.random() < ctx.parent.outage:
        raise ConnectionError("the archive did not answer (a simulated outage)")
    picture.stored = put(working_copy(picture, ctx), ctx.parent.archive, ctx)


@node
def spool_original(picture: Picture, ctx: Context) -> None:
    picture.stored = put(working_copy(picture, ctx), ctx.parent.out / "spool", ctx)
    picture.spooled = True


@node
def read_metadata(picture: Picture, ctx: Context) -> None:
    with Image.open(working_copy(picture, ctx)) as image:
        exif = image.getexif()
        sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if sideways else image.size
        camera = str(exif.get(ExifTags.Base.Model, "")).strip("\0 ")
        picture.metadata = Metadata(image.format or "", width, height, camera)


@node
def make_thumbnail(picture: Picture, ctx: Context) -> None:
    assert picture.metadata is not None
    with Image.open(working_copy(picture, ctx)) as original:
        if picture.metadata.format in ("JPEG", "MPO"):
            original.draft("RGB", (2 * TILE, 2 * TILE))  # decode a large photograph small
        image = ImageOps.exif_transpose(original)
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        image = image.convert("I").point(lambda level: level * (1 / 257)).convert("L")
    image = image.convert("RGBA")
    image.thumbnail((TILE, TILE))
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    flat.save(encoded := io.BytesIO(), "JPEG", quality=85)
    picture.thumbnail = Blob(encoded.getvalue(), f"{picture.source.stem}.jpg")


@node
def clean_up(picture: Picture, ctx: Context) -> None:
    working_copy(picture, ctx).unlink(missing_ok=True)


@node
def write_contact_sheet(album: Album) -> None:
    tiles = []
    for picture in album.pictures:
        assert picture.metadata is not None
        about = picture.metadata
        facts = [f"{about.width} x {about.height} {about.format}", about.camera]
        note = "spooled: the archive was down" if picture.spooled else ""
        tiles.append(
            Tile(picture.source.name, ", ".join(filter(None, facts)), note, picture.thumbnail)
        )
    for each in album.rejected:
        name, failure = each["item"].source.name, each["failure"]
        print(f"Rejected {name!r}: {failure['message']}")
        tiles.append(Tile(name, failure["type"], "rejected", None))
    album.sheets = write_sheets(tiles, album.out)
    print(f"{len(album.pictures)} stored, {len(album.rejected)} rejected. Open {album.sheets[0]}")
    for folder in (*(album.out / "work").glob("*"), album.out / "work"):
        with suppress(OSError):  # it is not empty, because another run is using it
            folder.rmdir()


each_picture = Try(
    [
        fetch,
        Split(
            {
                "store": Try(store_original, catch=spool_original, name="store"),
                "metadata": read_metadata,
                "thumbnail": make_thumbnail,
            },
            needs={"thumbnail": ["metadata"]},
            name="process",
        ),
    ],
    finally_=clean_up,
    name="picture",
)

flow = Flow(
    "images",
    Album,
    [
        find_pictures,
        Scatter(
            "pictures",
            each_picture,
            into="pictures",
            concurrency=8,
            on_error="continue",
            errors="rejected",
            name="pictures",
        ),
        write_contact_sheet,
    ],
)
