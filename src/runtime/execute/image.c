#include "runtime/execute/image.h"

#include "ir/shape.h"
#include "plan/texels.h"
#include "runtime/pipeline/profiles.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(tn_vulkan_image_desc) == END_OF(tn_vulkan_image_desc, plane), "it ends in padding");

static size_t find_port(const tn_graph *graph, const char *name) {
  size_t index = 0, count = graph->info.input_count + graph->info.output_count;
  while (index < count && strcmp(graph->ports[index].name, name) != 0) index++;
  return index;
}

static tn_status check_option(const tn_graph *graph, const tn_image_binding *images, size_t index) {
  const char *name = images ? images[index].name : NULL;
  if (!name) return fail(TN_ERROR_ARGUMENT, "the name of image %zu is NULL", index);
  if (find_port(graph, name) == graph->info.input_count + graph->info.output_count)
    return fail(TN_ERROR_ARGUMENT, "the model has no input or output \"%s\" to be an image", name);
  if (images[index].flags & ~(uint32_t)(TN_IMAGE_CHANNELS_LAST | TN_IMAGE_SRGB_MODEL))
    return fail(TN_ERROR_ARGUMENT, "image \"%s\" has flags that are no tn_image_flag", name);
  for (size_t i = 0; i < index; i++)
    if (strcmp(images[i].name, name) == 0)
      return fail(TN_ERROR_ARGUMENT, "image \"%s\" is listed twice", name);
  return TN_OK;
}

tn_status images_take_options(tn_pipeline *pipeline, const tn_image_binding *images, size_t count) {
  if (count == 0) return TN_OK;
  for (size_t i = 0; i < count; i++) TRY(check_option(pipeline->graph, images, i));
  tn_image_binding *copies = arena_copy(&pipeline->memory, images, count * sizeof *images);
  for (size_t i = 0; i < count; i++) copies[i].name = arena_string(&pipeline->memory, images[i].name);
  pipeline->options.images = copies;
  pipeline->options.image_count = count;
  pipeline->options.target.units &= DEVICE_UNITS;
  if (pipeline->options.target.units & TN_UNIT_GPU) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "\"%s\" is an image, which needs the gpu unit. Allow it.", images->name);
}

const tn_image_binding *pipeline_image(const tn_pipeline *pipeline, size_t binding) {
  for (size_t i = 0; i < pipeline->options.image_count; i++)
    if (find_port(pipeline->graph, pipeline->options.images[i].name) == binding)
      return &pipeline->options.images[i];
  return NULL;
}

tn_status images_check_none(const tn_pipeline *pipeline) {
  if (pipeline->options.image_count == 0) return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "\"%s\" was compiled as an image, which is not in host memory. Use an argument table.",
              pipeline->options.images->name);
}

static void clear_image(void *self) {
  tn_image *image = self;
  vulkan_image_destroy(image->tensor.base.device->vulkan, &image->vulkan);
}

tn_status tn_vulkan_wrap_image(tn_device *device, const tn_vulkan_image_desc *desc, tn_image **image) {
  CLEAR_RESULT(image);
  tn_vulkan_image_desc given;
  TRY(device_check(device));
  if (!device->vulkan) return fail(TN_ERROR_ARGUMENT, "the cpu device has no Vulkan objects");
  TRY(DESC_READ(tn_vulkan_image_desc, desc, &given));
  tn_image *made = object_create(sizeof *made, clear_image, device);
  if (!made) return TN_ERROR_MEMORY;
  made->tensor.is_image = true;
  made->tensor.memory.range.address = vulkan_image_base(&made->vulkan);
  tn_status status = vulkan_image_create(device->vulkan, &given, &made->vulkan);
  return OBJECT_FINISH(status, made, image);
}

void tn_image_retain(tn_image *image) { object_retain(image); }
void tn_image_release(tn_image *image) { object_release(image); }

// The shape that the image gives an input. What the model fixes stays, so that a mismatch can be named.
static tn_shape input_shape(const tn_port *port, const tn_binding *compiled, uint32_t flags,
                            const vulkan_image *image) {
  tn_shape shape = compiled->shape;
  if (shape.rank < 3) shape = (tn_shape){4, {-1, -1, -1, -1}};
  int first = shape.rank - 3;
  bool last = flags & TN_IMAGE_CHANNELS_LAST || shape.dims[first] > TEXEL_CHANNELS ||
              (shape.dims[first] < 0 && shape.dims[first + 2] > 0 && shape.dims[first + 2] <= TEXEL_CHANNELS);
  int channel = last ? first + 2 : first, row = last ? first : first + 1;
  const VkExtent2D *extent = &image->desc.region.extent;
  if (shape.dims[channel] < 0) shape.dims[channel] = image->channels;
  int64_t given[TN_MAX_RANK];
  for (int axis = 0; axis < shape.rank; axis++) given[axis] = axis == 0 ? image->desc.layer_count : 1;
  given[row] = extent->height;
  given[row + 1] = extent->width;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axis != channel && (port->shape.rank != shape.rank || port->shape.dims[axis] < 0))
      shape.dims[axis] = given[axis];
  return shape;
}

