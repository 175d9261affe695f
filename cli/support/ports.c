#include "support/ports.h"
#include "formats/image.h"
#include "formats/npy.h"
#include "support/inputs.h"

#include <stdlib.h>
#include <string.h>

// The tensors of one file. Their paths are neighbours in `paths`, `stride` apart, so an address finds one.
typedef struct split_file {
  struct split_file *next;
  const tn_onnx_tensor_bytes *tensors;
  const char *paths;
  size_t count, stride;
} split_file;

static split_file *split_files; // kept

static int compare_entries(const void *first, const void *second) {
  const char *a = path_name(*(const char *const *)first), *b = path_name(*(const char *const *)second);
  for (; *a && *b; a++, b++) {
    size_t digits = strspn(a, "0123456789"), others = strspn(b, "0123456789");
    if (digits && others && digits != others) return digits < others ? -1 : 1;
    if (*a != *b) break;
  }
  return (unsigned char)*a - (unsigned char)*b;
}

typedef struct entry_search {
  const char *folder, *pattern;
  word_list found;
} entry_search;

static bool fits_pattern(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return strcmp(pattern, name) == 0;
  size_t start = (size_t)(star - pattern), end = strlen(star + 1), length = strlen(name);
  return *name != '.' && length >= start + end && strncmp(name, pattern, start) == 0 &&
         strcmp(name + length - end, star + 1) == 0;
}

static void take_entry(void *context, const char *name) {
  entry_search *s = context;
  if (!fits_pattern(s->pattern, name)) return;
  bool has_slash = s->folder[strlen(s->folder) - 1] == '/';
  add_word(&s->found, text_of("%s%s%s", s->folder, has_slash ? "" : "/", name));
}

word_list folder_entries(const char *folder, const char *pattern) {
  entry_search s = {folder, pattern, {keep(1, sizeof(const char *))}};
  int error = folder_list(folder, take_entry, &s);
  if (error) quit(EXIT_BAD_INPUT, "%s: can't read it: %s", folder, strerror(error));
  qsort((void *)s.found.words, s.found.count, sizeof *s.found.words, compare_entries);
  return s.found;
}

bool read_file_part(const char *path, file_bytes *part) {
  for (const split_file *file = split_files; file; file = file->next) {
    size_t index = ((uintptr_t)path - (uintptr_t)file->paths) / file->stride;
    if (index >= file->count) continue;
    *part = (file_bytes){path, allocate(file->tensors[index].bytes + 1, 1), file->tensors[index].bytes};
    memcpy(part->data, file->tensors[index].data, part->size);
    return true;
  }
  return false;
}

static word_list register_parts(const char *path, const tn_onnx_tensor_bytes *tensors, size_t count) {
  size_t stride = strlen(path) + sizeof "[18446744073709551615]";
  char *paths = keep(count, stride);
  word_list parts = {keep(count, sizeof *parts.words), count};
  for (size_t i = 0; i < count; i++) {
    snprintf(paths + i * stride, stride, "%s[%zu]", path, i);
    parts.words[i] = paths + i * stride;
  }
  split_file *file = keep(1, sizeof *file);
  *file = (split_file){split_files, tensors, paths, count, stride};
  split_files = file;
  return parts;
}

static bool holds_one_tensor(const file_bytes *file) {
  if (starts_with(file, NPY_MAGIC) || is_image(file)) return true;
  tn_result *tensor = NULL;
  bool is_tensor = tn_result_from_onnx_tensor(file->data, file->size, &tensor) == TN_OK;
  tn_result_release(tensor);
  return is_tensor;
}

