#include "support/job.h"
#include "support/files.h"
#include "support/model.h"
#include "support/package.h"
#include "support/ports.h"
#include "support/steering.h"

#include <string.h>

static void protect_named_files(const job *work) {
  const options *given = work->given;
  const char *const named[] = {given->model, given->plugin, given->labels};
  for (size_t i = 0; i < COUNT_OF(named); i++) protect_file(named[i]);
  for (size_t i = 0; tn_graph_side_file(work->graph, i); i++)
    protect_file(tn_graph_side_file(work->graph, i));
  const char *const written[] = {given->output_file, given->html, given->trace};
  for (size_t i = 0; i < COUNT_OF(written); i++) refuse_if_protected(written[i]);
}

job job_open(const options *given) {
  double start = now_ms();
  job work = {.given = given, .graph = load_model(given)};
  work.load_ms = given->package_ms + now_ms() - start;
  protect_named_files(&work);
  require_of(given->model, tn_graph_check(work.graph));
  work.plugin = steering_load_plugin(given);
  return work;
}

void job_read_inputs(job *work, const char *const *files) {
  inputs_free(&work->inputs);
  if (work->declared)
    tn_graph_release(work->graph);
  else
    work->declared = work->graph;
  work->graph = expand_ports(work->given->model, work->declared, &files);
  work->inputs = inputs_read(work->given, work->graph, files);
}

void job_close(job *work) {
  inputs_free(&work->inputs);
  samples_free(&work->samples);
  tn_tiling_release(work->tiling);
  tn_plugin_release(work->plugin);
  tn_graph_release(work->graph);
  tn_graph_release(work->declared);
  tn_device_release(work->device);
}

static void show_compile_progress(void *user, const char *stage, size_t done, size_t total) {
  (void)user;
  progress("Compiling the %s: %zu of %zu", stage, done, total);
}

static void show_pass(void *user, const char *text) {
  (void)user;
  progress_clear();
  while (*text) {
    size_t length = strcspn(text, "\n");
    fprintf(stderr, "%s\n", printable(text_of("%.*s", (int)length, text)));
    text += length + (text[length] != 0);
  }
}

tn_compile_desc job_compile_desc(job *work) {
  const options *given = work->given;
  if (!work->samples.count) work->samples = samples_read(given, work->graph);
  tn_compile_desc desc = {
      .struct_size = sizeof(tn_compile_desc),
      .units = given->units,
      .precision = given->precision,
      .ranges = given->ranges,
      .range_count = given->range_count,
      .fp32_layers = given->fp32_layers.words,
      .fp32_layer_count = given->fp32_layers.count,
      .no_fusion = given->no_fusion,
      .tune = given->tune,
      .on_progress = show_compile_progress,
      .on_trace = given->passes ? show_pass : NULL,
      .samples = work->samples.samples,
      .sample_count = work->samples.count,
  };
  const inputs *all = &work->inputs;
  job_take_shapes(&desc, &(tn_profile){all->shapes, all->shape_count, all->dims, all->dim_count});
  if (desc.sample_count) desc.tolerance = given->tolerance ? given->tolerance : HALF_TOLERANCE;
  steering_complete(given, work->plugin, &desc);
  if (given->package) package_complete(given->package, &desc);
  return desc;
}

void job_take_shapes(tn_compile_desc *desc, const tn_profile *shapes) {
  desc->shapes = shapes->shapes;
  desc->shape_count = shapes->shape_count;
  tn_dim *dims = keep(shapes->dim_count, sizeof *dims);
  desc->dims = dims;
  desc->dim_count = 0;
  for (size_t i = 0; i < shapes->dim_count; i++)
    if (!find_range(desc->ranges, desc->range_count, shapes->dims[i].name))
      dims[desc->dim_count++] = shapes->dims[i];
}

tn_device *job_device(job *work) {
  const options *given = work->given;
  if (work->device) return work->device;
  progress("Opening the device");
  require(tn_device_create(TN_DESC(tn_device_desc, .index = (uint32_t)given->device,
                                   .units = steering_device_units(given), .threads = (uint32_t)given->threads,
                                   .validate = given->validate),
                           &work->device));
  return work->device;
}

