"""Between the planes of a video surface and RGB, in a built graph."""

from typing import Literal

from ._library import struct
from .value import Value

Site = Literal["usual", "first", "middle", "last"]


class Yuv:
    """The fields of tn_yuv_desc, whose header gives the shapes. Pairs have the columns first.

    With `normalised`, the planes that are made are fp32 from 0 to 1, as an image takes them.
    """

    def __init__(
        self,
        colours: Literal["bt709", "bt601", "bt2020", "fcc", "smpte240", "gbr"] = "bt709",
        *,
        bits: int = 8,
        full_range: bool = False,
        high_bits: bool = False,
        shares: tuple[int, int] = (2, 2),
        sites: tuple[Site, Site] = ("usual", "usual"),
        normalised: bool = False,
    ) -> None:
        self._desc = struct(
            "tn_yuv_desc",
            colours=colours,
            bits=bits,
            is_full_range=full_range,
            has_high_bits=high_bits,
            share_x=shares[0],
            share_y=shares[1],
            site_x=sites[0],
            site_y=sites[1],
            type="f32" if normalised else "none",
        )

    def picture(self, luma: Value, chroma: Value | None = None) -> Value:
        return luma.graph._add("tn_from_yuv", luma, 0 if chroma is None else chroma, self._desc)

    def luma(self, picture: Value) -> Value:
        return picture.graph._add("tn_to_luma", picture, self._desc)

    def chroma(self, picture: Value) -> Value:
        return picture.graph._add("tn_to_chroma", picture, self._desc)

    def resized_chroma(self, luma: Value, chroma: Value, picture: Value) -> Value:
        """The chroma that goes with a picture that a model has made of `luma` alone."""
        return luma.graph._add("tn_resize_chroma", luma, chroma, picture, self._desc)