// The paths of the value's tensors. A file of one tensor is a list of one.
static word_list split_value(const char *path, tn_port_kind kind, int64_t *length) {
  word_list one = {keep(1, sizeof *one.words), 1};
  one.words[0] = path;
  *length = 1;
  if (kind == TN_PORT_TENSOR) return one;
  if (!path) {
    if (kind & TN_PORT_OPTIONAL) *length = TN_ABSENT;
    return kind & TN_PORT_OPTIONAL ? (word_list){0} : one;
  }
  if ((kind & TN_PORT_SEQUENCE) && is_folder(path)) {
    word_list entries = folder_entries(path, "*");
    *length = (int64_t)entries.count;
    return entries;
  }
  file_bytes file = read_file(path);
  const void *data = memcpy(keep(file.size + 1, 1), file.data, file.size);
  bool is_value = tn_split_onnx_value(data, file.size, kind, NULL, 0, length) == TN_OK;
  if (!is_value && !holds_one_tensor(&file))
    quit(EXIT_BAD_INPUT, "%s is not an ONNX %s, nor a tensor. Give a .pb file, or a folder of tensors.", path,
         port_kind_name(kind));
  free(file.data);
  if (!is_value) *length = 1;
  size_t count = *length > 0 ? (size_t)*length : 0;
  tn_onnx_tensor_bytes *tensors = keep(count + 1, sizeof *tensors);
  tensors[0] = (tn_onnx_tensor_bytes){data, file.size};
  if (is_value) require_of(path, tn_split_onnx_value(data, file.size, kind, tensors, count, length));
  return register_parts(path, tensors, count);
}

tn_graph *expand_ports(const char *model, tn_graph *declared, const char *const **files) {
  size_t count = tn_graph_get_info(declared)->input_count, total = 0, special = 0;
  tn_input_length *lengths = keep(count, sizeof *lengths);
  word_list *parts = keep(count, sizeof *parts);
  for (size_t i = 0; i < count; i++) {
    tn_port_kind kind = tn_graph_input_kind(declared, i);
    lengths[i].name = tn_graph_input(declared, i)->name;
    parts[i] = split_value((*files)[i], kind, &lengths[i].length);
    total += parts[i].count;
    special += kind != TN_PORT_TENSOR;
  }
  if (!special) {
    tn_graph_retain(declared);
    return declared;
  }
  const char **paths = keep(total, sizeof *paths);
  *files = paths;
  for (size_t i = 0; i < count; i++)
    for (size_t at = 0; at < parts[i].count; at++) *paths++ = parts[i].words[at];
  tn_graph *graph = NULL;
  require_of(model, tn_graph_with_lengths(declared, lengths, count, &graph));
  return graph;
}

array *read_output_files(const tn_graph *graph, const char *const *files, size_t *count) {
  size_t declared = tn_graph_get_info(graph)->output_count;
  word_list *parts = keep(declared, sizeof *parts);
  int64_t *lengths = keep(declared, sizeof *lengths);
  *count = declared;
  for (size_t i = 0; i < declared; i++) {
    tn_port_kind kind = tn_graph_output_kind(graph, i);
    if (kind) parts[i] = split_value(files[i], kind, &lengths[i]);
    *count += parts[i].count;
  }
  array *outputs = allocate(*count, sizeof *outputs), *next = outputs + declared;
  for (size_t i = 0; i < declared; i++) {
    tn_host_tensor length = {.type = TN_TYPE_I64, .data = &lengths[i]};
    outputs[i] = tn_graph_output_kind(graph, i) ? array_copy(&length) : read_tensor_file(files[i]);
    for (size_t at = 0; at < parts[i].count; at++) *next++ = read_tensor_file(parts[i].words[at]);
  }
  return outputs;
}

const char *port_kind_name(tn_port_kind kind) {
  static const char *const names[] = {"tensor", "sequence", "optional", "optional sequence"};
  return names[kind];
}

const char *port_type_text(tn_port_kind kind, tn_type type, bool is_output) {
  if (kind == TN_PORT_TENSOR) return tn_type_name(type);
  return text_of(is_output ? "%s (its length: %s)" : "%s of %s", port_kind_name(kind), tn_type_name(type));
}