static tn_status check_fit(const vulkan_image *image, const tn_shape *shape, uint32_t flags,
                           bool may_be_larger) {
  image_axes axes = image_axes_of(shape, flags);
  int64_t width = image->desc.region.extent.width, height = image->desc.region.extent.height,
          layers = image->desc.layer_count;
  if (axes.channels > image->channels)
    return fail(TN_ERROR_ARGUMENT, "it has %" PRId64 " channels, and the image's format has %d",
                axes.channels, image->channels);
  if (may_be_larger ? width >= axes.width && height >= axes.height && layers >= axes.layers
                    : width == axes.width && height == axes.height && layers == axes.layers)
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "it is %" PRId64 "x%" PRId64 "x%" PRId64
              " (width, height, layers), and the image's region is %" PRId64 "x%" PRId64 "x%" PRId64,
              axes.width, axes.height, axes.layers, width, height, layers);
}

static const char *name_kind(tn_type integers) {
  return integers == TN_TYPE_U32 ? "UINT" : integers == TN_TYPE_I32 ? "SINT" : "float or normalised";
}

static tn_status check_kind(const vulkan_image *image, tn_type type) {
  if (image->integers == image_integers(type)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "it is %s, which takes a %s format, and the image has a %s one",
              tn_type_name(type), name_kind(image_integers(type)), name_kind(image->integers));
}

static tn_status take_part(const tn_binding *binding, VkExtent2D part, VkExtent2D *whole) {
  if (binding->is_output)
    return fail(TN_ERROR_ARGUMENT,
                "only an input is given a part. A result fills the top left of its region.");
  if (!part.width || !part.height || part.width > whole->width || part.height > whole->height)
    return fail(TN_ERROR_ARGUMENT, "a part of %ux%u is not within the image's region of %ux%u", part.width,
                part.height, whole->width, whole->height);
  *whole = part;
  return TN_OK;
}

// Sets `shape` for an input. `part` is NULL for the whole region.
static tn_status check_image(const tn_pipeline *pipeline, const tn_binding *binding, const tn_image *image,
                             const VkExtent2D *part, tn_shape *shape) {
  const tn_image_binding *declared = pipeline_image(pipeline, binding->index);
  if (!declared)
    return fail(TN_ERROR_ARGUMENT, "it was compiled as a tensor. List it among the compile's `images`.");
  if (!image) return TN_OK;
  TRY(object_check_on(image, "image", pipeline->base.device));
  vulkan_image used = image->vulkan, *vulkan = &used;
  if (part) TRY(take_part(binding, *part, &used.desc.region.extent));
  const char *why_not = binding->is_output ? vulkan->write_obstacle : vulkan->read_obstacle;
  if (why_not) return fail(TN_ERROR_ARGUMENT, "the image won't do, as %s", why_not);
  if (binding->type != TN_TYPE_NONE) TRY(check_kind(vulkan, binding->type));
  if (pipeline_takes_one_shape(pipeline)) {
    *shape = binding->shape;
  } else if (binding->is_output) {
    return TN_OK;
  } else {
    *shape = input_shape(&pipeline->graph->ports[binding->index], binding, declared->flags, vulkan);
    uint64_t bytes;
    TRY(input_check(&pipeline->graph->ports[binding->index], binding->type, shape, &bytes));
  }
  return check_fit(vulkan, shape, declared->flags, false);
}

static tn_status set_image(tn_arguments *arguments, const char *name, tn_image *image,
                           const VkExtent2D *part) {
  TRY(object_check(arguments, "argument table"));
  const tn_binding *binding = tn_pipeline_find_binding(arguments->pipeline, name);
  if (!binding) return TN_ERROR_ARGUMENT;
  tn_shape shape = {0};
  TRY(fail_context(check_image(arguments->pipeline, binding, image, part, &shape), "%s \"%s\"",
                   binding->is_output ? "output" : "input", name));
  arguments_put(arguments, binding, image ? &image->tensor : NULL, &shape);
  return TN_OK;
}

tn_status tn_arguments_set_image(tn_arguments *arguments, const char *name, tn_image *image) {
  return set_image(arguments, name, image, NULL);
}

tn_status tn_arguments_set_image_part(tn_arguments *arguments, const char *name, tn_image *image,
                                      uint32_t width, uint32_t height) {
  return set_image(arguments, name, image, &(VkExtent2D){width, height});
}

static const vulkan_image *image_at(const tn_arguments *arguments, size_t index) {
  const tn_tensor *tensor = arguments->tensors[index];
  return tensor && tensor->is_image ? &((const tn_image *)tensor)->vulkan : NULL;
}

tn_status image_check_output(const tn_arguments *arguments, const tn_binding *output) {
  const vulkan_image *image = image_at(arguments, output->index);
  uint32_t flags = pipeline_image(arguments->pipeline, output->index)->flags;
  TRY(fail_context(check_kind(image, output->type), "output \"%s\"", output->name));
  TRY(fail_context(check_fit(image, &output->shape, flags, true), "output \"%s\"", output->name));
  for (const tn_binding *other = arguments->chosen->bindings; other < output; other++)
    if (image_at(arguments, other->index) && vulkan_images_overlap(image, image_at(arguments, other->index)))
      return fail(TN_ERROR_ARGUMENT, "output \"%s\" overlaps %s \"%s\". Give it an image of its own.",
                  output->name, other->is_output ? "output" : "input", other->name);
  return TN_OK;
}
