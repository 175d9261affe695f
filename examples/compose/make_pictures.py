"""Cuts the example's inputs from scikit-image's photographs, runs it, and draws the picture for the docs.

Both photographs are CC0: the coffee by Rachel Michetti, courtesy of Pikolo Espresso Bar, and the cat by
Stefan van der Walt.
"""

import subprocess
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from skimage import data

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def main() -> None:
    background = Image.fromarray(data.coffee()).crop((160, 10, 416, 220))
    source, mask = Image.new("RGB", background.size), Image.new("L", background.size)
    source.paste(Image.fromarray(data.chelsea()).resize((180, 120), Image.Resampling.LANCZOS), (36, 70))
    ImageDraw.Draw(mask).ellipse((70, 95, 178, 179), fill=255)
    inputs = {HERE / "background.png": background, HERE / "source.png": source, HERE / "mask.png": mask}
    for path, image in inputs.items():
        image.save(path, optimize=True)

    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.png")
        subprocess.run([ROOT / "build" / "examples" / "compose", *inputs, result], check=True)
        panels = [background, Image.composite(source, background, mask), Image.open(result).convert("RGB")]
    step = background.width + 8
    picture = Image.new("RGB", (step * len(panels) - 8, background.height), "white")
    for index, panel in enumerate(panels):
        picture.paste(panel, (index * step, 0))
    picture.save(ROOT / "docs" / "compose.jpg", quality=90)


if __name__ == "__main__":
    main()
