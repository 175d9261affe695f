// tenon doctor: the self-tests on a device, against the cpu unit, and a report of them.
#include "commands/commands.h"
#include "commands/compare.h"
#include "commands/self_tests.h"
#include "formats/json.h"
#include "report/table.h"
#include "support/files.h"

#include <ctype.h>
#include <string.h>
#include <tenon/tenon.h>

#define TIMEOUT_NS 30000000000

typedef enum verdict { PASSED, FAILED, SKIPPED, VERDICT_COUNT } verdict;
static const char *const verdict_names[] = {"passed", "failed", "skipped"};

typedef struct finding {
  verdict verdict;
  double error; // negative if nothing was compared
  const char *cause;
  json_t *kernels;
} finding;

typedef struct examination {
  tn_device *device, *host;
  const char *path;
  json_t *report, *tests;
  table rows;
  size_t counts[VERDICT_COUNT];
} examination;

// `plan` may be NULL.
static tn_status run_on(tn_device *device, const test_graph *t, const tn_compile_desc *desc,
                        tn_result **result, tn_plan **plan) {
  tn_host_tensor inputs[MOST_TEST_INPUTS];
  for (size_t i = 0; i < t->input_count; i++)
    inputs[i] = (tn_host_tensor){NULL, t->inputs[i].type, t->inputs[i].shape, t->inputs[i].data};
  tn_pipeline *pipeline = NULL;
  tn_status status = tn_compile(device, t->g, desc, &pipeline);
  if (status == TN_OK && plan) status = tn_explain(pipeline, NULL, plan);
  if (status == TN_OK)
    status = tn_run(
        pipeline,
        TN_DESC(tn_run_desc, .inputs = inputs, .input_count = t->input_count, .timeout_ns = TIMEOUT_NS),
        result);
  tn_pipeline_release(pipeline);
  return status;
}

static void judge(const self_test *test, const tn_result *found, const tn_result *expected, finding *result) {
  result->error = 0;
  for (size_t i = 0; i < tn_result_count(expected); i++) {
    array ours = array_view(tn_result_output(found, i)), right = array_view(tn_result_output(expected, i));
    difference apart = compare(&ours, &right);
    if (apart.error > result->error) result->error = apart.error;
    if (apart.error > test->tolerance) result->cause = apart.where;
  }
  result->verdict = result->cause ? FAILED : PASSED;
  if (result->verdict == PASSED && !(tn_result_units(found) & test->unit))
    *result = (finding){SKIPPED, -1, "the matrix unit does not take this type", result->kernels};
}

static finding run_test(const examination *e, const self_test *test) {
  const tn_device_info *device = tn_device_get_info(e->device);
  finding result = {SKIPPED, -1, NULL, json_array()};
  if (!(device->units & test->unit)) result.cause = "the device has no matrix unit";
  if (test->needs && !(device->gpu_types & 1U << test->needs))
    result.cause = text_of("the device has no %s", tn_type_name(test->needs));
  if (result.cause) return result;
  test_graph t = {0};
  require(tn_graph_create(&t.g));
  tn_output(t.g, "y", test->build(&t));
  tn_result *expected = NULL, *found = NULL;
  tn_plan *plan = NULL;
  tn_compile_desc desc = {sizeof desc, TN_UNIT_CPU, .bounded_outputs = true,
                          .placement = TN_PLACEMENT_ESTIMATE};
  require_of(test->name, run_on(e->host, &t, &desc, &expected, NULL));
  desc.units = TN_UNIT_GPU | test->unit;
  desc.precision = test->precision;
  tn_status status = run_on(e->device, &t, &desc, &found, &plan);
  if (status == TN_OK)
    judge(test, found, expected, &result);
  else
    result = (finding){status == TN_ERROR_UNSUPPORTED ? SKIPPED : FAILED, -1, text_of("%s", tn_last_error()),
                       result.kernels};
  for (size_t i = 0; plan && i < tn_plan_get_info(plan)->step_count; i++)
    if (tn_plan_step(plan, i)->dispatches)
      json_push(result.kernels, json_text(tn_plan_step(plan, i)->kernel));
  tn_plan_release(plan);
  tn_result_release(found);
  tn_result_release(expected);
  tn_graph_release(t.g);
  for (size_t i = 0; i < t.input_count; i++) array_free(&t.inputs[i]);
  return result;
}

