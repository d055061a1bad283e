"""Write awkward image and video files, plus expected.json, into a folder.

    python -m tests.awkward_media OUT_DIR

Shown correctly, every picture is the same test card: a red block top left, a
green block top right, a 16-bit bar code of the frame number across the middle,
and a mid-grey patch and the number in digits below. `read_card` reads these
back at any size, so a test can tell which frame it got and which way up.

expected.json maps each file name to:
  kind      "image" or "video"
  outcome   "ok", "error" (must be refused) or "partial" (refuse, or say so)
  size      upright [width, height] in square pixels
  ids       videos: the number on each visible frame, in display order
  times     videos: when each visible frame appears, in seconds from the first
  card      images: whether `read_card` should work; `colour` False for grey
  probes    images: [x, y, [r, g, b]], x and y as fractions of the size
"""

import json
import os
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageCms, ImageDraw, ImageFont, features

from reframe_env import Settings
from reframe_env.media.videos import sample_frames

RED = (220, 30, 30)
GREEN = (30, 200, 60)
GREY = (128, 128, 128)
BACK = (70, 70, 110)
BITS = 16
T = Image.Transpose


@cache
def card(number: int, width: int = 320, height: int = 180) -> Image.Image:
    image = Image.new("RGB", (width, height), BACK)
    draw = ImageDraw.Draw(image)

    def box(x0, y0, x1, y1, colour):
        draw.rectangle((x0 * width, y0 * height, x1 * width, y1 * height), colour)

    box(0, 0, 0.25, 0.3, RED)
    box(0.75, 0, 1, 0.3, GREEN)
    box(0, 0.7, 0.25, 1, GREY)
    for bit in range(BITS):
        box(bit / BITS, 0.4, (bit + 1) / BITS, 0.6, "white" if number >> bit & 1 else "black")
    font = ImageFont.load_default(max(8, min(width, height) // 5))
    draw.text((0.35 * width, 0.7 * height), str(number), "white", font)
    return image


def pixel(picture, x: float, y: float) -> np.ndarray:
    array = np.asarray(picture)
    return array[int(y * array.shape[0]), int(x * array.shape[1])].astype(int)


def read_frames(index, numbers):
    """Decode frames with no cache, and yield them upright and in order."""
    for number, pixels in sample_frames(index, numbers, Settings(disk_cache_mb=0)):
        yield number, Image.fromarray(pixels)


def read_card(picture) -> dict:
    """Frame number, orientation and worst colour error of an RGB test card."""
    array = np.asarray(picture)
    number = sum(int(pixel(array, (b + 0.5) / BITS, 0.5).mean() > 128) << b for b in range(BITS))
    red = pixel(array, 0.12, 0.15)
    green = pixel(array, 0.88, 0.15)
    grey = pixel(array, 0.12, 0.85)
    return {
        "number": number,
        "upright": bool(red[0] > red[1] + 60 and green[1] > green[0] + 40),
        "colour_error": int(np.abs(np.array([red, green, grey]) - [RED, GREEN, GREY]).max()),
    }


# ---------------------------------------------------------------- video

OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "keyint=30:bframes=3:b-adapt=0:scenecut=0"},
    "libx265": {
        "preset": "ultrafast",
        "x265-params": "keyint=30:log-level=none:pools=none:frame-threads=1",
    },
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "g": "30"},
    "libsvtav1": {"preset": "11", "g": "30", "svtav1-params": "lp=1"},
    "mpeg4": {"g": "30", "bf": "2", "qmax": "4"},
}


def encode(path, *, n=150, codec="libx264", size=(320, 180), pix="yuv420p", fps=25, ms=None,
           rotation=0, hflip=False, sar=None, options=None, mux=None, fmt=None, first_id=0,
           colour=None, audio_s=0):  # fmt: skip
    """Encode n cards whose upright size is `size`; `ms` gives explicit timestamps."""
    ms = list(ms) if ms is not None else [round(i * 1000 / fps) for i in range(n)]

    def stored(i):
        image = card(first_id + i, *size)
        if hflip:
            image = image.transpose(T.FLIP_LEFT_RIGHT)
        image = image.rotate(-rotation, expand=True)
        return image.resize((round(image.width / sar), image.height)) if sar else image

    with av.open(str(path), "w", format=fmt, options=mux or {}) as out:
        stream = out.add_stream(codec, rate=fps, options=options or OPTIONS.get(codec, {}))
        context = stream.codec_context
        context.width, context.height = stored(0).size
        context.pix_fmt = pix
        context.thread_count = 1
        if path.suffix != ".avi":
            context.time_base = Fraction(1, 1000)
        if sar:
            context.sample_aspect_ratio = sar
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        if colour:
            # BT.709; 1 limited, 2 full
            context.colorspace = 1
            context.color_range = colour
        sound = out.add_stream("aac", rate=8000, layout="mono") if audio_s else None
        for i, t in enumerate(ms):
            frame = av.VideoFrame.from_image(stored(i))
            if colour:
                frame = frame.reformat(format=pix, dst_colorspace="ITU709", dst_color_range=colour)
            frame.pts = t
            frame.time_base = Fraction(1, 1000)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
        if sound:
            write_tone(out, sound, audio_s)
    shown = [(first_id + i, t) for i, t in enumerate(ms) if t >= 0]
    return {
        "kind": "video",
        "outcome": "ok",
        "size": list(size),
        "ids": [i for i, _ in shown],
        "times": [(t - shown[0][1]) / 1000 for _, t in shown],
    }


