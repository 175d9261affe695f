// Loads a model, or says what the file is instead.
#include "base/common/signature.h"
#include "base/limit.h"
#include "frontend/onnx/program.h"

#include <stdlib.h>
#include <string.h>

static tn_status check_kind(wire_span start) {
  if (!start.bytes) return fail(TN_ERROR_MODEL, "the file is empty. Download or export the model again");
  file_kind kind = file_kind_of(start.data, start.bytes);
  if (!kind.as_model) return TN_OK;
  return fail(TN_ERROR_MODEL, "this is not an ONNX model but %s. %s", kind.what, kind.as_model);
}

static tn_status check_format(wire_span file) {
  TRY(check_kind(file));
  // Writers start with the IR version, so such a file is a model, even if it turns out to be damaged.
  const uint8_t ir_version_tag = 0x08;
  if (file.data[0] == ir_version_tag || wire_check(file) == TN_OK) return TN_OK;
  return fail(TN_ERROR_MODEL, "this is not an ONNX model. Give a .onnx file");
}

typedef struct load_job {
  onnx_model *model;
  const char *path; // NULL for a model in memory
  wire_span file;
  byte_span image; // the weights of a model in an image
  readable_file opened;
  arena scratch;
} load_job;

// A file of another kind is refused by its start, since it may be very large.
static tn_status read_file(load_job *job) {
  file_start start;
  TRY(file_open(job->path, &job->opened));
  TRY(file_read_start(&job->opened, &start));
  TRY(check_kind((wire_span){start.data, start.bytes}));
  byte_span whole;
  TRY(file_read(&job->opened, 0, job->opened.version.bytes, &job->model->memory, &whole));
  job->file = (wire_span){whole.data, whole.bytes};
  return file_check_unwritten(&job->opened);
}

// An export in the middle of the load would give the graph or the weights of one model, and the rest of
// another.
static tn_status check_versions(const load_job *job) {
  if (!job->model->side_files.found.count) return TN_OK;
  TRY(side_files_check_versions(&job->model->side_files));
  return file_check_version(job->path, job->opened.version);
}

static tn_status read_model(void *context) {
  load_job *job = context;
  onnx_model *model = job->model;
  if (job->path) TRY(read_file(job));
  TRY(limit_spend(LIMIT_FILE_BYTES, job->file.bytes, "the model has"));
  TRY(check_format(job->file));
  model->users = ARENA_NEW(&model->memory, atomic_size_t, 1);
  atomic_init(model->users, 1);
  model->side_files = (side_files){.memory = &model->memory,
                                   .model_path = job->path ? arena_string(&model->memory, job->path) : NULL,
                                   .image = job->image,
                                   .by_location.memory = &model->memory,
                                   .parts.memory = &model->memory};
  bool lasts = job->path || job->image.data;
  tensor_reader reader = {&model->memory, &job->scratch, &model->side_files, .may_borrow = lasts,
                          .may_overwrite = job->path != NULL};
  TRY(source_parse(&reader, job->file, &model->source));
  TRY(check_versions(job));
  TRY(program_link(&model->source, &model->memory, &model->program));
  model->summary.weight_bytes = reader.bytes_read;
  program_summarise(model);
  model->stored = reader.stored;
  stored_sort(&model->stored);
  model->message = job->file;
  if (lasts) return TN_OK;
  wire_span skeleton = onnx_make_skeleton(model, &job->scratch);
  model->skeleton = (wire_span){arena_copy(&model->memory, skeleton.data, skeleton.bytes), skeleton.bytes};
  model->message = (wire_span){0};
  return TN_OK;
}

static tn_status load(const char *path, wire_span data, byte_span image, onnx_model **result) {
  *result = NULL;
  onnx_model *model = calloc(1, sizeof *model);
  if (!model) return fail(TN_ERROR_MEMORY, "out of memory");
  load_job job = {model, path, data, image};
  tn_status status = limits_guard(NULL, read_model, &job);
  side_files_close(&model->side_files);
  file_close(&job.opened);
  arena_free(&job.scratch);
  if (status == TN_OK) {
    *result = model;
  } else {
    onnx_free(model);
  }
  return status;
}

tn_status onnx_load_file(const char *path, onnx_model **model) {
  return load(path, (wire_span){0}, (byte_span){0}, model);
}

tn_status onnx_load_memory(const void *data, size_t bytes, onnx_model **model) {
  return load(NULL, (wire_span){data, bytes}, (byte_span){0}, model);
}

tn_status onnx_load_image(const void *data, size_t bytes, onnx_model **model) {
  *model = NULL;
  wire_span changes = {0}, skeleton = {0};
  byte_span weights = {0};
  TRY(onnx_split_image((wire_span){data, bytes}, &changes, &skeleton, &weights));
  if (!changes.bytes) return load(NULL, skeleton, weights, model);
  onnx_model *base;
  tn_status status = load(NULL, skeleton, weights, &base);
  if (!base) return status;
  status = onnx_apply_changes(base, changes, model);
  onnx_free(base);
  return status;
}

void onnx_free(onnx_model *model) {
  while (model && (!model->users || atomic_fetch_sub(model->users, 1) == 1)) {
    onnx_model *base = model->base;
    arena_free(&model->memory);
    free(model);
    model = base;
  }
}

const char *onnx_side_file(const onnx_model *model, size_t index) {
  return index < model->side_files.found.count ? model->side_files.found.items[index].path : NULL;
}

typedef struct tensor_job {
  wire_span message;
  arena *memory;
  onnx_tensor tensor;
} tensor_job;

static tn_status read_lone_tensor(void *context) {
  tensor_job *job = context;
  side_files none = {.memory = job->memory};
  return tensor_read(&(tensor_reader){job->memory, job->memory, &none}, job->message, &job->tensor);
}

tn_status onnx_read_tensor(const void *data, size_t bytes, arena *memory, tn_host_tensor *result) {
  if (!bytes) return fail(TN_ERROR_MODEL, "the file is empty");
  tensor_job job = {{data, bytes}, memory};
  TRY(limits_guard(NULL, read_lone_tensor, &job));
  onnx_tensor tensor = job.tensor;
  const onnx_element_info *element = onnx_element_describe(tensor.element);
  if (!element->type || element->widened) {
    return fail(TN_ERROR_UNSUPPORTED, "tensors of the type %s are not supported", element->name);
  }
  *result = (tn_host_tensor){tensor.name, element->type, tensor.shape, tensor.data};
  return TN_OK;
}
