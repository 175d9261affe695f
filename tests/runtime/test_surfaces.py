"""Multi-planar images and their colours. The command's tests compare the filter with zimg's."""

import numpy as np
import pytest

import tenon
from support.images import STORAGE, Plane, Rig

# The 75% colour bars of yellow, cyan and blue, and their published levels.
BARS = np.float32([[0.75, 0.75, 0], [0, 0.75, 0.75], [0, 0, 0.75]])
SURFACES = {
    "G8_B8R8_2PLANE_420_UNORM": ({"colours": "bt709"}, [[168, 44, 136], [145, 147, 44], [28, 212, 120]]),
    "G8_B8_R8_3PLANE_420_UNORM": ({"colours": "bt601"}, [[162, 44, 142], [131, 156, 44], [35, 212, 114]]),
    "G10X6_B10X6R10X6_2PLANE_420_UNORM_3PACK16": (
        {"colours": "bt2020", "bits": 10, "high_bits": True},
        [[682, 176, 539], [548, 606, 176], [103, 848, 485]],
    ),
}
WIDTH, HEIGHT, INSIDE = 48, 6, [8, 24, 40]


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


def planes_of(rig, name, levels, **options):
    """Three bars, as a list of planes."""
    samples = np.uint16(levels) << 6 if "10" in name else np.uint8(levels)
    luma = np.broadcast_to(samples[:, :1].repeat(WIDTH // 3, 0), (1, HEIGHT, WIDTH, 1))
    chroma = np.broadcast_to(samples[:, 1:].repeat(WIDTH // 6, 0), (1, HEIGHT // 2, WIDTH // 2, 2))
    first = Plane(rig, name, luma, **options)
    rest = np.split(chroma, 2 if "3PLANE" in name else 1, -1)
    return [first, *(Plane(rig, name, part, i + 1, first, **options) for i, part in enumerate(rest))]


@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize("name", SURFACES)
def test_a_surface_is_read_and_written(rig, name, precision):
    options, levels = SURFACES[name]
    sources, targets = planes_of(rig, name, levels), planes_of(rig, name, np.zeros((3, 3)), usage=STORAGE)
    g, yuv = tenon.Graph(rig), tenon.Yuv(**options, normalised=True)
    luma, *chroma = (g.input(f"x{i}", np.moveaxis(x.start, 3, 1).shape) for i, x in enumerate(sources))
    picture = yuv.picture(luma, tenon.ops.concat(chroma, 1))
    made = yuv.chroma(picture)
    results = [yuv.luma(picture), *([made[:, :1], made[:, 1:]] if len(chroma) == 2 else [made])]
    g.output("rgb", picture)
    for i, result in enumerate(results):
        g.output(f"y{i}", result)
    images = {f"{side}{i}": x for side, each in (("x", sources), ("y", targets)) for i, x in enumerate(each)}
    rgb = tenon.Tensor(np.zeros((1, 3, HEIGHT, WIDTH), np.float32), rig)
    rig.encode(rig.compile(g, dict.fromkeys(images, 0), precision=precision), rgb=rgb, **images)

    np.testing.assert_allclose(rgb.numpy()[0, :, 3, INSIDE], BARS, atol=1.5 / 2 ** options.get("bits", 8))
    np.testing.assert_array_equal(targets[0].read(), sources[0].start)
    for source, target in zip(sources[1:], targets[1:], strict=True):
        np.testing.assert_array_equal(target.read()[:, :, 4::8], source.start[:, :, 4::8])


@pytest.mark.parametrize(
    ("part", "words"),
    [({"plane": 2}, "no plane 2"), ({"flags": 0}, "MUTABLE_FORMAT"), ({"region": ((1, 0), (2, 2))}, "share their")],
)
def test_what_a_plane_refuses(rig, part, words):
    luma = Plane(rig, "G8_B8R8_2PLANE_420_UNORM", np.zeros((1, 4, 4, 1), np.uint8))
    for field, value in part.items():
        setattr(luma.desc, field, value)
    with pytest.raises(tenon.ArgumentError, match=words):
        luma.wrap()


def test_sizes_may_be_open_and_must_fit(cpu_device):
    g = tenon.Graph(cpu_device)
    luma, chroma = g.input("luma", (1, 1, "h", "w"), np.uint8), g.input("chroma", (1, 2, "a", "b"), np.uint8)
    g.output("rgb", tenon.Yuv().picture(luma, chroma))
    pipeline = g.compile()
    blue = np.full((1, 1, 3, 5), 28, np.uint8), np.uint8([212, 120]).repeat(6).reshape(1, 2, 2, 3)
    np.testing.assert_allclose(pipeline(*blue)[0, :, 2, 4], BARS[2], atol=1.5 / 256)
    with pytest.raises(tenon.ArgumentError, match=r"chroma is \[1, 2, 2, 3\], not \[1, 2, 1, 3\]"):
        pipeline(blue[0], blue[1][:, :, :1])
