#include "formats/safetensors.h"

#include "base/limit.h"
#include "base/type.h"
#include "ir/shape.h"
#include "runtime/objects/object.h"

#include <jansson.h>
#include <string.h>

#define LENGTH_BYTES sizeof(uint64_t)

static const char *const type_names[TYPE_COUNT] = {
    [TN_TYPE_NONE] = "",   [TN_TYPE_F32] = "F32",   [TN_TYPE_F16] = "F16", [TN_TYPE_BF16] = "BF16",
    [TN_TYPE_F64] = "F64", [TN_TYPE_BOOL] = "BOOL", [TN_TYPE_I8] = "I8",   [TN_TYPE_I16] = "I16",
    [TN_TYPE_I32] = "I32", [TN_TYPE_I64] = "I64",   [TN_TYPE_U8] = "U8",   [TN_TYPE_U16] = "U16",
    [TN_TYPE_U32] = "U32", [TN_TYPE_U64] = "U64"};

// A variable's name may hold any bytes, and a checkpoint has them as they are, but jansson takes only UTF-8.
// So for jansson each byte outside ASCII is a private character, from U+10FF80 on, which starts with these.
#define PRIVATE "\xF4\x8F"

static char *hide_bytes(const char *text, size_t *length, arena *memory) {
  size_t hidden = 0;
  for (size_t i = 0; i < *length; i++) hidden += (uint8_t)text[i] >> 7;
  char *copy = arena_alloc(memory, *length + 3 * hidden + 1, 1), *end = copy;
  for (const uint8_t *at = (const uint8_t *)text; at < (const uint8_t *)text + *length; at++) {
    if (*at >= 0x80) {
      memcpy(end, (char[]){PRIVATE[0], PRIVATE[1], (char)(0xBC | *at >> 6)}, 3);
      end += 3;
    }
    *end++ = (char)(*at >= 0x80 ? *at & 0xBF : *at);
  }
  *length += 3 * hidden;
  return copy;
}

// In place, in valid UTF-8.
static char *restore_bytes(char *text) {
  char *end = text;
  for (const char *at = text; *at; at++) {
    bool is_hidden = strncmp(at, PRIVATE, 2) == 0 && (uint8_t)at[2] >= 0xBE;
    *end++ = (char)(is_hidden ? (at[2] & 3) << 6 | (at[3] & 0x3F) : *at);
    at += is_hidden ? 3 : 0;
  }
  *end = 0;
  return text;
}

// jansson's memory is no arena's, so it is freed outside a guard of its own.
typedef struct header {
  json_t *json;
  arena *memory;
  host_tensors tensors;        // to write
  safetensors_entries entries; // that were read
  byte_span head;
  uint64_t file_bytes;
} header;

static tn_status work_on(header *h, tn_status (*work)(void *context)) {
  tn_status status = arena_guard(work, h);
  json_decref(h->json);
  return status;
}

static tn_status no_memory(void) { return fail(TN_ERROR_MEMORY, "the host has no memory left"); }

static tn_status write_header(void *context) {
  header *h = context;
  json_int_t offset = 0;
  for (size_t i = 0; i < h->tensors.count; i++) {
    const tn_host_tensor *t = &h->tensors.items[i];
    const char *name = hide_bytes(t->name, &(size_t){strlen(t->name)}, h->memory);
    json_int_t end = offset + shape_elements(&t->shape) * (json_int_t)tn_type_size(t->type);
    json_t *entry =
        json_pack("{s:s, s:[], s:[II]}", "dtype", type_names[t->type], "shape", "data_offsets", offset, end);
    if (json_object_set_new(h->json, name, entry) != 0) return no_memory();
    for (int axis = 0; axis < t->shape.rank; axis++)
      if (json_array_append_new(json_object_get(entry, "shape"), json_integer(t->shape.dims[axis])) != 0)
        return no_memory();
    offset = end;
  }
  size_t length = json_dumpb(h->json, NULL, 0, JSON_COMPACT);
  char *head = arena_alloc(h->memory, length + 2 * LENGTH_BYTES, 1), *text = head + LENGTH_BYTES;
  if (!length || json_dumpb(h->json, text, length, JSON_COMPACT) != length) return no_memory();
  for (length = strlen(restore_bytes(text)); length % LENGTH_BYTES;) text[length++] = ' ';
  for (size_t i = 0; i < LENGTH_BYTES; i++) head[i] = (char)((uint64_t)length >> 8 * i);
  h->head = (byte_span){(const uint8_t *)head, LENGTH_BYTES + length};
  return TN_OK;
}

