"""An application's Vulkan images, filled and read as NumPy arrays of [layers, rows, columns, channels]."""

import ctypes
import dataclasses
from ctypes import c_char_p, c_int, c_int32, c_uint32, c_uint64, c_void_p

import numpy as np

from support import Device, ValidationError, abi
from support.abi import Handle, Shape, call, check

SAMPLED, STORAGE = 4, 8
MUTABLE_AND_EXTENDED = 0x108
CHANNELS_LAST, SRGB_MODEL = 1, 2

ImageBinding = abi.struct(name=c_char_p, flags=c_uint32)
image_desc = abi.description(
    image=c_uint64, format=c_int, width=c_uint32, height=c_uint32, array_layers=c_uint32, usage=c_uint32,
    flags=c_uint32, region=c_int32 * 4, mip_level=c_uint32, first_layer=c_uint32, layer_count=c_uint32,
    read_layout=c_int,
)  # fmt: skip


def to_srgb(x):
    return np.where(x > 0.0031308, 1.055 * np.maximum(x, 0) ** (1 / 2.4) - 0.055, 12.92 * x)


def from_srgb(x):
    return np.where(x > 0.04045, ((np.maximum(x, 0) + 0.055) / 1.055) ** 2.4, x / 12.92)


@dataclasses.dataclass(frozen=True)
class Format:
    code: int
    dtype: type
    order: str
    srgb: bool = False

    @property
    def white(self):
        return np.iinfo(self.dtype).max if np.issubdtype(self.dtype, np.integer) else 1

    def decode(self, stored):
        """What a shader sees, in the order red, green, blue, alpha."""
        colours = stored[..., [self.order.index(c) for c in "rgba"[: len(self.order)]]] / np.float32(self.white)
        if self.srgb:
            colours[..., :3] = from_srgb(colours[..., :3])
        return colours

    def encode(self, colours):
        """What a store of these colours leaves, before it is rounded."""
        full = np.broadcast_to(np.float32([0, 0, 0, 1]), (*colours.shape[:-1], 4)).copy()
        full[..., : colours.shape[-1]] = colours
        if self.srgb:
            full[..., :3] = to_srgb(full[..., :3])
        full = full[..., ["rgba".index(c) for c in self.order]]
        return full if self.white == 1 else full.clip(0, 1) * self.white


FORMATS = {
    "r8": Format(9, np.uint8, "r"),
    "rgba8": Format(37, np.uint8, "rgba"),
    "rgba8_srgb": Format(43, np.uint8, "rgba", True),
    "bgra8": Format(44, np.uint8, "bgra"),
    "bgra8_srgb": Format(50, np.uint8, "bgra", True),
    "rg16f": Format(83, np.float16, "rg"),
    "rgba16": Format(91, np.uint16, "rgba"),
    "rgba16f": Format(97, np.float16, "rgba"),
    "r32f": Format(100, np.float32, "r"),
    "rgba32f": Format(109, np.float32, "rgba"),
    "depth32": Format(126, np.float32, "r"),
}


class Rig(Device):
    """A device that an application has lent."""

    def __init__(self, hide=0):
        self.library = ctypes.CDLL(str(abi.LIBRARY.with_name("libimage_rig.so")))
        self.library.rig_create.restype = self.library.rig_device.restype = c_void_p
        self.rig = c_void_p(self.library.rig_create(True, int(hide)))
        self._as_parameter_ = c_void_p(self.library.rig_device(self.rig))
        self._seen = 0

    def check_messages(self):
        seen, self._seen = self._seen, self.library.rig_messages(self.rig)
        if self._seen > seen:
            raise ValidationError("see the standard error")

    def close(self):
        if self.rig:
            self.check_messages()
            self.library.rig_destroy(self.rig)
            self.rig = None

    __del__ = close

    def compile(self, model, images=None, **options):
        """`images` maps bindings to their flags."""
        listed = abi.array(ImageBinding, [ImageBinding(name.encode(), flags) for name, flags in (images or {}).items()])
        return super().compile(model, images=ctypes.addressof(listed), image_count=len(listed), **options)

    def tensor(self, x):
        desc = abi.tensor_desc(type=abi.TYPES[x.dtype], shape=Shape.of(x.shape), data=x.ctypes.data)
        return Handle("tensor", "tn_tensor_create", self, desc)

    def encode(self, pipeline, **bindings):
        """Runs one pass in the application's command buffer, on Images and tensors."""
        arguments = Handle("arguments", "tn_arguments_create", pipeline)
        for name, value in bindings.items():
            check("tn_arguments_set_image" if isinstance(value, Image) else "tn_arguments_set", arguments,
                  name.encode(), value)  # fmt: skip
        check("tn_arguments_prepare", arguments)
        heap = Handle("heap", "tn_heap_create", self, call("tn_arguments_heap_size", arguments))
        status = self.library.rig_run(self.rig, pipeline, arguments, heap, 1, ctypes.byref(ctypes.c_double()))
        if status:
            raise abi.TenonError(status, call("tn_last_error").decode())
        self.check_messages()


class Image(Handle):
    """Starts with seeded noise from 0 to 1. `part` has fields of tn_vulkan_image_desc."""

    def __init__(self, rig, name, layers, height, width, usage=SAMPLED, like=None, **part):
        self.rig, self.format = rig, FORMATS[name]
        level = part.get("mip_level", 0)
        self.desc = image_desc(
            format=self.format.code, width=width << level, height=height << level, array_layers=layers, usage=usage,
            flags=MUTABLE_AND_EXTENDED if self.format.srgb and usage & STORAGE else 0, **{"layer_count": layers} | part,
        )  # fmt: skip
        if like:
            self.desc.image, self.start = like.desc.image, like.start
        else:
            rig.library.rig_image_create(rig.rig, ctypes.byref(self.desc))
            noise = np.random.default_rng([height, width]).random((layers, height, width, len(self.format.order)))
            self.start = (noise * self.format.white).astype(self.format.dtype)
            self._copy(self.start, True)
        super().__init__("image", "tn_vulkan_wrap_image", rig, self.desc)

    def _copy(self, data, is_upload):
        self.rig.library.rig_image_copy(
            self.rig.rig, ctypes.byref(self.desc), c_void_p(data.ctypes.data), ctypes.c_size_t(data.nbytes), is_upload
        )
        return data

    def read(self):
        return self._copy(np.empty_like(self.start), False)

    @property
    def colours(self):
        return self.format.decode(self.start)
