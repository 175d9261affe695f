// An image is the size of its skeleton in 8 bytes, the skeleton, and the weights, each aligned. The skeleton
// is the model's own message, in which those tensors name a side file: all that follows it.
#include "onnx/fields.h"
#include "onnx/program.h"
#include "onnx/writer.h"

#include <inttypes.h>
#include <string.h>

static uint64_t padding_after(uint64_t bytes) { return -bytes % ONNX_IMAGE_ALIGNMENT; }

static void put_entry(wire_writer *tensor, const char *key, const char *value) {
  wire_writer entry = {tensor->memory};
  wire_put_string(&entry, ENTRY_KEY, key);
  wire_put_string(&entry, ENTRY_VALUE, value);
  wire_put_bytes(tensor, TENSOR_EXTERNAL, wire_written(&entry));
}

static void put_reference(void *context, wire_writer *tensor, wire_span elements) {
  uint64_t *offset = context;
  put_entry(tensor, "location", "image");
  put_entry(tensor, "offset", arena_format(tensor->memory, "%" PRIu64, *offset));
  wire_put_integer(tensor, TENSOR_LOCATION, LOCATION_EXTERNAL);
  *offset += elements.bytes + padding_after(elements.bytes);
}

wire_span onnx_make_skeleton(const onnx_model *model, arena *memory) {
  uint64_t offset = 0;
  return stored_rewrite(&model->stored, model->message, memory, put_reference, &offset);
}

onnx_image onnx_make_image(const onnx_model *model, arena *memory) {
  static const uint8_t zeros[ONNX_IMAGE_ALIGNMENT];
  wire_span skeleton = model->skeleton.data ? model->skeleton : onnx_make_skeleton(model, memory);
  uint64_t size = skeleton.bytes;
  onnx_piece *pieces = ARENA_NEW(memory, onnx_piece, 2 + 2 * model->stored.count);
  onnx_image image = {pieces, 2, sizeof size + size};
  pieces[0] = (onnx_piece){arena_copy(memory, &size, sizeof size), sizeof size};
  pieces[1] = (onnx_piece){skeleton.data, skeleton.bytes};
  for (size_t i = 0; i < model->stored.count; i++) {
    wire_span elements = model->stored.items[i].elements;
    size_t padding = padding_after(image.bytes);
    if (padding) pieces[image.count++] = (onnx_piece){zeros, padding};
    if (elements.bytes) pieces[image.count++] = (onnx_piece){elements.data, elements.bytes};
    image.bytes += padding + elements.bytes;
  }
  return image;
}

tn_status onnx_split_image(wire_span image, wire_span *skeleton, mapped_file *weights) {
  uint64_t size = UINT64_MAX;
  if (image.bytes >= sizeof size) memcpy(&size, image.data, sizeof size);
  if (image.bytes < sizeof size || size > image.bytes - sizeof size)
    return fail(TN_ERROR_MODEL, "the stored model is cut off or damaged");
  *skeleton = (wire_span){image.data + sizeof size, size};
  uint64_t start = sizeof size + size + padding_after(sizeof size + size);
  if (start > image.bytes) start = image.bytes;
  *weights = (mapped_file){image.data + start, image.bytes - start};
  return TN_OK;
}
