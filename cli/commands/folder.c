#include "commands/folder.h"
#include "formats/input_file.h"
#include "report/classes.h"
#include "report/listing.h"
#include "report/outputs.h"
#include "report/picture.h"
#include "support/attempt.h"
#include "support/model.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/batch.h>

enum { DEFAULT_BATCH = 8 };

typedef struct item {
  const char *path;
  const char *failure; // NULL if it was read
  array values;
} item;

typedef struct folder_run {
  job *work;
  const options *given;
  const char *folder;
  size_t input, input_count; // the one that takes the folder's files
  const tn_port *port;
  preprocessor engine;
  array *shared; // for each of the other inputs
  labels names;
  bool ranks;

  size_t batch;
  tn_pipeline *pipeline;
  tn_shape compiled;    // of a batch
  tn_shape checked;     // likewise
  const char *obstacle; // to that batch; NULL if the model keeps its items apart
  bool has_noted;
  item *waiting; // in order, with the unreadable files among them
  size_t waiting_count, readable_count;
  tn_shape item_shape; // of the readable ones

  outputs results; // of the file in hand
  ranking top;
  item *current;
  size_t failures, runs;
  tn_units units;
} folder_run;

static const tn_shape *declared_shape(const options *given, const tn_port *port) {
  for (size_t i = 0; i < given->shape_count; i++)
    if (strcmp(given->shapes[i].name, port->name) == 0) return &given->shapes[i].shape;
  return &port->shape;
}

// 0 if it gives none.
static int64_t largest_batch(const tn_port *port, tn_profile sizes) {
  const char *name = port->dim_names[0];
  int64_t largest = 0;
  for (size_t at = 0; name && at < sizes.dim_count; at++)
    for (size_t i = 0; strcmp(sizes.dims[at].name, name) == 0 && i < sizes.dims[at].value_count; i++)
      if (sizes.dims[at].values[i] > largest) largest = sizes.dims[at].values[i];
  for (size_t at = 0; at < sizes.shape_count; at++)
    if (strcmp(sizes.shapes[at].name, port->name) == 0 && sizes.shapes[at].shape.rank > 0)
      largest = sizes.shapes[at].shape.dims[0];
  return largest;
}

static int64_t packaged_batch(const tn_port *port, const tn_compile_desc *own) {
  int64_t largest =
      largest_batch(port, (tn_profile){own->shapes, own->shape_count, own->dims, own->dim_count});
  for (size_t i = 0; i < own->profile_count; i++)
    if (largest_batch(port, own->profiles[i]) > largest) largest = largest_batch(port, own->profiles[i]);
  return largest;
}

static size_t choose_batch(const folder_run *r, size_t file_count) {
  const options *given = r->given;
  const tn_shape *declared = declared_shape(given, r->port);
  int64_t fixed = declared->rank < 0 ? -1 : declared->rank > 0 ? declared->dims[0] : 1, wanted = given->batch;
  if (fixed > 0 && wanted && wanted != fixed)
    quit(EXIT_BAD_INPUT, "%s takes batches of %lld only. Leave out --batch, or export it with an open batch.",
         given->model, (long long)fixed);
  if (fixed > 0) return (size_t)fixed;
  if (!wanted)
    wanted = largest_batch(r->port, (tn_profile){.dims = given->dims, .dim_count = given->dim_count});
  if (!wanted && given->package)
    wanted = packaged_batch(r->port, tn_package_get_info(given->package)->options);
  return wanted ? (size_t)wanted : file_count < DEFAULT_BATCH ? file_count : DEFAULT_BATCH;
}

static bool is_one_item(const tn_shape *shape) { return shape->rank > 0 && shape->dims[0] == 1; }

static bool fixes_batch(const folder_run *r) { return r->port->shape.rank > 0 && r->port->shape.dims[0] > 1; }

// A file may leave out the batch's axis.
static void check_item(const folder_run *r, item *file) {
  const tn_shape *declared = declared_shape(r->given, r->port);
  tn_shape *shape = &file->values.shape, stored = *shape;
  if (shape->rank == declared->rank - 1) *shape = as_one_item(shape);
  bool fits = declared->rank < 0 || declared->rank == shape->rank;
  for (int axis = is_one_item(shape); fits && axis < declared->rank; axis++)
    fits = declared->dims[axis] < 0 || declared->dims[axis] == shape->dims[axis];
  if (!fits)
    quit(EXIT_BAD_INPUT, "%s has the shape %s, and input \"%s\" takes %s", file->path, shape_text(&stored),
         r->port->name, port_shape_text(r->port));
}

static void read_item(void *context) {
  folder_run *r = context;
  item *file = r->current;
  file->values =
      read_input_file(&r->engine, r->given, r->port, r->input, declared_shape(r->given, r->port), file->path);
  check_item(r, file);
}

static const char *output_folder_of(const folder_run *r, const char *path) {
  const char *name = path + strlen(r->folder);
  return text_of("%s/%s", r->given->output_folder, name + (*name == '/'));
}

