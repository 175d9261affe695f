"""An application's Vulkan images, filled and read as NumPy arrays of [layers, rows, columns, channels]."""

import dataclasses

import numpy as np

import tenon
from support import BUILD
from support.checked import ValidationError, as_model
from tenon._faults import Unchecked
from tenon._library import Handle, check, choices, ffi, lib, new, open_library
from tenon.model import compile_desc

# The rig's declarations have Vulkan's, which the package's lack. A handle goes between the two as a void pointer.
rig_ffi, vulkan = open_library(BUILD / "libimage_rig.so", "image_rig_declarations")

SAMPLED, STORAGE = vulkan.VK_IMAGE_USAGE_SAMPLED_BIT, vulkan.VK_IMAGE_USAGE_STORAGE_BIT
MUTABLE_AND_EXTENDED = vulkan.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT | vulkan.VK_IMAGE_CREATE_EXTENDED_USAGE_BIT
CHANNELS_LAST, SRGB_MODEL = vulkan.TN_IMAGE_CHANNELS_LAST, vulkan.TN_IMAGE_SRGB_MODEL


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
INTEGER_FORMATS = {
    "rgba8_uint": Format(41, np.uint8, "rgba"),
    "rg16_sint": Format(82, np.int16, "rg"),
    "r32_uint": Format(98, np.uint32, "r"),
    "rgba32_uint": Format(107, np.uint32, "rgba"),
    "rgba32_sint": Format(108, np.int32, "rgba"),
}


def _untyped(pointer):
    return ffi.cast("void *", pointer)


class Rig(tenon.Device):
    """A device that an application has lent."""

    def __init__(self, hide=None):
        self.rig = vulkan.rig_create(True, choices("tn_hide")[hide] if hide else 0)
        self._handle = _untyped(vulkan.rig_device(self.rig))
        self._seen, self._unchecked = 0, Unchecked()

    def check_messages(self):
        seen, self._seen = self._seen, vulkan.rig_messages(self.rig)
        if self._seen > seen:
            raise ValidationError("see the standard error")

    def close(self):
        if vars(self).pop("_handle", None):
            self.check_messages()
            vulkan.rig_destroy(self.rig)

    def compile(self, model, images=(), **options):
        """`images` maps bindings to their flags."""
        desc = compile_desc({"just_in_time": False} | options)
        listed = new("tn_image_binding", [{"name": name, "flags": images[name]} for name in images])
        desc.images, desc.image_count = listed, len(images)
        pipeline = tenon.Pipeline(self, as_model(model), lib.tn_compile, desc)
        self.check_messages()
        return pipeline

    def encode(self, pipeline, **bindings):
        """Runs one pass in the application's command buffer, on Images and tensors."""
        arguments = object.__new__(tenon.Arguments)._create(lib.tn_arguments_create, pipeline)
        for name, value in bindings.items():
            check(
                (lib.tn_arguments_set_image if isinstance(value, Image) else lib.tn_arguments_set)(
                    arguments, name, value
                )
            )
        check(lib.tn_arguments_prepare(arguments))
        self.run(pipeline, arguments, tenon.Heap(lib.tn_arguments_heap_size(arguments), self))

    def run(self, pipeline, arguments, heap):
        handles = [_untyped(each._handle) for each in (pipeline, arguments, heap)]
        check(vulkan.rig_run(self.rig, *handles, 1, ffi.new("double *")))
        self.check_messages()


class Image(Handle):
    """Starts with seeded noise from 0 to 1. `part` has fields of tn_vulkan_image_desc."""

    _kind = "image"

    def __init__(self, rig, name, layers, height, width, usage=SAMPLED, like=None, **part):
        self.rig, self.format = rig, (FORMATS | INTEGER_FORMATS)[name]
        level = part.get("mip_level", 0)
        fields = {
            "struct_size": rig_ffi.sizeof("tn_vulkan_image_desc"), "format": self.format.code, "usage": usage,
            "extent": (width << level, height << level), "array_layers": layers, "layer_count": layers,
            "flags": MUTABLE_AND_EXTENDED if self.format.srgb and usage & STORAGE else 0,
        }  # fmt: skip
        self.desc = rig_ffi.new("tn_vulkan_image_desc *", fields | part)
        if like:
            self.desc.image, self.start = like.desc.image, like.start
        else:
            vulkan.rig_image_create(rig.rig, self.desc)
            noise = np.random.default_rng([height, width]).random((layers, height, width, len(self.format.order)))
            self.start = (noise * self.format.white).astype(self.format.dtype)
            self._copy(self.start, True)
        self.wrap()

    def wrap(self):
        """Gives Tenon the image, as `desc` now describes it."""
        self.close()
        self._create(lambda made: vulkan.tn_vulkan_wrap_image(self.rig._handle, self.desc, _untyped(made)))

    def _copy(self, data, is_upload):
        vulkan.rig_image_copy(self.rig.rig, self.desc, ffi.from_buffer(data), data.nbytes, is_upload)
        return data

    def read(self):
        return self._copy(np.empty_like(self.start), False)

    @property
    def colours(self):
        return self.format.decode(self.start)


class Plane(Image):
    """One plane of a 4:2:0 image: a new one, or that of `beside`. `samples` are [1, rows, columns, channels]."""

    def __init__(self, rig, name, samples, plane=0, beside=None, usage=SAMPLED, **part):
        self.rig, self.start, share = rig, np.ascontiguousarray(samples), 2 if plane else 1
        fields = {
            "struct_size": rig_ffi.sizeof("tn_vulkan_image_desc"), "format": getattr(vulkan, f"VK_FORMAT_{name}"),
            "usage": usage, "flags": MUTABLE_AND_EXTENDED, "plane": plane,
            "extent": (samples.shape[2] * share, samples.shape[1] * share),
        }  # fmt: skip
        self.desc = rig_ffi.new("tn_vulkan_image_desc *", fields | part)
        if beside:
            self.desc.image = beside.desc.image
        else:
            vulkan.rig_image_create(rig.rig, self.desc)
        self._copy(self.start, True)
        self.wrap()
