"""Writes images of every kind, and pillow.json with checksums of what Pillow reads from them.

    images.py images 37x29        # makes the folder that the tests read
    images.py FOLDER 1x1 640x480  # makes one for go test -run Pillow with SPOOL_PILLOW=FOLDER

It needs libjpeg-turbo's cjpeg.
"""

import io
import json
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def encoded(picture: Image.Image, kind: str, **options: Any) -> bytes:
    out = io.BytesIO()
    picture.save(out, kind, **options)
    return out.getvalue()


def cjpeg(picture: Image.Image, flags: str) -> bytes:
    return subprocess.run(["cjpeg", *flags.split()], input=encoded(picture, "PPM"), capture_output=True, check=True).stdout


def without(marker: int, jpeg: bytes) -> bytes:
    """Drops the segments of one kind that come before the first scan."""
    at = 2
    while jpeg[at + 1] != 0xDA:
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        jpeg, at = (jpeg[:at] + jpeg[end:], at) if jpeg[at + 1] == marker else (jpeg, end)
    return jpeg


def jpegs(picture: Image.Image) -> dict[str, bytes]:
    samplings = ["1x1", "2x1", "1x2", "2x2", "4x1", "3x2", "2x2,2x1,1x2", "1x1,2x2,1x1"]
    files = {"sampling_" + s.replace(",", "_"): cjpeg(picture, "-sample " + s) for s in samplings}
    flags = {
        "progressive": "-progressive -quality 95",
        "progressive_restart": "-progressive -restart 3B",
        "restart": "-restart 1B -optimize",
        "grey": "-grayscale -sample 2x2",
        "grey_progressive": "-grayscale -progressive",
        "rgb": "-rgb",
        "best": "-quality 100",
        "coarse": "-quality 3",
    }
    files |= {name: cjpeg(picture, flag) for name, flag in flags.items()}
    plain, inks = files["sampling_2x2"], Image.merge("CMYK", [*picture.split(), picture.convert("L")])
    turned = Image.Exif()
    turned[274] = 6
    cmyk = encoded(inks, "JPEG")
    adobe = cmyk.index(b"Adobe") + 11
    return files | {
        "motion": without(0xC4, plain),
        "rgb_by_names": without(0xEE, files["rgb"]),
        "stray_bytes": plain.replace(b"\xff\xdb", b"\x00\x01\xff\xff\xdb", 1)[:-2] + b"\x00\x00\xff\xd9 a video",
        "exif": encoded(picture, "JPEG", exif=turned),
        "cmyk": cmyk,
        "cmyk_unmarked": without(0xEE, cmyk),
        "ycck": cmyk[:adobe] + b"\x02" + cmyk[adobe + 1 :],
    }


def others(picture: Image.Image) -> dict[str, bytes]:
    grey, palette, bits = picture.convert("L"), picture.quantize(12), picture.convert("1")
    clear = Image.merge("RGBA", [*picture.split(), grey])
    modes = {"colour": picture, "grey": grey, "palette": palette, "bits": bits, "alpha": clear}
    files = {f"{name}.{kind}": encoded(image, kind) for name, image in modes.items() for kind in ("png", "bmp", "tiff")}
    files |= {f"{name}.pnm": encoded(modes[name], "PPM") for name in ("colour", "grey", "bits")}
    files |= {f"{name}.tif": encoded(picture, "TIFF", compression=name) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits")}
    files |= {f"turned_{n}.tif": encoded(palette, "TIFF", tiffinfo={274: n}, compression="tiff_lzw") for n in range(2, 9)}
    faxes = [(group, black) for group in ("group3", "group4") for black in (0, 1)]
    files |= {f"{group}_{black}.tif": encoded(bits, "TIFF", compression=group, tiffinfo={262: black}) for group, black in faxes}
    size = f"# a comment\n{picture.width} {picture.height}\n".encode()
    deep = np.asarray(picture).astype(">u2") * 4
    return files | {
        "deep.ppm": b"P6" + b"\n" + size + b"1023\n" + deep.astype(">u2").tobytes(),
        "text.pgm": b"P2\n" + size + b"15\n" + " ".join(map(str, np.asarray(grey).ravel() // 16)).encode(),
        "text.pbm": b"P1\n" + size + "".join(map(str, np.asarray(grey).ravel() % 2)).encode(),
        "palette.gif": encoded(palette, "GIF", transparency=0, save_all=True, append_images=[bits]),
        "lossless.webp": encoded(clear, "WEBP", lossless=True),
        "lossy.webp": encoded(picture, "WEBP"),
        "lossy_alpha.webp": encoded(clear, "WEBP"),
    }


def main() -> None:
    folder, rng, manifest = Path(sys.argv[1]), np.random.default_rng(1), {}
    folder.mkdir(exist_ok=True)
    for size in sys.argv[2:]:
        width, height = map(int, size.split("x"))
        cells = rng.integers(256, size=(height // 5 + 1, width // 5 + 1, 3), dtype=np.uint8)
        picture = Image.fromarray(cells.repeat(5, 0).repeat(5, 1)[:height, :width])
        for kind, content in ({name + ".jpg": file for name, file in jpegs(picture).items()} | others(picture)).items():
            name = f"{size}_{kind}" if len(sys.argv) > 3 else kind
            (folder / name).write_bytes(content)
            pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).transpose(2, 0, 1)
            manifest[name] = f"{pixels.shape[2]}x{pixels.shape[1]} {zlib.crc32(pixels.tobytes()):08x}"
    (folder / "pillow.json").write_text(json.dumps(manifest, indent=0) + "\n")


if __name__ == "__main__":
    main()