// A tiling is for the one set of shapes that the inputs have.
static tn_status compile_tiling(job *work, tn_compile_desc desc, tn_pipeline **pipeline) {
  tn_input_shape *shapes = keep(work->inputs.count, sizeof *shapes);
  for (size_t i = 0; i < work->inputs.count; i++)
    shapes[i] = (tn_input_shape){tn_graph_input(work->graph, i)->name, work->inputs.values[i].shape};
  desc.range_count = 0;
  job_take_shapes(&desc, &(tn_profile){shapes, work->inputs.count});
  tn_tiling_release(work->tiling);
  tn_status status = tn_tiling_create(
      work->device, work->graph,
      TN_DESC(tn_tiling_desc, .compile = &desc, .memory_budget = work->tile_budget), &work->tiling);
  if (status != TN_OK) return status;
  *pipeline = tn_tiling_get_info(work->tiling)->pipeline;
  tn_pipeline_retain(*pipeline);
  return TN_OK;
}

static bool lacks_room(tn_status status) { return status == TN_ERROR_MEMORY || status == TN_ERROR_LIMIT; }

// Past this, a driver may move memory to the host in place of failing, and then crawls.
static uint64_t device_room(const job *work) {
  const tn_device_info *device = tn_device_get_info(work->device);
  return device->memory_bytes && device->kind != TN_DEVICE_SOFTWARE ? device->memory_bytes / 4 * 3
                                                                    : UINT64_MAX;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

// Each try halves the budget.
static tn_status compile_smaller_tiles(job *work, const tn_compile_desc *desc, tn_pipeline **pipeline) {
  const uint64_t ample = (uint64_t)4 << 30; // larger tiles gain next to nothing
  enum { MOST_TRIES = 4 };
  const tn_limits *limits = &work->given->limits;
  if (!work->tile_budget)
    work->tile_budget = least(least(ample, device_room(work)), least(tn_limits_get(limits, "host_bytes"),
                                                                     tn_limits_get(limits, "device_bytes")));
  tn_status status = TN_ERROR_MEMORY;
  for (int tries = 0; tries < MOST_TRIES && lacks_room(status); tries++) {
    work->tile_budget /= 2;
    status = compile_tiling(work, *desc, pipeline);
  }
  return status;
}

// After the failure `cause`, whose message is the library's last.
static tn_pipeline *fall_back_on_tiles(job *work, const tn_compile_desc *desc, tn_status cause) {
  const char *message = text_of("%s", tn_last_error());
  tn_pipeline *pipeline = NULL;
  tn_status status = compile_smaller_tiles(work, desc, &pipeline);
  if (status == TN_OK) return pipeline;
  exit_status ending = cause == TN_ERROR_MEMORY ? EXIT_SYSTEM : EXIT_BAD_INPUT;
  if (status != TN_ERROR_UNSUPPORTED) quit(ending, "%s: %s", work->given->model, message);
  quit(ending,
       "%s: the picture does not fit: %s Exact tiles fail: %s For tiles that are blended, give --blend 512.",
       work->given->model, message, tn_last_error());
}

static tn_status compile_model(job *work, const tn_compile_desc *desc, tn_pipeline **pipeline) {
  tn_tiling_release(work->tiling);
  work->tiling = NULL;
  work->tile_budget = work->given->memory_budget;
  if (work->tile_budget) return compile_tiling(work, *desc, pipeline);
  tn_status status = work->given->package
                         ? tn_package_compile(work->device, work->given->package, desc, pipeline)
                         : tn_compile(work->device, work->graph, desc, pipeline);
  if (!work->may_tile) return status;
  if (lacks_room(status)) {
    *pipeline = fall_back_on_tiles(work, desc, status);
    return TN_OK;
  }
  tn_pipeline *tiled = NULL;
  if (status == TN_OK && tn_pipeline_heap_size(*pipeline) > device_room(work) &&
      compile_smaller_tiles(work, desc, &tiled) == TN_OK) {
    tn_pipeline_release(*pipeline);
    *pipeline = tiled;
  }
  return status;
}

tn_pipeline *job_compile(job *work, const tn_compile_desc *desc) {
  job_device(work);
  tn_pipeline *pipeline = NULL;
  double start = now_ms();
  // The commands run from host memory, so they need no second plan for command buffers.
  tn_compile_desc placed = *desc;
  if (!placed.data_home) placed.data_home = work->prefers_gpu ? TN_DATA_DEVICE : TN_DATA_HOST;
  require_of(work->given->model, compile_model(work, &placed, &pipeline));
  work->compile_ms = now_ms() - start;
  progress_clear();
  return pipeline;
}

static bool blames_generated_inputs(const job *work, tn_status status) {
  return work->inputs.lacks_files && (status == TN_ERROR_ARGUMENT || status == TN_ERROR_MODEL);
}

tn_result *job_run(job *work, tn_pipeline *pipeline) {
  tn_run_desc run = inputs_complete(&work->inputs, work->given);
  tn_result *result = NULL;
  progress("Running");
  tn_status status =
      work->tiling ? tn_tiling_run(work->tiling, &run, &result) : tn_run(pipeline, &run, &result);
  // Other programs may hold much of the device's memory.
  while (status == TN_ERROR_MEMORY && work->may_tile && !work->given->memory_budget) {
    tn_compile_desc desc = job_compile_desc(work);
    desc.data_home = TN_DATA_HOST;
    tn_pipeline_release(fall_back_on_tiles(work, &desc, status));
    status = tn_tiling_run(work->tiling, &run, &result);
  }
  if (blames_generated_inputs(work, status))
    quit(EXIT_BAD_INPUT, "%s: with generated inputs, %s. Give the inputs as files, with -i.",
         work->given->model, tn_last_error());
  require_of(work->given->model, status);
  progress_clear();
  return result;
}

static bool profile_fits(const inputs *all, const tn_pipeline *pipeline, size_t profile) {
  for (size_t i = 0; i < all->count; i++)
    if (!same_shape(&tn_pipeline_profile_binding(pipeline, profile, i)->shape, &all->values[i].shape))
      return false;
  return true;
}

size_t job_profile(const job *work, const tn_pipeline *pipeline) {
  for (size_t profile = 0; profile < tn_pipeline_get_info(pipeline)->profile_count; profile++)
    if (profile_fits(&work->inputs, pipeline, profile)) return profile;
  quit(EXIT_BAD_INPUT, "%s: the inputs give one dimension different sizes. Leave out --dim.",
       work->given->model);
}

tn_plan *job_explain(job *work, tn_pipeline *pipeline) {
  tn_plan *plan = NULL;
  if (tn_pipeline_get_info(pipeline)->needs_host || work->given->range_count) {
    tn_run_desc run = inputs_complete(&work->inputs, work->given);
    tn_status status =
        tn_explain(pipeline, TN_DESC(tn_explain_desc, .run = &run, .flags = work->explain_flags), &plan);
    if (!blames_generated_inputs(work, status)) require_of(work->given->model, status);
  }
  if (!plan)
    require(tn_explain(
        pipeline,
        TN_DESC(tn_explain_desc, .profile = job_profile(work, pipeline), .flags = work->explain_flags),
        &plan));
  return plan;
}

void job_note_device(const job *work, tn_units units) {
  const tn_device_info *device = tn_device_get_info(work->device);
  if (units & TN_UNIT_NPU)
    note("Plug-in: %s, on %s.", tn_plugin_get_info(work->plugin)->name,
         tn_plugin_get_info(work->plugin)->device);
  if (units & (TN_UNIT_GPU | TN_UNIT_MATRIX))
    note("Device: %s (%s). Units: %s.", device->name, tn_device_kind_name(device->kind), units_text(units));
  else if (units)
    note("Device: the host's cores. Units: %s.", units_text(units));
  const tn_tiling_info *tiling = work->tiling ? tn_tiling_get_info(work->tiling) : NULL;
  if (tiling) note("Tiles: %zu, in %s.", tiling->tile_count, bytes_text(tiling->memory_bytes));
  const options *given = work->given;
  if (given->package && !given->trusted && !given->untrusted && units & (TN_UNIT_GPU | TN_UNIT_MATRIX) &&
      tn_package_get_info(given->package)->shader_count)
    note("The package was compiled afresh. If you trust its source, --trusted uses its own code and tuning.");
  if (units == TN_UNIT_CPU && given->precision == TN_PRECISION_FP16)
    note("The cpu unit computes in fp32, so --precision fp16 had no effect.");
}

void note_widenings(const tn_pipeline *pipeline) {
  enum { MOST_NOTES = 8 };
  size_t count = 0;
  const tn_widening *each;
  for (size_t i = 0; (each = tn_pipeline_widening(pipeline, i)); i++)
    if (each->note && count++ < MOST_NOTES) note("Note: %s", printable(each->note));
  if (count > MOST_NOTES) note("Note: and %zu more such.", count - MOST_NOTES);
}

json_t *job_json(const job *work, tn_units units) {
  const tn_device_info *device = tn_device_get_info(work->device);
  const tn_tiling_info *tiling = work->tiling ? tn_tiling_get_info(work->tiling) : NULL;
  progress_clear();
  json_t *report = OBJECT({"model", json_text(work->given->model)}, {"device", json_text(device->name)},
                          {"driver", json_text(device->driver)}, {"units", json_units(units)},
                          {"precision", json_text(precision_name(work->given->precision))});
  if (tiling)
    WITH(report, {"tiles", json_size(tiling->tile_count)}, {"tile_bytes", json_size(tiling->memory_bytes)});
  return report;
}