// A driver may end the process. The file then names the test that it ended in.
static void save_report(const examination *e, const char *running) {
  WITH(e->report, {"stopped_in", json_text(running)});
  json_print(draft_open(e->path), json_incref(e->report), JSON_INDENTED);
  draft_close();
  drafts_publish();
}

static void examine(examination *e, const self_test *test) {
  const char *unit = tn_unit_name(test->unit);
  progress("Testing %s on %s", test->name, unit);
  save_report(e, text_of("%s on %s", test->name, unit));
  finding found = run_test(e, test);
  e->counts[found.verdict]++;
  json_push(e->tests, OBJECT({"name", json_text(test->name)}, {"unit", json_text(unit)},
                             {"result", json_text(verdict_names[found.verdict])},
                             {"error", json_time(found.error)}, {"tolerance", json_figure(test->tolerance)},
                             {"cause", json_text(found.cause)}, {"kernels", found.kernels}));
  TABLE_ROW(&e->rows, test->name, unit, verdict_names[found.verdict],
            found.error < 0 ? "" : text_of("%.1e", found.error), found.cause ? printable(found.cause) : "");
}

static const char *default_path(const char *device) {
  char *name = text_of("%s", device), *end = name;
  for (; *device; device++) {
    if (isalnum((unsigned char)*device)) {
      *end++ = (char)tolower((unsigned char)*device);
    } else if (end > name && end[-1] != '-') {
      *end++ = '-';
    }
  }
  return text_of("tenon-%.*s.json", (int)(end - name) - (end > name && end[-1] == '-'), name);
}

// A report is a description too.
static json_t *start_report(tn_device *device) {
  const tn_device_info *info = tn_device_get_info(device);
  char description[TN_DESCRIPTION_BYTES];
  require(tn_device_describe(device, description));
  json_t *report = json_loads(description, 0, NULL);
  if (!report) out_of_memory();
  return WITH(report, {"kind", json_text(tn_device_kind_name(info->kind))},
              {"memory_bytes", json_size(info->memory_bytes)}, {"system", json_text(SYSTEM_NAME)},
              {"tenon", json_text(tn_version())});
}

exit_status doctor_command(const options *given) {
  examination e = {.rows = {.alignment = "lllrl"}, .tests = json_array()};
  // No cache, so that the driver compiles every shader now.
  require(tn_device_create(TN_DESC(tn_device_desc, .index = (uint32_t)given->device,
                                   .units = TN_UNIT_GPU | TN_UNIT_MATRIX, .cache_dir = "",
                                   .validate = given->validate),
                           &e.device));
  require(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU, .cache_dir = ""), &e.host));
  const tn_device_info *device = tn_device_get_info(e.device);
  e.path = given->output_file ? given->output_file : default_path(device->name);
  e.report = WITH(start_report(e.device), {"tests", e.tests});
  TABLE_ROW(&e.rows, "test", "unit", "result", "error", "");
  for (size_t i = 0; i < self_test_count; i++) examine(&e, &self_tests[i]);
  save_report(&e, NULL);
  progress_clear();
  if (given->json) {
    json_print(stdout, json_incref(e.report), JSON_INDENTED);
  } else {
    table_print(&e.rows);
    printf("\n%s, %s: %zu passed, %zu failed, %zu skipped.\nThe report is in %s. It says nothing of you, "
           "your files or your machine's name.\n",
           printable(device->name), printable(device->driver), e.counts[PASSED], e.counts[FAILED],
           e.counts[SKIPPED], printable(e.path));
  }
  json_decref(e.report);
  tn_device_release(e.host);
  tn_device_release(e.device);
  return e.counts[FAILED] ? EXIT_DIFFERENT : EXIT_DONE;
}
