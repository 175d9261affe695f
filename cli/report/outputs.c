#include "report/outputs.h"
#include "formats/npy.h"
#include "report/table.h"
#include "support/ports.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_TOP = 5, VALUES_SHOWN = 6 };

static const char *output_path(const char *folder, size_t index) {
  return text_of("%s/output_%zu.npy", folder, index);
}

// A run dates its outputs a microsecond apart. That tells them from a user's files of such names, from
// copies, and from those that were changed since.
static int64_t output_date(int64_t first_ns, size_t index) {
  return (int64_t)((uint64_t)first_ns + (uint64_t)index * 1000);
}

static bool is_of_run(const char *path, size_t index, path_facts first) {
  path_facts facts = path_examine(path);
  return first.kind != PATH_MISSING && facts.kind == PATH_FILE &&
         facts.written_ns == output_date(first.written_ns, index);
}

void outputs_remove(const char *folder, size_t from) {
  if (!is_folder(folder)) return;
  path_facts first = path_examine(output_path(folder, 0));
  word_list found = folder_entries(folder, "output_*.npy");
  for (size_t i = found.count; i--;) {
    const char *path = found.words[i], *name = strrchr(path, '/');
    size_t index = strtoull(name + strlen("/output_"), NULL, 10);
    if (index < from || strcmp(name, output_path("", index)) != 0) continue;
    if (is_of_run(path, index, first) && !protected_as(path))
      remove_file(path);
    else
      note("Note: %s is not from this run. It stays, as %s.", path,
           protected_as(path) ? "this command reads it" : "it may be your own");
  }
}

void outputs_refuse_if_protected(const char *folder) { refuse_if_protected(output_path(folder, 0)); }

void outputs_write(outputs all, const char *folder) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  make_folder(folder);
  for (size_t i = 0; i < all.count; i++) {
    const tn_host_tensor *output = &all.tensors[i];
    array values = array_view(output), widened = {0};
    if (values.type == TN_TYPE_BF16) {
      note("NumPy has no bf16, so output \"%s\" is written as fp32.", output->name);
      widened = array_copy(output);
      array_convert(&widened, TN_TYPE_F32, output->name);
    }
    FILE *stream = draft_open(output_path(folder, i));
    npy_write(stream, widened.data ? &widened : &values);
    fflush(stream); // closing it reports a failure
    stream_set_date(stream, output_date((int64_t)now.tv_sec * 1000000000 + now.tv_nsec, i));
    draft_close();
    array_free(&widened);
  }
  outputs_remove(folder, all.count);
  drafts_publish_quickly();
}

const tn_host_tensor *outputs_scores(outputs all) {
  for (size_t i = 0; i < all.count; i++)
    if (is_float(all.tensors[i].type)) return &all.tensors[i];
  quit(EXIT_BAD_INPUT, "the model has no float output to rank. Leave out --top and --labels.");
}

static const char *first_values(const tn_host_tensor *output) {
  array values = array_view(output);
  size_t count = array_count(&values);
  const char *text = "";
  for (size_t i = 0; i < count && i < VALUES_SHOWN; i++) text = listed(text, array_text(&values, i));
  return count > VALUES_SHOWN ? listed(text, "...") : text;
}

void outputs_print(outputs all, const char *folder) {
  table rows = {.alignment = "llll"};
  for (size_t i = 0; i < all.count; i++) {
    const tn_host_tensor *output = &all.tensors[i];
    TABLE_ROW(&rows, output->name, tn_type_name(output->type), shape_text(&output->shape),
              folder ? output_path(folder, i) : first_values(output));
  }
  table_print(&rows);
}

json_t *outputs_json(outputs all, const char *folder) {
  json_t *list = json_array();
  for (size_t i = 0; i < all.count; i++) {
    const tn_host_tensor *output = &all.tensors[i];
    json_push(list, OBJECT({"name", json_text(output->name)}, {"type", json_text(tn_type_name(output->type))},
                           {"shape", json_shape(&output->shape)},
                           {"file", json_text(folder ? output_path(folder, i) : NULL)}));
  }
  return list;
}

outputs outputs_of(const tn_result *result) {
  outputs all = {keep(tn_result_count(result), sizeof *all.tensors), tn_result_count(result)};
  for (size_t i = 0; i < all.count; i++) all.tensors[i] = *tn_result_output(result, i);
  return all;
}

size_t top_count(const options *given) { return given->top ? (size_t)given->top : DEFAULT_TOP; }
