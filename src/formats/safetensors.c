#include "formats/safetensors.h"

#include "base/number.h"
#include "base/text.h"
#include "base/type.h"
#include "ir/shape.h"
#include "runtime/objects/object.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_BYTES sizeof(uint64_t)

static const char *const type_names[TYPE_COUNT] = {
    [TN_TYPE_NONE] = "",   [TN_TYPE_F32] = "F32",   [TN_TYPE_F16] = "F16", [TN_TYPE_BF16] = "BF16",
    [TN_TYPE_F64] = "F64", [TN_TYPE_BOOL] = "BOOL", [TN_TYPE_I8] = "I8",   [TN_TYPE_I16] = "I16",
    [TN_TYPE_I32] = "I32", [TN_TYPE_I64] = "I64",   [TN_TYPE_U8] = "U8",   [TN_TYPE_U16] = "U16",
    [TN_TYPE_U32] = "U32", [TN_TYPE_U64] = "U64"};

static void add_quoted(text *out, const char *string) {
  text_add(out, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\')
      text_format(out, "\\u%04x", *c);
    else
      text_format(out, "%c", *c);
  }
  text_add(out, "\"");
}

const void *safetensors_head(const host_tensors *tensors, arena *memory, size_t *bytes) {
  text out = {.memory = memory};
  text_format(&out, "%*s{", (int)LENGTH_BYTES, "");
  uint64_t offset = 0;
  for (size_t i = 0; i < tensors->count; i++) {
    const tn_host_tensor *t = &tensors->items[i];
    uint64_t end = offset + (uint64_t)shape_elements(&t->shape) * tn_type_size(t->type);
    if (i) text_add(&out, ",");
    add_quoted(&out, t->name);
    text_format(&out, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}",
                type_names[t->type], shape_describe(&t->shape).chars, offset, end);
    offset = end;
  }
  text_add(&out, "}");
  while (out.length % LENGTH_BYTES) text_add(&out, " ");
  for (size_t i = 0; i < LENGTH_BYTES; i++)
    out.chars[i] = (char)((uint64_t)(out.length - LENGTH_BYTES) >> 8 * i);
  *bytes = out.length;
  return out.chars;
}

// After a failure, nothing more is taken.
typedef struct reader {
  const uint8_t *at, *end;
  arena *memory;
  bool has_failed;
} reader;

static void skip_spaces(reader *in) {
  while (in->at < in->end && *in->at && strchr(" \t\r\n", *in->at)) in->at++;
}

static bool take(reader *in, const char *word) {
  skip_spaces(in);
  size_t length = strlen(word);
  if (in->has_failed || (size_t)(in->end - in->at) < length || memcmp(in->at, word, length) != 0)
    return false;
  in->at += length;
  return true;
}

static void expect(reader *in, const char *word) { in->has_failed |= !take(in, word); }

static uint8_t next_byte(reader *in) {
  in->has_failed |= in->at == in->end;
  return in->has_failed ? 0 : *in->at++;
}

static uint32_t read_hex(reader *in) {
  char digits[5] = "";
  for (int i = 0; i < 4; i++) {
    uint8_t digit = next_byte(in);
    in->has_failed |= !isxdigit(digit);
    digits[i] = (char)digit;
  }
  return (uint32_t)strtoul(digits, NULL, 16);
}

static void add_utf8(text *out, uint32_t code) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text_format(out, "%c", (int)(leads[more] | code >> 6 * more));
  while (more--) text_format(out, "%c", (int)(0x80 | (code >> 6 * more & 0x3f)));
}

// 0 if it is malformed.
static uint32_t read_escape(reader *in) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  uint8_t letter = next_byte(in);
  if (letter != 'u') {
    const char *found = letter ? strchr(letters, letter) : NULL;
    return found ? (uint32_t)meanings[found - letters] : 0;
  }
  uint32_t code = read_hex(in);
  if (code < 0xd800 || code > 0xdfff) return code;
  if (code >= 0xdc00 || next_byte(in) != '\\' || next_byte(in) != 'u') return 0;
  uint32_t trail = read_hex(in);
  return trail >> 10 == 0xdc00 >> 10 ? 0x10000 + ((code & 0x3ff) << 10 | (trail & 0x3ff)) : 0;
}

