#include "generation/folder.h"

#include "base/file.h"
#include "base/text.h"

#include <jansson.h>
#include <string.h>

#define MERGED "decoder_model_merged"
#define MOST_STOP_IDS 256

static bool is_file(const char *path) {
  readable_file file;
  bool opens = file_open(path, &file) == TN_OK;
  file_close(&file);
  return opens;
}

static const char *find_decoder(const char *path, arena *memory) {
  static const char *const names[] = {MERGED ".onnx", "onnx/" MERGED ".onnx", "model.onnx",
                                      "onnx/model.onnx"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *inside = arena_format(memory, "%s/%s", path, names[i]);
    if (is_file(inside)) return inside;
  }
  return path;
}

static size_t folder_length(const char *path, size_t length) {
  while (length && !strchr(PATH_SEPARATORS, path[length - 1])) length--;
  return length;
}

static bool is_id(const json_t *value) {
  return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= INT32_MAX;
}

// `stop_ids` has room for MOST_STOP_IDS.
static void take_settings(model_folder *folder, const json_t *object) {
  static const char *const lengths[] = {"context_length", "max_position_embeddings", "max_target_positions",
                                        "n_positions"};
  const json_t *stops = json_object_get(object, "eos_token_id"), *value;
  if (is_id(stops) || json_is_array(stops)) folder->stop_ids.count = 0;
  for (size_t i = 0; i < (is_id(stops) ? 1 : json_array_size(stops)) && i < MOST_STOP_IDS; i++) {
    value = is_id(stops) ? stops : json_array_get(stops, i);
    if (is_id(value)) folder->stop_ids.items[folder->stop_ids.count++] = (int32_t)json_integer_value(value);
  }
  value = json_object_get(object, "decoder_start_token_id");
  if (is_id(value)) folder->start_id = (int32_t)json_integer_value(value);
  value = json_object_get(json_object_get(object, "decoder"), "head_size");
  if (is_id(value)) folder->head_size = json_integer_value(value);
  for (size_t i = 0; i < COUNT_OF(lengths); i++) {
    value = json_object_get(object, lengths[i]);
    if (is_id(value)) folder->longest_text = json_integer_value(value);
  }
}

static tn_status read_settings(model_folder *folder, const char *path, arena *memory) {
  readable_file file;
  if (file_open(path, &file) != TN_OK) return TN_OK;
  size_t bytes = file.version.bytes;
  char *content = arena_try_alloc(memory, bytes + 1, 1);
  tn_status status = content ? file_read_into(&file, 0, bytes, content) : TN_OK;
  file_close(&file);
  if (!content) return fail(TN_ERROR_MEMORY, "the host has no memory left for it");
  TRY(status);
  size_t mark = strncmp(content, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  json_error_t error;
  json_t *object = json_loadb(content + mark, bytes - mark, 0, &error);
  if (!object) return fail(TN_ERROR_MODEL, "line %d is not JSON: %s", error.line, error.text);
  take_settings(folder, object);
  take_settings(folder, json_object_get(object, "model"));
  json_decref(object);
  return TN_OK;
}

static bool takes_encoder(const tn_graph *decoder) {
  for (size_t i = 0; i < tn_graph_get_info(decoder)->input_count; i++)
    if (strcmp(tn_graph_input(decoder, i)->name, "encoder_hidden_states") == 0) return true;
  return false;
}

tn_status model_folder_read(const char *path, const tn_limits *limits, arena *memory, model_folder *folder) {
  static const char *const settings[] = {"config.json", "genai_config.json", "generation_config.json"};
  const char *file = find_decoder(path, memory);
  if (is_file(arena_format(memory, "%s/config.json", file)))
    return fail(TN_ERROR_FILE,
                "the folder has no model.onnx or " MERGED ".onnx. Give the path of the decoder's ONNX file.");
  TRY(tn_graph_load_with_limits(file, limits, &folder->decoder));
  size_t length = folder_length(file, strlen(file));
  const char *merged = strstr(file + length, MERGED);
  if (merged && takes_encoder(folder->decoder)) {
    const char *encoder =
        arena_format(memory, "%.*sencoder_model%s", (int)(merged - file), file, merged + strlen(MERGED));
    TRY(fail_context(tn_graph_load_with_limits(encoder, limits, &folder->encoder), "%s", encoder));
  }
  size_t outer = length ? folder_length(file, length - 1) : 0;
  if (length - outer == strlen("onnx/") && strncmp(file + outer, "onnx", strlen("onnx")) == 0) length = outer;
  folder->path = length ? arena_format(memory, "%.*s", (int)length, file) : "./";
  folder->stop_ids.items = ARENA_NEW(memory, int32_t, MOST_STOP_IDS);
  for (size_t i = 0; i < COUNT_OF(settings); i++)
    TRY(fail_context(read_settings(folder, arena_format(memory, "%s%s", folder->path, settings[i]), memory),
                     "%s", settings[i]));
  return TN_OK;
}