static void protect_items(const folder_run *r, listing all) {
  for (size_t i = 0; i < all.count; i++) protect_file(all.paths[i]);
  for (size_t i = 0; i < all.count; i++) outputs_refuse_if_protected(output_folder_of(r, all.paths[i]));
}

static void report_failure(folder_run *r, const char *path, const char *message) {
  r->failures++;
  if (r->given->output_folder) outputs_remove(output_folder_of(r, path), 0);
  if (!strstr(message, path)) message = text_of("%s: %s", path, message);
  note("tenon: %s", message);
  if (r->given->json)
    json_print(stdout, OBJECT({"file", json_text(path)}, {"error", json_text(message)}), JSON_ONE_LINE);
}

static void rank_item(void *context) {
  folder_run *r = context;
  r->top = rank_classes(r->pipeline, outputs_scores(r->results), top_count(r->given), r->names);
}

static void report_item(folder_run *r, const char *path) {
  // Unasked, only scores are ranked.
  const tn_shape *first = &r->results.tensors[0].shape;
  if (r->results.count && !r->given->top && !r->given->labels && first->rank >= 3 && is_picture_shape(first))
    r->ranks = false;
  if (r->ranks) check_classes(outputs_scores(r->results), r->names);
  const char *failure = r->ranks ? attempt(rank_item, r) : NULL, *folder = NULL;
  if (failure) {
    report_failure(r, path, failure);
    return;
  }
  if (r->given->output_folder) {
    folder = output_folder_of(r, path);
    outputs_write(r->results, folder);
  }
  progress_clear();
  if (r->given->json) {
    json_t *report = OBJECT({"file", json_text(path)});
    if (folder || !r->ranks) WITH(report, {"outputs", outputs_json(r->results, folder)});
    if (r->ranks) WITH(report, {"top", ranking_json(&r->top)});
    json_print(stdout, report, JSON_ONE_LINE);
    return;
  }
  puts(printable(path));
  if (r->ranks)
    ranking_print(&r->top);
  else
    outputs_print(r->results, folder);
}

static tn_shape batch_shape(const folder_run *r, size_t size) {
  tn_shape shape = r->item_shape;
  if (size > 1) shape.dims[0] = (int64_t)size;
  return shape;
}

// NULL if the graph proves that this many of the waiting items don't meet.
static const char *obstacle_to(folder_run *r, size_t size) {
  tn_shape shape = batch_shape(r, size);
  if (same_shape(&shape, &r->checked)) return r->obstacle;
  tn_shape *shapes = allocate(r->input_count, sizeof *shapes);
  bool *has_items = allocate(r->input_count, sizeof *has_items);
  for (size_t i = 0; i < r->input_count; i++) shapes[i] = i == r->input ? shape : r->shared[i].shape;
  has_items[r->input] = true;
  bool is_apart = tn_graph_check_batch(r->work->graph, (int64_t)size, shapes, has_items) == TN_OK;
  free(shapes);
  free(has_items);
  r->checked = shape;
  r->obstacle = is_apart ? NULL : text_of("%s", tn_last_error());
  return r->obstacle;
}

// The batch for the waiting items, which is 1 unless they are proved not to meet. A short one is filled where
// the model needs that, or where that saves a compile.
static size_t choose_size(folder_run *r) {
  if (r->batch == 1 || !is_one_item(&r->item_shape)) return 1;
  tn_shape full = batch_shape(r, r->batch);
  bool fills = fixes_batch(r) || !r->pipeline || same_shape(&full, &r->compiled);
  size_t size = fills ? r->batch : r->readable_count;
  const char *obstacle = size > 1 ? obstacle_to(r, size) : NULL;
  if (!obstacle) return size;
  if (fixes_batch(r))
    quit(EXIT_BAD_INPUT, "%s: %s. Give each file a whole batch, or export the model with an open one.",
         r->given->model, obstacle);
  if (!r->has_noted) note("The files run one at a time: %s.", printable(obstacle));
  r->has_noted = true;
  return 1;
}

// Other shapes are compiled when they come.
static void compile_for(folder_run *r, tn_shape shape) {
  tn_input_shape *shapes = keep(r->input_count, sizeof *shapes);
  for (size_t i = 0; i < r->input_count; i++)
    shapes[i] =
        (tn_input_shape){tn_graph_input(r->work->graph, i)->name, i == r->input ? shape : r->shared[i].shape};
  r->work->inputs.shapes = shapes;
  r->work->inputs.shape_count = r->input_count;
  tn_compile_desc desc = job_compile_desc(r->work);
  desc.just_in_time = true;
  r->pipeline = job_compile(r->work, &desc);
  r->compiled = shape;
}

