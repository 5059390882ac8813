"""The image pipeline, through the command line."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from PIL import Image
from support import until

from anabranch import Engine

EXAMPLE = Path(__file__).parent.parent / "examples" / "images"
PHOTOS = EXAMPLE / "photos"


def command(tmp_path, **state):
    state = json.dumps({"out": tmp_path / "out", **state}, default=str)
    options = ["--store", tmp_path / "runs.db", "--id", "album", "--input", state, "--json"]
    return [sys.executable, "-m", "anabranch", "run", EXAMPLE / "flow.py", *options]


def run(tmp_path, **state):
    done = subprocess.run(command(tmp_path, **state), capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["state"]


def test_every_picture_is_stored_and_a_corrupt_one_is_reported(tmp_path):
    album = run(tmp_path)
    assert len(album["pictures"]) == 6
    for picture in album["pictures"]:
        assert Path(picture["stored"]).read_bytes() == Path(picture["source"]).read_bytes()
        assert Path(picture["stored"]).parent.name == "originals"
    [rejected] = album["rejected"]
    assert rejected["item"]["source"].endswith("truncated.jpg")
    assert "truncated" in rejected["failure"]["message"]
    with Image.open(album["sheets"][0]) as sheet:
        assert sheet.size == (1060, 660)
    assert not (tmp_path / "out" / "work").exists()


async def test_an_archive_that_stays_down_is_tried_three_times_and_then_spooled(tmp_path):
    (tmp_path / "shots").mkdir()
    shutil.copy(PHOTOS / "cat.jpg", tmp_path / "shots")
    (tmp_path / "nas").write_text("a file, where a folder should be")
    [picture] = run(tmp_path, folder="shots", archive="nas/originals")["pictures"]
    assert picture["spooled"]
    assert Path(picture["stored"]).read_bytes() == (PHOTOS / "cat.jpg").read_bytes()
    async with Engine(tmp_path / "runs.db") as engine:
        events = await engine.events("album")
    assert [event.data["try"] for event in events if event.kind == "retry"] == [2, 3]


def test_pictures_as_cameras_and_editors_save_them(tmp_path):
    folder = tmp_path / "my shots"
    folder.mkdir()
    exif = Image.Exif()
    exif[0x0112], exif[0x0110] = 6, "Pinhole 1"
    Image.new("RGB", (60, 30), "red").save(folder / "ROTATED.JPG", exif=exif)
    Image.new("I;16", (30, 30), 0x8000).save(folder / "deep.png")
    Image.new("RGBA", (30, 30), (0, 0, 0, 0)).save(folder / "é [clear].png")
    Image.new("CMYK", (30, 30)).save(folder / "print.tif")
    (folder / "empty.jpg").touch()
    for ignored in ("notes.txt", "._ROTATED.JPG"):
        (folder / ignored).write_text("no picture")
    album = run(tmp_path, folder=folder)
    found = {Path(each["source"]).name: each["metadata"] for each in album["pictures"]}
    assert list(found) == ["ROTATED.JPG", "deep.png", "print.tif", "é [clear].png"]
    assert found["ROTATED.JPG"] == {
        "format": "JPEG",
        "width": 30,
        "height": 60,
        "camera": "Pinhole 1",
    }
    assert [Path(each["item"]["source"]).name for each in album["rejected"]] == ["empty.jpg"]
    with Image.open(album["sheets"][0]) as sheet:
        assert abs(sheet.getpixel((400, 140))[0] - 128) < 4  # 16-bit grey is not clipped to white


async def test_killed_halfway_it_resumes_without_redoing_a_committed_step(tmp_path):
    folder, originals = tmp_path / "shots", tmp_path / "out" / "originals"
    folder.mkdir()
    for index in range(300):
        shutil.copy(PHOTOS / "rocket.jpg", folder / f"{index:03}.jpg")
    with subprocess.Popen(command(tmp_path, folder=folder), stderr=subprocess.DEVNULL) as process:
        try:
            await until(lambda: len(list(originals.glob("*.jpg"))) >= 150, patience=60)
        finally:
            process.kill()
    async with Engine(tmp_path / "runs.db") as engine:
        assert (await engine.get("album")).status == "running"
        before = await engine.events("album")
    committed = {event.address for event in before if event.kind == "committed"}
    stored = [a[0].part for a in committed if a[-1].placement == "store_original"]
    files = {path: path.stat().st_ino for i in stored for path in originals.glob(f"{i:03}-*")}
    assert 140 <= len(files) < 300

    album = run(tmp_path, folder=folder)

    assert [Path(each["source"]).stem for each in album["pictures"]] == [
        f"{i:03}" for i in range(300)
    ]
    assert len(list(originals.iterdir())) == 300
    assert {path: path.stat().st_ino for path in files} == files  # storing again makes a new file
    assert not (tmp_path / "out" / "work").exists()
    async with Engine(tmp_path / "runs.db") as engine:
        after = await engine.events("album", after=before[-1].seq)
    assert not committed & {event.address for event in after if event.kind == "started"}
    commits = Counter(e.address[-1].placement for e in before + after if e.kind == "committed")
    nodes = ["fetch", "store_original", "read_metadata", "make_thumbnail", "clean_up"]
    assert [commits[name] for name in nodes] == [300] * 5
