#include "commands/sweep.h"
#include "commands/compare.h"
#include "commands/timing.h"
#include "report/layers.h"
#include "report/table.h"
#include "support/job.h"
#include "support/model.h"

#include <math.h>
#include <string.h>

// A row's cells are timed in turns, so that a slow spell of the machine falls on all of them.
#define MOST_ROUNDS 12
#define FEWEST_ROUNDS 3
#define ROUND_MS 10.0
// A cell with long runs has fewer rounds, to take about this long, and only one if it is also far behind.
#define CELL_MS 300.0
#define FAR_BEHIND 10.0

enum { MOST_SETS = 4 };

typedef struct unit_set {
  const char *name;
  tn_units units; // 0 for all
} unit_set;

typedef struct cell {
  tn_pipeline *pipeline;
  tn_result *first;
  const char *refusal; // why it has no figures; else NULL
  double wall_ms, error;
  shares layers;
  const char *computed_in;
} cell;

typedef struct sweep {
  job work; // of the model in hand; it keeps the device from one to the next
  unit_set sets[MOST_SETS];
  size_t set_count;
  json_t *report, *cells; // with --json
  table rows;
} sweep;

static void choose_sets(sweep *s) {
  const options *given = s->work.given;
  if (given->has_units) {
    s->sets[s->set_count++] = (unit_set){given->units ? units_text(given->units) : "all", given->units};
    return;
  }
  s->sets[s->set_count++] = (unit_set){"cpu", TN_UNIT_CPU};
  if (tn_device_get_info(job_device(&s->work))->units & TN_UNIT_GPU)
    s->sets[s->set_count++] = (unit_set){"cpu,gpu", TN_UNIT_CPU | TN_UNIT_GPU};
  s->sets[s->set_count++] = (unit_set){"all"};
  if (given->plugin) s->sets[s->set_count++] = (unit_set){"npu", TN_UNIT_NPU};
}

// The cpu unit has no fp16, and takes int8 only where the processor multiplies it exactly.
static const char *precision_used(const tn_plan *plan, tn_precision asked) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  bool as_asked = info->units != TN_UNIT_CPU;
  for (size_t i = 0; i < info->step_count; i++)
    as_asked |= strncmp(tn_plan_step(plan, i)->kernel, "int8", 4) == 0;
  return precision_name(as_asked ? asked : TN_PRECISION_FP32);
}

static double largest_error(const tn_result *found, const tn_result *reference) {
  double error = 0;
  for (size_t i = 0; i < tn_result_count(reference); i++) {
    array output = array_view(tn_result_output(found, i)), right = array_view(tn_result_output(reference, i));
    error = fmax(error, compare(&output, &right).error);
  }
  return error;
}

static cell prepare_cell(job *work, tn_units units, tn_precision precision, const tn_result *reference) {
  cell made = {.wall_ms = INFINITY};
  tn_compile_desc desc = job_compile_desc(work);
  desc.units = units;
  desc.precision = precision;
  desc.data_home = TN_DATA_HOST;
  tn_status status = tn_compile(job_device(work), work->graph, &desc, &made.pipeline);
  if (status == TN_ERROR_UNSUPPORTED) return (cell){.refusal = text_of("%s", tn_last_error())};
  require_of(work->given->model, status);
  made.first = job_run(work, made.pipeline);
  made.error = largest_error(made.first, reference);
  tn_plan *plan = job_explain(work, made.pipeline);
  made.layers = shares_of(plan);
  made.computed_in = precision_used(plan, precision);
  tn_plan_release(plan);
  return made;
}

static bool wants_round(const cell *one, int round, double best_ms) {
  if (one->refusal || round == 0) return !one->refusal;
  if (round * one->wall_ms < CELL_MS) return true;
  return round < FEWEST_ROUNDS && one->wall_ms < FAR_BEHIND * best_ms;
}

