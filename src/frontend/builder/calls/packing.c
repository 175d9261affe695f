#include "frontend/builder/calls/packing.h"

#include <string.h>

#define ALIGNMENT 16

static size_t padding_after(size_t bytes) { return (ALIGNMENT - bytes % ALIGNMENT) % ALIGNMENT; }

// With NULL, it adds zeros.
static void append(packer *out, const void *data, size_t bytes) {
  if (bytes > out->capacity - out->bytes) {
    uint8_t *larger = arena_alloc(out->memory, bytes < SIZE_MAX / 2 ? out->bytes + bytes : SIZE_MAX, 2);
    if (out->bytes) memcpy(larger, out->data, out->bytes);
    out->data = larger;
    out->capacity = 2 * (out->bytes + bytes);
  }
  if (data && bytes) memcpy(out->data + out->bytes, data, bytes);
  out->bytes += bytes;
}

void pack_int(packer *out, int64_t number) { append(out, &number, sizeof number); }

void pack_bytes(packer *out, const void *data, size_t bytes) {
  pack_int(out, (int64_t)bytes);
  append(out, NULL, padding_after(out->bytes));
  append(out, data, bytes);
}

void pack_string(packer *out, const char *string) {
  pack_bytes(out, string, string ? strlen(string) + 1 : 1);
}

void pack_shape(packer *out, const tn_shape *shape) {
  pack_int(out, shape->rank);
  for (int axis = 0; axis < shape->rank; axis++) pack_int(out, shape->dims[axis]);
}

static const uint8_t *take(unpacker *in, uint64_t bytes) {
  in->has_failed |= bytes > in->bytes - in->at;
  if (in->has_failed) return NULL;
  in->at += bytes;
  return in->data + in->at - bytes;
}

int64_t unpack_int(unpacker *in) {
  int64_t number = 0;
  const uint8_t *data = take(in, sizeof number);
  if (data) memcpy(&number, data, sizeof number);
  return number;
}

int64_t unpack_between(unpacker *in, int64_t least, int64_t most) {
  int64_t number = unpack_int(in);
  in->has_failed |= number < least || number > most;
  return in->has_failed ? 0 : number;
}

size_t unpack_count(unpacker *in) {
  uint64_t count = (uint64_t)unpack_int(in);
  in->has_failed |= count > in->bytes - in->at;
  return in->has_failed ? 0 : count;
}

const void *unpack_bytes(unpacker *in, size_t *bytes) {
  *bytes = unpack_count(in);
  take(in, padding_after(in->at));
  const uint8_t *data = take(in, *bytes);
  if (!data) *bytes = 0;
  return data;
}

const char *unpack_string(unpacker *in) {
  size_t bytes;
  const char *string = unpack_bytes(in, &bytes);
  in->has_failed |= !bytes || string[bytes - 1];
  return in->has_failed ? "" : string;
}

tn_shape unpack_shape(unpacker *in) {
  tn_shape shape = {(int32_t)unpack_between(in, -1, TN_MAX_RANK)};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = unpack_int(in);
  return shape;
}
