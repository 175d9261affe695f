#include "formats/input_file.h"
#include "base/common/signature.h"
#include "formats/image.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FORMATS "a .npy, .npz, .pb, PNG, JPEG, WebP, GIF, BMP, TIFF or EXR file"

enum { NAMES_SHOWN = 20 };

// numpy.savez names an array by its keyword, or else by its place.
static const npz_member *member_for(npz_index index, const char *name, size_t place) {
  const npz_member *member = npz_find(index, name);
  return member ? member : npz_find(index, text_of("arr_%zu", place));
}

static array decode_archive(const file_bytes *file, const char *name, size_t place) {
  npz_index index = npz_list(file);
  if (index.count == 1) return npz_read(file, index.members);
  const npz_member *member = member_for(index, name, place);
  if (member) return npz_read(file, member);
  const char *names = "";
  for (size_t i = 0; i < index.count && i < NAMES_SHOWN; i++)
    names = listed(names, text_of("\"%s\"", index.members[i].name));
  quit(EXIT_BAD_INPUT, "%s has no array \"%s\". It has %s. Name each after its input.", file->path, name,
       names);
}

static bool is_text(const file_bytes *file) {
  enum { BYTES_SEEN = 256 };
  for (size_t i = 0; i < file->size && i < BYTES_SEEN; i++)
    if (file->data[i] < ' ' && !isspace(file->data[i])) return false;
  return true;
}

static bool is_model(const file_bytes *file) {
  tn_graph *graph = NULL;
  bool loads = tn_graph_load_memory_with_limits(file->data, file->size, bounds(), &graph) == TN_OK;
  tn_graph_release(graph);
  return loads;
}

// An ONNX tensor has no mark of its own. Writers start it with its sizes, or a scalar with its type, so only
// such a file may be one that is damaged. Returns if the library's message says it best.
static void refuse_other_format(const file_bytes *file, tn_status status) {
  enum { SIZE_TAG = 0x08, SIZES_TAG = 0x0A, TYPE_TAG = 0x10 };
  const char *path = file->path, *cause = text_of("%s", tn_last_error());
  file_kind kind = file_kind_of(file->data, file->size);
  if (kind.what)
    quit(EXIT_BAD_INPUT, "%s is %s. %s.", path, kind.what, kind.as_data ? kind.as_data : "Give a .npy file");
  bool may_be_tensor = file->data[0] == SIZE_TAG || file->data[0] == SIZES_TAG || file->data[0] == TYPE_TAG;
  if (is_text(file))
    quit(EXIT_BAD_INPUT, "%s is text, not " FORMATS ". Save its numbers with numpy.save.", path);
  if (!may_be_tensor) quit(EXIT_BAD_INPUT, "%s is not " FORMATS ". Convert it to one of those.", path);
  if (status != TN_ERROR_MODEL) return;
  if (is_model(file)) quit(EXIT_BAD_INPUT, "%s is a model, not an input. Give " FORMATS ".", path);
  quit(EXIT_BAD_INPUT, "%s is not a .npy, .npz or image file, nor a whole ONNX tensor (%s)", path, cause);
}

static array decode_tensor(const file_bytes *file, const char *name, size_t place) {
  if (starts_with(file, NPY_MAGIC)) return npy_read(file);
  if (starts_with(file, ZIP_MAGIC)) return decode_archive(file, name, place);
  if (!file->size) quit(EXIT_BAD_INPUT, "%s is empty", file->path);
  tn_result *result = NULL;
  tn_status status = tn_result_from_onnx_tensor(file->data, file->size, &result);
  if (status != TN_OK) refuse_other_format(file, status);
  require_of(file->path, status);
  array values = array_copy(tn_result_output(result, 0));
  tn_result_release(result);
  return values;
}

array read_tensor_file(const char *path) {
  file_bytes file = read_file(path);
  guard(free, file.data);
  array values = decode_tensor(&file, "arr_0", 0);
  unguard();
  free(file.data);
  return values;
}

// NumPy makes fp64 unless it is told otherwise, and it has no bf16.
static bool rounds_unasked(tn_type from, tn_type to) {
  return from == TN_TYPE_F64 || (from == TN_TYPE_F32 && to == TN_TYPE_BF16);
}