// Each cell keeps its best round's median.
static void time_cells(sweep *s, cell *cells) {
  tn_run_desc run = inputs_complete(&s->work.inputs, s->work.given);
  double best_ms = INFINITY;
  for (int round = 0; round < MOST_ROUNDS; round++)
    for (cell *one = cells; one < cells + s->set_count; one++) {
      if (!wants_round(one, round, best_ms)) continue;
      int64_t runs =
          s->work.given->runs ? s->work.given->runs : (int64_t)fmin(fmax(ROUND_MS / one->wall_ms, 1), 2000);
      one->wall_ms = fmin(one->wall_ms, time_on_host(one->pipeline, &run, one->first, runs));
      best_ms = fmin(best_ms, one->wall_ms);
    }
}

static json_t *cell_json(const sweep *s, const unit_set *set, tn_precision precision, const cell *one) {
  json_t *item =
      OBJECT({"model", json_text(s->work.given->model)}, {"allowed", json_text(set->name)},
             {"precision", json_text(precision_name(precision))}, {"refusal", json_text(one->refusal)});
  if (one->refusal) return item;
  return WITH(item, {"computed_in", json_text(one->computed_in)}, {"wall_ms", json_figure(one->wall_ms)},
              {"error", json_figure(one->error)}, {"shares", shares_json(&one->layers)});
}

static void add_rows(sweep *s, tn_precision precision, const cell *cells) {
  const char *lines[3][TABLE_MAX_COLUMNS] = {
      {s->work.given->model, precision_name(precision), "ms"}, {"", "", "error"}, {"", "", "layers"}};
  for (size_t i = 0; i < s->set_count; i++) {
    const cell *one = &cells[i];
    bool differs = !one->refusal && strcmp(one->computed_in, precision_name(precision)) != 0;
    if (one->refusal)
      note("%s, %s, %s: %s", s->work.given->model, s->sets[i].name, precision_name(precision), one->refusal);
    lines[0][3 + i] = one->refusal ? "refused" : text_of("%.3f", one->wall_ms);
    lines[1][3 + i] = one->refusal ? ""
                                   : text_of("%.1e%s%s", one->error, differs ? ", in " : "",
                                             differs ? one->computed_in : "");
    lines[2][3 + i] = layer_shares_text(&one->layers);
  }
  for (size_t i = 0; i < COUNT_OF(lines); i++) table_add(&s->rows, lines[i]);
}

// Unless it was asked for, a precision that no set of units takes has no row: int8, for a model of floats.
static void add_precision(sweep *s, tn_precision precision, const tn_result *reference) {
  cell cells[MOST_SETS] = {0};
  bool is_shown = s->work.given->precision != 0 || precision != TN_PRECISION_INT8;
  for (size_t i = 0; i < s->set_count; i++) {
    cells[i] = prepare_cell(&s->work, s->sets[i].units, precision, reference);
    is_shown |= !cells[i].refusal;
  }
  time_cells(s, cells);
  progress_clear();
  if (is_shown && !s->report) add_rows(s, precision, cells);
  for (size_t i = 0; i < s->set_count; i++) {
    if (is_shown && s->report) json_push(s->cells, cell_json(s, &s->sets[i], precision, &cells[i]));
    tn_result_release(cells[i].first);
    tn_pipeline_release(cells[i].pipeline);
  }
}

static void add_model(sweep *s) {
  job *work = &s->work;
  tn_compile_desc desc = job_compile_desc(work);
  desc.units = TN_UNIT_CPU;
  desc.precision = TN_PRECISION_FP32;
  desc.pin_count = 0;
  tn_pipeline *pipeline = job_compile(work, &desc);
  tn_result *reference = job_run(work, pipeline);
  tn_pipeline_release(pipeline);
  for (tn_precision precision = TN_PRECISION_FP32; precision <= TN_PRECISION_INT8; precision++)
    if (!work->given->precision || work->given->precision == precision)
      add_precision(s, precision, reference);
  tn_result_release(reference);
}