// Takes the readable ones among `count` items, and copies of the last to make `size`. Returns NULL, with the
// library's message, if the data is to blame.
static tn_result *run_items(folder_run *r, const item *items, size_t count, size_t size) {
  tn_shape shape = batch_shape(r, size);
  array stack = array_create(r->port->type, &shape);
  size_t bytes = array_bytes(&stack) / size, filled = 0;
  char *rows = stack.data;
  for (size_t i = 0; i < count; i++)
    if (!items[i].failure) memcpy(rows + filled++ * bytes, items[i].values.data, bytes);
  for (; filled < size; filled++) memcpy(rows + filled * bytes, rows + (filled - 1) * bytes, bytes);
  tn_host_tensor *tensors = allocate(r->input_count, sizeof *tensors);
  for (size_t i = 0; i < r->input_count; i++) {
    const array *values = i == r->input ? &stack : &r->shared[i];
    tensors[i] = (tn_host_tensor){NULL, values->type, values->shape, values->data};
  }
  tn_run_desc run = {sizeof run, tensors, r->input_count,
                     .seed = r->given->seed ? (uint32_t)r->given->seed : 1};
  tn_result *result = NULL;
  tn_status status = tn_run(r->pipeline, &run, &result);
  free(tensors);
  array_free(&stack);
  if (status != TN_ERROR_ARGUMENT && status != TN_ERROR_MODEL) require_of(r->given->model, status);
  r->runs += result != NULL;
  r->units |= tn_result_units(result);
  return result;
}

static outputs item_outputs(const tn_result *result, size_t index) {
  outputs all = outputs_of(result);
  for (size_t i = 0; i < all.count; i++) {
    tn_host_tensor *output = &all.tensors[i];
    output->shape.dims[0] = 1;
    array one = array_view(output);
    output->data = (const char *)output->data + index * array_bytes(&one);
  }
  return all;
}

static void run_alone(folder_run *r, const item *file, size_t size) {
  tn_result *result = run_items(r, file, 1, size);
  if (!result) {
    report_failure(r, file->path, text_of("%s", tn_last_error()));
    return;
  }
  r->results = size > 1 ? item_outputs(result, 0) : outputs_of(result);
  report_item(r, file->path);
  tn_result_release(result);
}

// If a batch fails, its files run one by one, to find which is to blame.
static void run_waiting(folder_run *r) {
  size_t size = r->readable_count ? choose_size(r) : 1;
  if (r->readable_count && !r->pipeline) compile_for(r, batch_shape(r, size));
  bool is_batch = size > 1 && r->readable_count > 1;
  tn_result *result = is_batch ? run_items(r, r->waiting, r->waiting_count, size) : NULL;
  size_t index = 0;
  for (item *file = r->waiting; file < r->waiting + r->waiting_count; file++) {
    if (file->failure) {
      report_failure(r, file->path, file->failure);
    } else if (result) {
      r->results = item_outputs(result, index++);
      report_item(r, file->path);
    } else {
      run_alone(r, file, size);
    }
    array_free(&file->values);
  }
  tn_result_release(result);
  r->waiting_count = r->readable_count = 0;
  fflush(stdout);
}

static void take_file(folder_run *r, const char *path) {
  item file = {path};
  r->current = &file;
  file.failure = attempt(read_item, r);
  const tn_shape *shape = &file.values.shape;
  if (!file.failure && r->readable_count && !(is_one_item(shape) && same_shape(shape, &r->item_shape)))
    run_waiting(r);
  r->waiting[r->waiting_count++] = file;
  if (file.failure) return;
  r->item_shape = *shape;
  if (++r->readable_count == r->batch) run_waiting(r);
}

exit_status run_folder(job *work, const char *const *files, size_t input) {
  const options *given = work->given;
  size_t count = tn_graph_get_info(work->graph)->input_count;
  folder_run r = {work, given, files[input], input, count, tn_graph_input(work->graph, input), {work}};
  if (given->memory_budget)
    quit(EXIT_BAD_INPUT, "--memory runs one file in tiles. Give a file, not a folder.");
  listing all = list_files(r.folder);
  if (!all.count) quit(EXIT_BAD_INPUT, "%s is a folder that holds no files", r.folder);
  if (given->output_folder) protect_items(&r, all);
  r.ranks = given->top || given->labels || !given->output_folder;
  if (given->labels) r.names = labels_read(given->labels);
  r.batch = choose_batch(&r, all.count);
  job_device(work); // here, so that no file is blamed for a wrong --device
  r.shared = allocate(count, sizeof *r.shared);
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = tn_graph_input(work->graph, i);
    if (i != input)
      r.shared[i] = read_input_file(&r.engine, given, port, i, declared_shape(given, port), files[i]);
  }
  r.waiting = allocate(all.count, sizeof *r.waiting);
  double start = now_ms();
  for (size_t i = 0; i < all.count; i++) {
    progress("File %zu of %zu", i + 1, all.count);
    take_file(&r, all.paths[i]);
  }
  run_waiting(&r);
  if (r.runs) job_note_device(work, r.units);
  if (r.runs) note_widenings(r.pipeline);
  note("Ran %zu of %zu files in %zu batch%s, in %.1f s.", all.count - r.failures, all.count, r.runs,
       r.runs == 1 ? "" : "es", (now_ms() - start) / 1e3);
  if (r.runs) preprocessor_check_used(&r.engine, &given->image);
  free(r.waiting);
  free((void *)all.paths);
  arrays_free(r.shared, count);
  tn_pipeline_release(r.pipeline);
  preprocessor_free(&r.engine);
  return r.failures ? EXIT_BAD_INPUT : EXIT_DONE;
}