static void take_type(array *values, const options *given, const tn_port *port, const char *path) {
  if (!is_float(port->type) || given->convert || rounds_unasked(values->type, port->type)) {
    array_convert(values, port->type, text_of("%s, for input \"%s\"", path, port->name));
    return;
  }
  size_t at = array_convert_exactly(values, port->type);
  if (at < array_count(values))
    quit(EXIT_BAD_INPUT,
         "%s holds the type %s, and input \"%s\" takes %s, in which element %zu, %s, would change. Give "
         "--convert, or a file of that type.",
         path, tn_type_name(values->type), port->name, tn_type_name(port->type), at, array_text(values, at));
}

static void take_batch_axis(tn_shape *shape, const tn_shape *declared) {
  if (shape->rank != declared->rank - 1) return;
  tn_shape batch = as_one_item(shape);
  for (int axis = 0; axis < batch.rank; axis++)
    if (declared->dims[axis] >= 0 && declared->dims[axis] != batch.dims[axis]) return;
  *shape = batch;
}

bool is_number_word(const char *word) {
  char *end = NULL;
  (void)strtod(word, &end);
  return end != word && !*end && strpbrk(word, "0123456789") && !path_exists(word);
}

// Fills the declared shape, in which an open size is 1.
static array read_number(const tn_port *port, const tn_shape *declared, const char *word) {
  tn_shape shape = declared->rank < 0 ? (tn_shape){0} : *declared;
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape.dims[axis] < 0) shape.dims[axis] = 1;
  char *end = NULL;
  errno = 0;
  int64_t whole = strtoll(word, &end, 10);
  bool is_whole = !*end && !errno;
  double real = strtod(word, NULL);
  if (!isfinite(real)) quit(EXIT_BAD_INPUT, "%s is too large a number for input \"%s\"", word, port->name);
  array one = array_copy(
      &(tn_host_tensor){NULL, is_whole ? TN_TYPE_I64 : TN_TYPE_F64, {0}, is_whole ? (void *)&whole : &real});
  guard(free, one.data);
  array_convert(&one, port->type, text_of("%s, for input \"%s\"", word, port->name));
  unguard();
  array values = array_create(port->type, &shape);
  for (size_t at = 0, size = array_bytes(&one), all = array_bytes(&values); at < all; at += size)
    memcpy((char *)values.data + at, one.data, size);
  array_free(&one);
  return values;
}

array read_input_file(preprocessor *engine, const options *given, const tn_port *port, size_t place,
                      const tn_shape *declared, const char *path) {
  if (is_number_word(path)) return read_number(port, declared, path);
  file_bytes file = read_file(path);
  guard(free, file.data);
  array values = is_image(&file) ? preprocess(engine, &file, &given->image, port->name, port->type, declared)
                                 : decode_tensor(&file, port->name, place);
  unguard();
  free(file.data);
  guard(free, values.data);
  take_type(&values, given, port, path);
  unguard();
  take_batch_axis(&values.shape, declared);
  return values;
}

static npz_index list_archive(const char *path) {
  if (!file_starts_with(path, ZIP_MAGIC)) return (npz_index){0};
  file_bytes file = read_file(path);
  guard(free, file.data);
  npz_index index = npz_list(&file);
  unguard();
  free(file.data);
  return index;
}

word_list archive_members(word_list paths) {
  npz_index *indices = keep(paths.count, sizeof *indices);
  size_t total = 0;
  for (size_t i = 0; i < paths.count; i++) total += (indices[i] = list_archive(paths.words[i])).count;
  word_list names = {keep(total, sizeof *names.words)};
  for (size_t i = 0; i < paths.count; i++)
    for (size_t at = 0; at < indices[i].count; at++) names.words[names.count++] = indices[i].members[at].name;
  return names;
}

bool share_archive(const char *path, const tn_graph *graph, const char **files) {
  npz_index index = list_archive(path);
  if (!index.count) return false;
  bool is_shared = false;
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++) {
    const char *name = tn_graph_input(graph, i)->name;
    if (files[i] || !(index.count == 1 ? npz_find(index, name) : member_for(index, name, i))) continue;
    files[i] = path;
    is_shared = true;
  }
  return is_shared;
}
