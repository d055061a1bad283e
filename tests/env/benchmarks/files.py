"""Making the pictures, clips, tables and archives of which a download consists."""

import base64
import io
import json
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from tests.helpers import write_video

COLOURS = ["teal", "orange", "grey", "pink"]


def picture(size=(96, 64), kind="JPEG", colour="teal", mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, kind)
    return file.getvalue()


def encoded(*args, **options):
    return base64.b64encode(picture(*args, **options)).decode()


@cache
def clip(count=50):
    """A video at 25 frames a second whose frames show their numbers."""
    with tempfile.TemporaryDirectory() as folder:
        write_video(Path(folder, "clip.mp4"), count)
        return Path(folder, "clip.mp4").read_bytes()


def put(path, content):
    """Write bytes, a zip file's members by name, or a table's rows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in content.items():
                archive.writestr(name, data)
    elif path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(content), path, row_group_size=3)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in content))
    else:
        path.write_text(json.dumps(content))


def box(*answers):
    return [f"\\boxed{{{answer}}}" for answer in answers]


def by_id(ids, replies):
    return dict(zip(map(str, ids), replies, strict=True))