def write_tone(out, stream, seconds):
    wave = 0.2 * np.sin(np.arange(8000 * seconds, dtype=np.float32) * 0.3)
    frame = av.AudioFrame.from_ndarray(wave[None], format="fltp", layout="mono")
    frame.sample_rate = 8000
    frame.pts = 0
    out.mux(stream.encode(frame))
    out.mux(stream.encode())


def videos(folder: Path) -> dict:
    found = {}

    def add(name, **kwargs):
        found[name] = encode(folder / name, **kwargs)

    def bad(name, data=None, outcome="error"):
        if data is not None:
            (folder / name).write_bytes(data)
        found[name] = {"kind": "video", "outcome": outcome}

    def head(name, share=0.6):
        data = (folder / name).read_bytes()
        return data[: int(len(data) * share)]

    add("h264.mp4")
    add("h264_faststart.mp4", mux={"movflags": "faststart"})
    add("h264_fragmented.mp4", mux={"movflags": "frag_keyframe+empty_moov"})
    add("h264_open_gop.mp4", options={"x264-params": "keyint=30:open-gop=1:b-adapt=0:scenecut=0"})
    add("h264.mkv")
    add("h264.ts")
    add("h264_bframes.avi")
    add("mpeg4_bframes.avi", codec="mpeg4")
    add("hevc.mp4", codec="libx265")
    add("hevc_10bit.mp4", codec="libx265", pix="yuv420p10le")
    add("h264_10bit.mp4", pix="yuv420p10le")
    add("vp9.webm", codec="libvpx-vp9")
    add("vp9_no_duration.webm", codec="libvpx-vp9", mux={"live": "1"})
    add("av1.mp4", codec="libsvtav1")
    add("av1.mkv", codec="libsvtav1")
    add("rotate_90.mp4", size=(180, 320), rotation=90)
    add("rotate_180.mp4", rotation=180)
    add("rotate_270.mov", size=(180, 320), rotation=-90)
    add("mirrored.mp4", hflip=True)
    uneven = [i * 20 for i in range(100)] + [2000 + i * 200 for i in range(50)]
    add("vfr.mp4", ms=uneven)
    add("vfr.mkv", ms=uneven)
    add("anamorphic.mp4", sar=Fraction(4, 3))
    add("edit_list_trim.mp4", ms=[(i - 12) * 40 for i in range(150)])  # 12 hidden frames
    add("late_start.mp4", ms=[10_000 + i * 40 for i in range(150)])
    add("late_start.ts", ms=[10_000 + i * 40 for i in range(150)])
    add("audio_outlasts_video.mkv", audio_s=12)
    add("odd_size.webm", codec="libvpx-vp9", size=(321, 181))
    add("odd_size_444.mp4", size=(321, 181), pix="yuv444p")
    add("bt709.mp4", colour=1)
    add("bt709_full_range.webm", codec="libvpx-vp9", colour=2)
    add("ten_frames.mp4", n=10)
    add("one_frame.mp4", n=1)
    add("vidéo 视频.mp4")

    # A recording whose size changes half way, as in calls and screen captures.
    rest = [1000 + i * 40 for i in range(150)]
    encode(folder / "size_change.ts", ms=rest[:75])
    first = (folder / "size_change.ts").read_bytes()
    encode(folder / "size_change.ts", ms=rest[75:], size=(640, 360), first_id=75)
    (folder / "size_change.ts").write_bytes(first + (folder / "size_change.ts").read_bytes())
    found["size_change.ts"] = dict(found["h264.ts"])

    frames = [card(i) for i in range(80)]
    frames[0].save(folder / "clip.gif", save_all=True, append_images=frames[1:], duration=50)
    found["clip.gif"] = {"kind": "video", "outcome": "ok", "size": [320, 180],
                         "ids": list(range(80)), "times": [i / 20 for i in range(80)]}  # fmt: skip

    with av.open(str(folder / "audio_only.mp4"), "w") as out:
        write_tone(out, out.add_stream("aac", rate=8000, layout="mono"), 2)
    bad("audio_only.mp4")
    bad("empty.mp4", b"")
    bad("lfs_pointer.mp4", b"version git-lfs spec v1\noid sha256:0\nsize 1000\n")
    bad("truncated_no_index.mp4", head("h264.mp4"))
    bad("truncated_faststart.mp4", head("h264_faststart.mp4"), "partial")
    bad("truncated.webm", head("vp9.webm"), "partial")
    return found


# ---------------------------------------------------------------- images