tn_status safetensors_head(const host_tensors *tensors, arena *memory, byte_span *head) {
  header h = {json_object(), memory, *tensors};
  TRY(work_on(&h, write_header));
  *head = h.head;
  return TN_OK;
}

static tn_status not_safetensors(const char *cause) {
  return fail(TN_ERROR_MODEL, "its header is not that of a safetensors file: %s", cause);
}

static bool read_sizes(const json_t *list, tn_shape *sizes) {
  if (!json_is_array(list) || json_array_size(list) > TN_MAX_RANK) return false;
  *sizes = (tn_shape){(int32_t)json_array_size(list)};
  for (int i = 0; i < sizes->rank; i++) {
    const json_t *size = json_array_get(list, (size_t)i);
    sizes->dims[i] = json_integer_value(size);
    if (!json_is_integer(size) || sizes->dims[i] < 0) return false;
  }
  return true;
}

static tn_status read_tensor(const header *h, json_t *entry, safetensors_entry *found) {
  tn_host_tensor *tensor = &found->tensor;
  const char *type = json_string_value(json_object_get(entry, "dtype"));
  tn_shape offsets;
  if (!type || json_object_size(entry) != 3 || !read_sizes(json_object_get(entry, "shape"), &tensor->shape) ||
      !read_sizes(json_object_get(entry, "data_offsets"), &offsets) || offsets.rank != 2)
    return fail_context(not_safetensors("a tensor has a dtype, a shape and two data_offsets"),
                        "tensor \"%s\"", tensor->name);
  for (int known = 0; known < TYPE_COUNT; known++)
    if (strcmp(type_names[known], type) == 0) tensor->type = (tn_type)known;
  if (!tensor->type) return TN_OK;
  uint64_t bytes, begin = (uint64_t)offsets.dims[0], end = (uint64_t)offsets.dims[1];
  if (tensor_bytes(tensor->type, &tensor->shape, &bytes) != TN_OK || begin + bytes != end)
    return fail(TN_ERROR_MODEL, "the offsets of tensor \"%s\" don't fit its shape", tensor->name);
  if (end > h->file_bytes - h->head.bytes)
    return fail(TN_ERROR_MODEL, "the file ends before tensor \"%s\" does", tensor->name);
  found->offset = h->head.bytes + begin;
  return TN_OK;
}

static tn_status explain_failure(char *text, const json_error_t *error) {
  if (!*error->text) return no_memory();
  if (json_error_code(error) != json_error_duplicate_key || error->position <= 0)
    return not_safetensors(error->text);
  // The position is past the key's closing quote.
  text[error->position - 1] = 0;
  char *quote = strrchr(text, '"');
  return fail(TN_ERROR_MODEL, "it has two tensors named \"%s\", or that key twice",
              quote ? restore_bytes(quote + 1) : "");
}

static tn_status read_header(void *context) {
  header *h = context;
  const char *stored = (const char *)h->head.data + LENGTH_BYTES;
  size_t length = h->head.bytes - LENGTH_BYTES, values = 1;
  for (size_t i = 0; i < length; i++) values += stored[i] && strchr(",[{", stored[i]);
  TRY(limit_check(LIMIT_FIELDS, values, "its header has"));
  char *text = hide_bytes(stored, &length, h->memory);
  json_error_t error;
  h->json = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
  if (!h->json) return explain_failure(text, &error);
  if (!json_is_object(h->json)) return not_safetensors("it is a list");
  const char *name;
  json_t *entry;
  json_object_foreach(h->json, name, entry) {
    if (strcmp(name, SAFETENSORS_METADATA) == 0) continue;
    safetensors_entry found = {{restore_bytes(arena_string(h->memory, name))}};
    TRY(read_tensor(h, entry, &found));
    ARRAY_PUSH(h->memory, h->entries, found);
  }
  return TN_OK;
}

tn_status safetensors_measure_head(const uint8_t *start, uint64_t file_bytes, uint64_t *head_bytes) {
  uint64_t length = 0;
  for (size_t i = 0; i < LENGTH_BYTES && i < file_bytes; i++) length |= (uint64_t)start[i] << 8 * i;
  if (file_bytes < LENGTH_BYTES || length > file_bytes - LENGTH_BYTES)
    return fail(TN_ERROR_MODEL, "it is not a safetensors file, or it is cut short");
  *head_bytes = LENGTH_BYTES + length;
  return TN_OK;
}

tn_status safetensors_read(byte_span head, uint64_t file_bytes, arena *memory, safetensors_entries *entries) {
  header h = {.memory = memory, .head = head, .file_bytes = file_bytes};
  TRY(work_on(&h, read_header));
  *entries = h.entries;
  return TN_OK;
}