static void start_output(sweep *s) {
  const tn_device_info *device = tn_device_get_info(job_device(&s->work));
  const char *heading[TABLE_MAX_COLUMNS] = {"model", "precision", ""};
  for (size_t i = 0; i < s->set_count; i++) heading[3 + i] = s->sets[i].name;
  s->rows.alignment = text_of("%.*s", (int)(3 + s->set_count), "lllllll");
  table_add(&s->rows, heading);
  note("Device: %s (%s).", device->name, tn_device_kind_name(device->kind));
  if (!s->work.given->json) return;
  s->cells = json_array();
  s->report =
      OBJECT({"device", json_text(device->name)}, {"kind", json_text(tn_device_kind_name(device->kind))},
             {"cpu_library", json_text(tn_cpu_library())}, {"cells", s->cells});
}

static bool has_input(const tn_graph *graph, const char *name) {
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++)
    if (strcmp(tn_graph_input(graph, i)->name, name) == 0) return true;
  return false;
}

// A name that no model has is left to each, which refuses it.
static bool is_for(const job *one, const job *jobs, size_t count, const char *name,
                   bool (*has)(const tn_graph *graph, const char *name)) {
  bool is_known = false;
  for (size_t i = 0; i < count; i++) is_known |= has(jobs[i].graph, name);
  return !is_known || has(one->graph, name);
}

static void keep_own_shapes(options *own, const job *one, const job *jobs, size_t count) {
  const options all = *own;
  own->dims = keep(all.dim_count, sizeof *own->dims);
  own->shapes = keep(all.shape_count, sizeof *own->shapes);
  own->ranges = keep(all.range_count, sizeof *own->ranges);
  own->dim_count = own->shape_count = own->range_count = 0;
  for (size_t i = 0; i < all.range_count; i++)
    if (is_for(one, jobs, count, all.ranges[i].name, inputs_have_dim))
      own->ranges[own->range_count++] = all.ranges[i];
  for (size_t i = 0; i < all.dim_count; i++)
    if (is_for(one, jobs, count, all.dims[i].name, inputs_have_dim))
      own->dims[own->dim_count++] = all.dims[i];
  for (size_t i = 0; i < all.shape_count; i++)
    if (is_for(one, jobs, count, all.shapes[i].name, has_input))
      own->shapes[own->shape_count++] = all.shapes[i];
}

// Every model is opened first, so that a bad one is refused before any is timed.
exit_status sweep_command(const options *given) {
  size_t count = 1 + given->more_models.count;
  if (count > 1 && (given->inputs.count || given->package))
    quit(EXIT_BAD_INPUT, "--matrix takes input files, or a package as its first model, only with one model");
  if (given->has_precision && given->precision == TN_PRECISION_MODEL)
    quit(EXIT_BAD_INPUT, "--matrix compares fp32, fp16 and int8. Give one of those, or no --precision.");
  if (given->profile || given->trace) quit(EXIT_BAD_INPUT, "--matrix can't go with --profile or --trace");
  options *each = keep(count, sizeof *each);
  job *jobs = keep(count, sizeof *jobs);
  for (size_t i = 0; i < count; i++) {
    each[i] = *given;
    if (i) each[i].model = given->more_models.words[i - 1];
    jobs[i] = job_open(&each[i]);
  }
  for (size_t i = 0; i < count; i++) {
    keep_own_shapes(&each[i], &jobs[i], jobs, count);
    job_read_inputs(&jobs[i], assign_input_files(&each[i], jobs[i].graph));
  }
  sweep s = {jobs[0]};
  choose_sets(&s);
  start_output(&s);
  for (size_t i = 0; i < count; i++) {
    add_model(&s);
    if (i + 1 < count) tn_device_retain(jobs[i + 1].device = s.work.device);
    job_close(&s.work);
    if (i + 1 < count) s.work = jobs[i + 1];
  }
  if (s.report) {
    json_print(stdout, s.report, JSON_INDENTED);
  } else {
    table_print(&s.rows);
    puts("\nTimes are from host memory to host memory. An error is against the cpu unit in fp32, over the "
         "largest output.");
  }
  return EXIT_DONE;
}