static const char *read_string(reader *in) {
  text out = {.memory = in->memory};
  expect(in, "\"");
  for (uint8_t c = next_byte(in); !in->has_failed && c != '"'; c = next_byte(in)) {
    uint32_t code = c == '\\' ? read_escape(in) : c;
    in->has_failed |= !code;
    if (c == '\\')
      add_utf8(&out, code);
    else
      text_format(&out, "%c", c);
  }
  return text_string(&out);
}

static int64_t read_number(reader *in) {
  skip_spaces(in);
  in->has_failed |= in->at == in->end || !isdigit(*in->at);
  int64_t number = 0;
  while (!in->has_failed && in->at < in->end && isdigit(*in->at))
    in->has_failed |= !checked_mul(number, 10, &number) || !checked_add(number, *in->at++ - '0', &number);
  return number;
}

// True if another item of an array or an object follows. `brackets` is "[]" or "{}".
static bool has_item(reader *in, const char *brackets, size_t index) {
  if (!index) expect(in, (char[]){brackets[0], 0});
  if (take(in, brackets + 1)) return false;
  if (index) expect(in, ",");
  return !in->has_failed;
}

// NULL after the last.
static const char *read_key(reader *in, size_t index) {
  if (!has_item(in, "{}", index)) return NULL;
  const char *key = read_string(in);
  expect(in, ":");
  return key;
}

static tn_shape read_numbers(reader *in) {
  tn_shape list = {0};
  while (has_item(in, "[]", (size_t)list.rank)) {
    in->has_failed |= list.rank == TN_MAX_RANK;
    if (!in->has_failed) list.dims[list.rank++] = read_number(in);
  }
  return list;
}

static void skip_metadata(reader *in) {
  if (take(in, "null")) return;
  for (size_t i = 0; read_key(in, i); i++) read_string(in);
}

static tn_type type_named(const char *name) {
  for (int type = 0; type < TYPE_COUNT; type++)
    if (strcmp(type_names[type], name) == 0) return (tn_type)type;
  return TN_TYPE_NONE;
}

// `room` is the bytes after the header.
static tn_status read_tensor(reader *in, uint64_t room, tn_host_tensor *tensor) {
  tn_shape offsets = {0};
  tensor->shape.rank = -1;
  const char *key, *type = NULL;
  for (size_t i = 0; (key = read_key(in, i)); i++) {
    if (strcmp(key, "dtype") == 0)
      type = read_string(in);
    else if (strcmp(key, "shape") == 0)
      tensor->shape = read_numbers(in);
    else if (strcmp(key, "data_offsets") == 0)
      offsets = read_numbers(in);
    else
      in->has_failed = true;
  }
  in->has_failed |= offsets.rank != 2 || tensor->shape.rank < 0 || !type;
  if (in->has_failed) return TN_OK;
  tensor->type = type_named(type);
  if (!tensor->type) return TN_OK;
  uint64_t bytes, begin = (uint64_t)offsets.dims[0], end = (uint64_t)offsets.dims[1];
  if (tensor_bytes(tensor->type, &tensor->shape, &bytes) != TN_OK || begin + bytes != end)
    return fail(TN_ERROR_MODEL, "the offsets of tensor \"%s\" don't fit its shape", tensor->name);
  if (end > room) return fail(TN_ERROR_MODEL, "the file ends before tensor \"%s\" does", tensor->name);
  tensor->data = in->end + begin;
  return TN_OK;
}

tn_status safetensors_read(const uint8_t *file, size_t bytes, arena *memory, host_tensors *tensors) {
  uint64_t length = 0;
  for (size_t i = 0; i < LENGTH_BYTES && i < bytes; i++) length |= (uint64_t)file[i] << 8 * i;
  if (bytes < LENGTH_BYTES || length > bytes - LENGTH_BYTES)
    return fail(TN_ERROR_MODEL, "it is not a safetensors file, or it is cut short");
  reader in = {file + LENGTH_BYTES, file + LENGTH_BYTES + length, memory};
  const char *name;
  for (size_t i = 0; (name = read_key(&in, i)); i++) {
    if (strcmp(name, SAFETENSORS_METADATA) == 0) {
      skip_metadata(&in);
      continue;
    }
    tn_host_tensor tensor = {name};
    TRY(read_tensor(&in, bytes - LENGTH_BYTES - length, &tensor));
    ARRAY_PUSH(memory, *tensors, tensor);
  }
  skip_spaces(&in);
  if (in.has_failed || in.at != in.end)
    return fail(TN_ERROR_MODEL, "its header is not that of a safetensors file, at byte %td", in.at - file);
  return TN_OK;
}