def blank_png(path: Path, width: int, height: int) -> None:
    """A valid all-black 1-bit PNG, written without holding its pixels."""

    def chunk(tag, data):
        return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))

    packer = zlib.compressobj()
    row = bytes(1 + (width + 7) // 8)
    data = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def images(folder: Path) -> dict:
    found = {}
    base = card(5)
    other = card(6)

    def add(name, image, size=(320, 180), is_card=True, colour=True, probes=(), **save):
        image.save(folder / name, **save)
        found[name] = {"kind": "image", "outcome": "ok", "size": list(size), "card": is_card,
                       "number": 5, "colour": colour, "probes": list(probes)}  # fmt: skip

    def bad(name, data=None):
        if data is not None:
            (folder / name).write_bytes(data)
        found[name] = {"kind": "image", "outcome": "error"}

    def exif(orientation):
        tags = Image.Exif()
        tags[0x0112] = orientation
        return tags.tobytes()

    undo = {2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM, 5: T.TRANSPOSE,
            6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270}  # fmt: skip
    add("plain.jpg", base, quality=95)
    add("progressive.jpg", base, quality=95, progressive=True)
    for orientation, op in undo.items():
        add(f"exif_{orientation}.jpg", base.transpose(op), exif=exif(orientation), quality=95)
    for ext in ["png", "webp", "tiff"] + ["avif"] * features.check("avif"):
        add(f"plain.{ext}", base)
        add(f"exif_6.{ext}", base.transpose(undo[6]), exif=exif(6))
    add("exif_out_of_range.jpg", base, exif=exif(0), quality=95)
    add("exif_garbled.jpg", base, exif=b"Exif\0\0not a TIFF header", quality=95)
    add("png_named.jpg", base, format="PNG")
    add("imagé 图.png", base)
    add("cmyk.jpg", base.convert("CMYK"), quality=95)
    add("palette.png", base.quantize(64))
    srgb = ImageCms.createProfile("sRGB")
    lab = ImageCms.createProfile("LAB")
    add("lab.tiff", ImageCms.profileToProfile(base, srgb, lab, outputMode="LAB"))

    # Black ink on a transparent (black) background: plots, formulas, logos.
    alpha = Image.new("L", (320, 180), 0)
    alpha.paste(255, (0, 0, 160, 180))
    black = Image.new("L", (320, 180), 0)
    ink = {"is_card": False, "probes": [[0.25, 0.5, [0, 0, 0]], [0.75, 0.5, [255, 255, 255]]]}
    add("ink_rgba.png", Image.merge("RGBA", [black] * 3 + [alpha]), **ink)
    add("ink_rgba.webp", Image.merge("RGBA", [black] * 3 + [alpha]), **ink)
    add("ink_la.png", Image.merge("LA", [black, alpha]), **ink)
    indexed = Image.frombytes("P", alpha.size, alpha.point(lambda v: v // 255).tobytes())
    indexed.putpalette([0] * 6)
    add("ink_palette.png", indexed, transparency=0, **ink)

    grey = np.asarray(base.convert("L"))
    mid = {"colour": False, "probes": [[0.12, 0.85, list(GREY)]]}
    add("grey8.png", Image.fromarray(grey), **mid)
    add("grey16.png", Image.fromarray(grey.astype(np.uint16) * 257), **mid)
    add("grey12_in_16.tiff", Image.fromarray(grey.astype(np.uint16) * 16), **mid)
    add("float_0_1.tiff", Image.fromarray(grey.astype(np.float32) / 255), **mid)
    add("bilevel.png", base.convert("1", dither=Image.Dither.NONE), colour=False)

    for name in ("animated.gif", "animated.webp", "two_pages.tiff", "two_views.mpo"):
        add(name, base, save_all=True, append_images=[other])
        found[name]["frames"] = 2
    for size in ((1, 1), (20000, 10), (10, 20000)):
        add("size_{}x{}.png".format(*size), Image.new("RGB", size, GREY), size, False, True,
            [[0.5, 0.5, list(GREY)]])  # fmt: skip

    for name, side in (("huge_289mp.png", 17000), ("huge_400mp.png", 20000)):
        blank_png(folder / name, side, side)
        bad(name)
    for ext in ("jpg", "png"):
        data = (folder / f"plain.{ext}").read_bytes()
        bad(f"truncated.{ext}", data[: len(data) * 6 // 10])
    bad("empty.jpg", b"")
    bad("error_page.jpg", b"<html><body>404 Not Found</body></html>")
    return found


def main(folder: Path) -> None:
    os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder is chatty
    folder.mkdir(parents=True, exist_ok=True)
    # As root, the AV1 encoder gives its caller's thread real-time priority for good. That thread
    # would starve the other tests, and a browser's driver that inherited it would hang.
    with ThreadPoolExecutor(1) as pool:
        expected = pool.submit(videos, folder).result() | images(folder)
    (folder / "expected.json").write_text(json.dumps(expected), encoding="utf-8")
    card.cache_clear()
    print(f"wrote {len(expected)} files and expected.json to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m tests.awkward_media OUT_DIR")
    main(Path(sys.argv[1]))
