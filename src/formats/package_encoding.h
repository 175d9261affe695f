// Numbers, text, bytes and fields in a row, little-endian: what a built graph's section is made of.
#pragma once

#include "frontend/builder/calls/fields.h"

// Start one as `(packer){arena}`. These need an arena guard.
typedef struct packer {
  arena *memory;
  uint8_t *data;
  size_t bytes, capacity;
} packer;

void pack_int(packer *out, int64_t number);
// They are aligned to 16 bytes from the start.
void pack_bytes(packer *out, const void *data, size_t bytes);
// NULL is packed as an empty string.
void pack_string(packer *out, const char *string);
// Its rank is from -1 to TN_MAX_RANK.
void pack_shape(packer *out, const tn_shape *shape);
// Those at their defaults are left out, so an earlier release opens every package that uses nothing newer.
void pack_fields(packer *out, call_fields fields);

// Reads what may be damaged. After a failure it gives zeros and empty strings. `data` is aligned to 16 bytes.
typedef struct unpacker {
  const uint8_t *data;
  size_t bytes, at;
  bool has_failed;
} unpacker;

// Bytes with no size before them. NULL after a failure.
const void *unpack_raw(unpacker *in, uint64_t bytes);
int64_t unpack_int(unpacker *in);
double unpack_float(unpacker *in);
int64_t unpack_between(unpacker *in, int64_t least, int64_t most);
// A count of things that follow, which is therefore no more than the bytes that are left.
size_t unpack_count(unpacker *in);
const void *unpack_bytes(unpacker *in, size_t *bytes);
const char *unpack_string(unpacker *in);
tn_shape unpack_shape(unpacker *in);
// Fails unless the tensor is sound, and its data is these many bytes.
void unpack_check_tensor(unpacker *in, const tn_host_tensor *tensor, size_t bytes);
// They are checked, and point into the data and into `memory`. Needs an arena guard.
call_fields unpack_fields(unpacker *in, arena *memory);
