// An image is the changes to the inputs (if it has any) and the skeleton, each after its size in 8 bytes, and
// then the weights, each aligned. The skeleton is the model's own message, in which those tensors name a side
// file: all that follows it.
#include "base/common/onnx_fields.h"
#include "frontend/onnx/program.h"
#include "frontend/onnx/wire.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Among the changes, an input that has an initializer is a number below every length.
#define FIRST_FED (TN_ABSENT - 1)

static uint64_t padding_after(uint64_t bytes) { return -bytes % ONNX_IMAGE_ALIGNMENT; }

static void put_entry(wire_writer *tensor, const char *key, const char *value) {
  wire_writer entry = wire_writer_in(tensor->memory);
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
  size_t lengths = model->lengths ? model->program.main.inputs.count : 0;
  int64_t *changes = ARENA_NEW(memory, int64_t, model->fed_count + lengths);
  for (size_t i = 0; i < model->fed_count; i++) changes[i] = FIRST_FED - model->fed[i];
  for (size_t i = 0; i < lengths; i++) changes[model->fed_count + i] = model->lengths[i];
  uint64_t sizes[] = {(model->fed_count + lengths) * sizeof *changes, skeleton.bytes};
  wire_writer head = wire_writer_in(memory);
  wire_put_raw(&head, (wire_span){(const uint8_t *)&sizes[0], sizeof *sizes});
  wire_put_raw(&head, (wire_span){(const uint8_t *)changes, sizes[0]});
  wire_put_raw(&head, (wire_span){(const uint8_t *)&sizes[1], sizeof *sizes});
  onnx_piece *pieces = ARENA_NEW(memory, onnx_piece, 2 + 2 * model->stored.count);
  onnx_image image = {pieces, 2, head.bytes + skeleton.bytes};
  pieces[0] = (onnx_piece){head.data, head.bytes};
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

const void *onnx_join_image(onnx_image image, arena *memory) {
  uint8_t *start = arena_alloc(memory, image.bytes + ONNX_IMAGE_ALIGNMENT, 1);
  start += padding_after((uintptr_t)start);
  for (size_t i = 0, at = 0; i < image.count; at += image.pieces[i++].bytes)
    memcpy(start + at, image.pieces[i].data, image.pieces[i].bytes);
  return start;
}

static bool take_part(wire_span image, uint64_t *at, wire_span *part) {
  uint64_t size;
  if (image.bytes - *at < sizeof size) return false;
  memcpy(&size, image.data + *at, sizeof size);
  *at += sizeof size;
  if (size > image.bytes - *at) return false;
  *part = (wire_span){image.data + *at, size};
  *at += size;
  return true;
}

tn_status onnx_split_image(wire_span image, wire_span *changes, wire_span *skeleton, byte_span *weights) {
  uint64_t at = 0;
  if (!take_part(image, &at, changes) || !take_part(image, &at, skeleton))
    return fail(TN_ERROR_MODEL, "the stored model is cut off or damaged");
  at += padding_after(at);
  if (at > image.bytes) at = image.bytes;
  *weights = (byte_span){image.data + at, image.bytes - at};
  return TN_OK;
}

static tn_status change_inputs(onnx_model *base, int64_t *changes, size_t count, onnx_model **model) {
  size_t fed = 0;
  for (; fed < count && changes[fed] <= FIRST_FED; fed++) changes[fed] = FIRST_FED - changes[fed];
  if (fed == count) return onnx_with_inputs(base, changes, fed, model);
  if (count - fed != base->summary.input_count + fed)
    return fail(TN_ERROR_MODEL, "the stored model is cut off or damaged");
  onnx_model *wider = NULL;
  if (fed) TRY(onnx_with_inputs(base, changes, fed, &wider));
  tn_status status = onnx_with_lengths(wider ? wider : base, changes + fed, model);
  onnx_free(wider);
  return status;
}

tn_status onnx_apply_changes(onnx_model *base, wire_span changes, onnx_model **model) {
  if (changes.bytes % sizeof(int64_t)) return fail(TN_ERROR_MODEL, "the stored model is cut off or damaged");
  int64_t *copy = malloc(changes.bytes);
  if (!copy) return fail(TN_ERROR_MEMORY, "out of memory");
  memcpy(copy, changes.data, changes.bytes);
  tn_status status = change_inputs(base, copy, changes.bytes / sizeof *copy, model);
  free(copy);
  return status;
}
