// Images as the inputs and outputs of a pass. Its first and last kernels read and write them directly.
//
//   tn_image_binding images[] = {{"input"}, {"output"}};
//   tn_compile(device, graph, TN_DESC(tn_compile_desc, .images = images, .image_count = 2), &pipeline);
//   tn_arguments_set_image(arguments, "input", frame); // from tn_vulkan_wrap_image
#ifndef TENON_IMAGE_H
#define TENON_IMAGE_H

#include <tenon/arguments.h>

#ifdef __cplusplus
extern "C" {
#endif

// A region of one mip level of an application's image.
typedef struct tn_image tn_image;

typedef enum tn_image_flag {
  // The binding is [.., H, W, C]. Without this it is [.., C, H, W], unless that C would be over 4.
  TN_IMAGE_CHANNELS_LAST = 1,
  // The model's colours are sRGB-encoded, as those of a PNG file are, and the image gives and takes linear
  // light, as a float or an _SRGB format does. Alpha is never converted.
  TN_IMAGE_SRGB_MODEL = 2,
} tn_image_flag;

// An input or an output that is an image. It has 1 to 4 channels, in the order red, green, blue, alpha
// whatever the format's own, and its leading axes count array layers. A float binding has the values that a
// shader would see; a uint8 one has 255 times those. A uint32 binding takes the _UINT formats, and an int32
// one the _SINT formats, whose stores clamp.
typedef struct tn_image_binding {
  const char *name;
  uint32_t flags; // tn_image_flag bits
} tn_image_binding;

TN_API void tn_image_retain(tn_image *image);
TN_API void tn_image_release(tn_image *image);

// As tn_arguments_set, for a binding that was compiled as an image. The region has the binding's height,
// width and layers, and the format at least its channels. An output's other channels become 0, and alpha 1.
TN_API tn_status tn_arguments_set_image(tn_arguments *arguments, const char *name, tn_image *image);
// The same for an input that is only the top left of the region, as it is under dynamic resolution. It needs
// no new view or descriptor, so the size may change in each frame.
TN_API tn_status tn_arguments_set_image_part(tn_arguments *arguments, const char *name, tn_image *image,
                                             uint32_t width, uint32_t height);

#ifdef __cplusplus
}
#endif

#endif
