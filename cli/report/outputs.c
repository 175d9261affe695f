#include "report/outputs.h"
#include "formats/npy.h"
#include "report/table.h"

enum { DEFAULT_TOP = 5, VALUES_SHOWN = 6 };

static const char *output_path(const char *folder, size_t index) {
  return text_of("%s/output_%zu.npy", folder, index);
}

void outputs_write(outputs all, const char *folder) {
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
    draft_close();
    array_free(&widened);
  }
  drafts_publish();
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
