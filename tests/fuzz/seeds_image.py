"""Small images in each format and layout."""

import io

import numpy as np
import OpenEXR
from PIL import Image

from support.image_files import deep_png, rare_bmps, saved, tiff

MOST_BYTES = 2048
MODES = {
    "BMP": ("1", "L", "RGB", "RGBA"),
    "GIF": ("P", "RGBA"),
    "JPEG": ("L", "CMYK"),
    "PNG": ("P", "LA"),
    "TIFF": ("1", "P", "LA", "RGBA", "CMYK", "YCbCr", "F"),
    "WebP": ("RGB", "RGBA"),
}


def seeds():
    levels = np.random.default_rng(0).integers(0, 65536, (3, 5, 4), np.uint16)
    picture, exif = Image.fromarray(levels.astype(np.uint8)), Image.Exif()
    exif[0x112] = 6
    for kind, modes in MODES.items():
        yield from (saved(picture.convert(mode), kind, exif=exif) for mode in modes)
    for kind in ("GIF", "TIFF", "WebP"):
        yield saved(picture, kind, save_all=True, append_images=[picture.rotate(180)])
    yield from rare_bmps().values()
    yield from (deep_png(levels), tiff(levels, ">", planar=True, tags={338: [1]}), tiff(levels[..., :1], tiled=True))
    for compression in ("NO", "RLE", "ZIP", "PIZ", "B44", "DWAA"):
        for layout in (
            {"type": OpenEXR.scanlineimage},
            {"type": OpenEXR.tiledimage, "tiles": OpenEXR.TileDescription()},
        ):
            header, out = layout | {"compression": getattr(OpenEXR, f"{compression}_COMPRESSION")}, io.BytesIO()
            OpenEXR.File(header, {"RGBA": np.float16(levels >> 14)}).write(out)
            yield out.getvalue()
