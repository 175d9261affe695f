#include "formats/npy.h"
#include "support/bounds.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[] = {
    [TN_TYPE_F32] = "f4", [TN_TYPE_F16] = "f2", [TN_TYPE_F64] = "f8", [TN_TYPE_BOOL] = "b1",
    [TN_TYPE_I8] = "i1",  [TN_TYPE_I16] = "i2", [TN_TYPE_I32] = "i4", [TN_TYPE_I64] = "i8",
    [TN_TYPE_U8] = "u1",  [TN_TYPE_U16] = "u2", [TN_TYPE_U32] = "u4", [TN_TYPE_U64] = "u8",
};

typedef struct npy_header {
  tn_type type;
  tn_shape shape;
  bool big_endian, fortran_order;
} npy_header;

static _Noreturn void damaged(const char *path, const char *cause) {
  quit(EXIT_BAD_INPUT, "%s: this .npy file is damaged: %s", path, cause);
}

static const char *skip_spaces(const char *at) { return at + strspn(at, " \t\r\n"); }

// The header is a Python dictionary with three known keys.
static const char *value_of(const char *path, const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (at) at = strchr(at, ':');
  if (!at) damaged(path, text_of("its header has no \"%s\"", key));
  return skip_spaces(at + 1);
}

static void parse_type(const char *path, const char *at, npy_header *header) {
  if (*at != '\'' && *at != '"')
    quit(EXIT_BAD_INPUT, "%s holds records, not numbers. Save one field as an array of its own.", path);
  const char *code = text_of("%.*s", (int)strcspn(at + 1, "'\""), at + 1);
  header->big_endian = *code == '>';
  for (size_t type = 0; type < COUNT_OF(type_codes); type++)
    if (type_codes[type] && strcmp(code + (strspn(code, "<>|=") > 0), type_codes[type]) == 0)
      header->type = (tn_type)type;
  // So ml_dtypes saves it. NumPy's own pairs of raw bytes are "|V2".
  if (strcmp(code, "<V2") == 0) header->type = TN_TYPE_BF16;
  if (header->type == TN_TYPE_NONE)
    quit(EXIT_BAD_INPUT, "%s has the NumPy type \"%s\". Save it as float, integer or bool elements.", path,
         code);
}

static void parse_shape(const char *path, const char *at, tn_shape *shape) {
  if (*at != '(') damaged(path, "its shape is not a tuple");
  for (at = skip_spaces(at + 1); *at != ')'; at += strspn(at, "L, ")) {
    require_within("rank", (uint64_t)shape->rank + 1, path);
    char *end = NULL;
    errno = 0;
    shape->dims[shape->rank++] = strtoll(at, &end, 10);
    if (errno || !isdigit((unsigned char)*at)) damaged(path, "its shape holds something that is not a size");
    at = end;
  }
}

// Returns the offset of the elements.
static size_t parse_header(const file_bytes *file, npy_header *header) {
  const size_t length_at = MAGIC_BYTES + VERSION_BYTES;
  if (file->size < length_at + sizeof(uint32_t)) damaged(file->path, "it is cut off in its header");
  int version = file->data[MAGIC_BYTES];
  if (version < 1 || version > 3)
    quit(EXIT_BAD_INPUT, "%s is in version %d of the .npy format. Tenon reads 1 to 3.", file->path, version);
  size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t),
         text_at = length_at + length_bytes;
  uint32_t length = 0;
  memcpy(&length, file->data + length_at, length_bytes);
  if (length > file->size - text_at) damaged(file->path, "it is cut off in its header");
  char *text = keep((size_t)length + 1, 1);
  memcpy(text, file->data + text_at, length);
  parse_type(file->path, value_of(file->path, text, "descr"), header);
  parse_shape(file->path, value_of(file->path, text, "shape"), &header->shape);
  const char *order = value_of(file->path, text, "fortran_order");
  header->fortran_order = strncmp(order, "True", strlen("True")) == 0;
  if (!header->fortran_order && strncmp(order, "False", strlen("False")) != 0)
    damaged(file->path, "its \"fortran_order\" is neither True nor False");
  return text_at + length;
}

static size_t fortran_index(const tn_shape *shape, size_t row_major_index) {
  size_t index = 0;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    size_t size = (size_t)shape->dims[axis];
    index = index * size + row_major_index % size;
    row_major_index /= size;
  }
  return index;
}

static void copy_reordered(const npy_header *header, const uint8_t *stored, array *values) {
  size_t size = tn_type_size(header->type);
  uint8_t *to = values->data;
  for (size_t i = 0, count = array_count(values); i < count; i++) {
    const uint8_t *from = stored + size * (header->fortran_order ? fortran_index(&header->shape, i) : i);
    for (size_t byte = 0; byte < size; byte++) *to++ = from[header->big_endian ? size - 1 - byte : byte];
  }
}

array npy_read(const file_bytes *file) {
  npy_header header = {0};
  size_t offset = parse_header(file, &header), bytes = 0, present = file->size - offset;
  if (!shape_bytes(&header.shape, tn_type_size(header.type), &bytes))
    damaged(file->path, "its shape is too large");
  if (bytes > present)
    quit(EXIT_BAD_INPUT, "%s is cut off: %s %s takes %zu bytes, and it has %zu", file->path,
         tn_type_name(header.type), shape_text(&header.shape), bytes, present);
  require_within("elements", bytes / tn_type_size(header.type), file->path);
  array values = array_create(header.type, &header.shape);
  if (header.big_endian || header.fortran_order)
    copy_reordered(&header, file->data + offset, &values);
  else
    memcpy(values.data, file->data + offset, bytes);
  // NumPy takes any byte but zero as true.
  if (header.type == TN_TYPE_BOOL)
    for (size_t i = 0; i < bytes; i++) array_set(&values, i, array_get(&values, i) != 0);
  return values;
}

void npy_write(FILE *stream, const array *values) {
  const char *dims = "";
  for (int axis = 0; axis < values->shape.rank; axis++)
    dims = listed(dims, text_of("%" PRId64, values->shape.dims[axis]));
  const char *header = text_of("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                               tn_type_size(values->type) == 1 ? '|' : '<', type_codes[values->type], dims,
                               values->shape.rank == 1 ? "," : "");
  const size_t text_at = MAGIC_BYTES + VERSION_BYTES + sizeof(uint16_t);
  int length = (int)(((text_at + strlen(header)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - text_at);
  fprintf(stream, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1, header);
  fwrite(values->data, 1, array_bytes(values), stream);
}
