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

void outputs_json(json *out, outputs all, const char *folder) {
  json_list(out, "outputs");
  for (size_t i = 0; i < all.count; i++) {
    const tn_host_tensor *output = &all.tensors[i];
    json_object(out, NULL);
    json_string(out, "name", output->name);
    json_string(out, "type", tn_type_name(output->type));
    json_shape(out, "shape", &output->shape);
    json_string(out, "file", folder ? output_path(folder, i) : NULL);
    json_object_end(out);
  }
  json_list_end(out);
}

outputs outputs_of(const tn_result *result) {
  outputs all = {keep(tn_result_count(result), sizeof *all.tensors), tn_result_count(result)};
  for (size_t i = 0; i < all.count; i++) all.tensors[i] = *tn_result_output(result, i);
  return all;
}

size_t top_count(const options *given) { return given->top ? (size_t)given->top : DEFAULT_TOP; }
