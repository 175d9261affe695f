#include "commands/commands.h"
#include "commands/diagnose.h"
#include "formats/test_data.h"
#include "report/table.h"
#include "support/ports.h"

#include <math.h>
#include <string.h>

#define FULL_TOLERANCE 1e-4
#define MOST_LISTED 12
#define QUOTE "'\\''" // within single quotes, for a shell

typedef struct checked_output {
  const char *set, *name; // `set` is NULL where the reference is the cpu unit
  difference found;
  bool passed;
} checked_output;

typedef struct verdict {
  checked_output *outputs;
  size_t count;
  tn_units units;
  double tolerance;
  bool differs, diagnosed, in_half_precision, needs_suite_tolerance;
  diagnosis cause; // of the first set that differs
} verdict;

static bool is_half(tn_type type) { return type == TN_TYPE_F16 || type == TN_TYPE_BF16; }

static bool rounds_to_half(job *work, tn_pipeline *pipeline, const tn_result *result) {
  bool half = work->given->precision == TN_PRECISION_FP16 && tn_result_units(result) != TN_UNIT_CPU;
  for (size_t i = 0; i < tn_result_count(result); i++)
    half = half || is_half(tn_result_output(result, i)->type);
  if (half) return true;
  tn_plan *plan = job_explain(work, pipeline);
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++)
    half = half || is_half(tn_plan_step(plan, i)->type);
  tn_plan_release(plan);
  return half;
}

static reference expected_outputs(job *work, const char *set) {
  reference expected = {0};
  if (set) {
    expected.outputs = read_output_files(work->graph, test_data_outputs(set, work->graph), &expected.count);
    return expected;
  }
  tn_result *computed = run_reference(work, false);
  expected.count = tn_result_count(computed);
  expected.outputs = allocate(expected.count, sizeof *expected.outputs);
  for (size_t i = 0; i < expected.count; i++) expected.outputs[i] = array_copy(tn_result_output(computed, i));
  tn_result_release(computed);
  return expected;
}

// A list's tensors follow the model's own outputs. If their number differs, so does a length among those.
static void make_room(verdict *all, reference *expected, const job *work, const tn_result *result) {
  if (expected->count != tn_result_count(result)) {
    while (expected->count > tn_graph_get_info(work->graph)->output_count)
      array_free(&expected->outputs[--expected->count]);
  }
  checked_output *larger = keep(all->count + expected->count, sizeof *larger);
  all->outputs = all->count ? memcpy(larger, all->outputs, all->count * sizeof *larger) : larger;
}

static void check_set(job *work, const char *set, verdict *all) {
  const options *given = work->given;
  const tn_graph *declared = work->declared ? work->declared : work->graph;
  job_read_inputs(work, set ? test_data_inputs(set, declared) : assign_input_files(given, declared));
  reference expected = expected_outputs(work, set);
  tn_compile_desc desc = job_compile_desc(work);
  tn_pipeline *pipeline = job_compile(work, &desc);
  tn_result *result = job_run(work, pipeline);
  note_widenings(pipeline);
  make_room(all, &expected, work, result);
  all->units |= tn_result_units(result);
  all->in_half_precision = rounds_to_half(work, pipeline, result);
  all->tolerance = all->in_half_precision ? HALF_TOLERANCE : FULL_TOLERANCE;
  if (given->tolerance) all->tolerance = given->tolerance;
  expected.tolerance = all->tolerance;
  for (size_t i = 0; i < expected.count; i++) {
    array values = array_view(tn_result_output(result, i));
    difference found = compare(&values, &expected.outputs[i]);
    // Some of the ONNX suite's expected values have only four digits.
    bool by_suite = found.error > expected.tolerance && set && !given->tolerance && isfinite(found.error) &&
                    meets_onnx_tolerance(&values, &expected.outputs[i]);
    bool passed = found.error <= expected.tolerance || by_suite;
    all->needs_suite_tolerance |= by_suite;
    all->outputs[all->count++] =
        (checked_output){set, text_of("%s", tn_result_output(result, i)->name), found, passed};
    all->differs = all->differs || !passed;
  }
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  if (all->differs && !all->diagnosed && !given->outputs_only) {
    all->cause = diagnose(work, &expected, all->in_half_precision);
    all->diagnosed = true;
  }
  arrays_free(expected.outputs, expected.count);
}

static json_t *difference_json(const char *name, const difference *found) {
  return OBJECT({"name", json_text(name)}, {"error", json_figure(found->error)},
                {"where", json_text(found->where)});
}

static void print_json(const job *work, const verdict *all) {
  json_t *list = json_array();
  for (const checked_output *each = all->outputs; each < all->outputs + all->count; each++)
    json_push(list, WITH(difference_json(each->name, &each->found), {"set", json_text(each->set)},
                         {"passed", json_boolean(each->passed)}));
  const char *layer = all->cause.first_layer;
  json_t *report =
      WITH(job_json(work, all->units), {"passed", json_boolean(!all->differs)},
           {"tolerance", json_figure(all->tolerance)}, {"outputs", list},
           {"first_layer", layer ? difference_json(layer, &all->cause.first_difference) : json_null()},
           {"keep_fp32", json_texts(all->cause.fp32_layers.words, all->cause.fp32_layers.count)});
  json_print(stdout, report, JSON_INDENTED);
}

// As --keep-fp32 reads it, quoted for a shell.
static void print_layer_list(word_list layers) {
  putchar('\'');
  for (size_t i = 0; i < layers.count; i++) {
    if (i) putchar(',');
    char *escaped = keep(strlen(layers.words[i]) + 1, sizeof QUOTE), *end = escaped;
    for (const char *at = layers.words[i]; *at; at++)
      end +=
          *at == '\'' ? sprintf(end, "%s", QUOTE) : sprintf(end, "%s%c", strchr(",\\", *at) ? "\\" : "", *at);
    fputs(printable(escaped), stdout);
  }
  puts("'");
}

static void print_cause(const verdict *all) {
  const diagnosis *cause = &all->cause;
  if (cause->first_layer)
    printf("The first layer to depart from fp32 is \"%s\", with an error of %.3g: %s.\n",
           printable(cause->first_layer), cause->first_difference.error, cause->first_difference.where);
  else
    puts("Taken one by one, no layer departs from the cpu unit in fp32.");
  if (cause->error_with_samples >= 0)
    printf("With these inputs as samples, a compile gave some layers more digits, and the error was %.3g.\n"
           "To have that, give --samples DIR, with typical inputs in it.\n",
           cause->error_with_samples);
  if (cause->fp32_layers.count > MOST_LISTED) {
    printf("--json lists %zu layers for --keep-fp32, which do as well.\n", cause->fp32_layers.count);
  } else if (cause->fp32_layers.count) {
    printf("A run with these layers kept in fp32 had an error of %.3g:\n  --keep-fp32 ",
           cause->error_with_them);
    print_layer_list(cause->fp32_layers);
  } else if (all->in_half_precision && cause->error_with_samples < 0) {
    puts("Keeping every layer in fp32 does not end the difference.");
  }
}

static void print_table(const verdict *all) {
  table rows = {.alignment = "lrll"};
  TABLE_ROW(&rows, "output", "error", "", "");
  for (const checked_output *each = all->outputs; each < all->outputs + all->count; each++) {
    const char *name = each->set ? text_of("%s: %s", strrchr(each->set, '/') + 1, each->name) : each->name;
    TABLE_ROW(&rows, name, text_of("%.3g", each->found.error), each->passed ? "ok" : "differs",
              each->passed ? "" : each->found.where);
  }
  table_print(&rows);
  printf("\n%s %g of the reference's largest value%s.\n",
         all->differs ? "Failed: an output is off by more than" : "Passed: every output is within",
         all->tolerance,
         all->needs_suite_tolerance && !all->differs ? ", or within the ONNX suite's tolerance" : "");
  if (all->diagnosed) print_cause(all);
}

exit_status check_command(const options *given) {
  options settings = *given;
  const char *no_set = NULL;
  word_list sets = {&no_set, 1};
  if (is_folder(given->model)) {
    if (given->inputs.count)
      quit(EXIT_BAD_INPUT, "%s is a folder, which has its own inputs. Leave out -i.", given->model);
    settings.model = test_data_model(given->model);
    sets = test_data_sets(given->model);
    settings.named_tensors = test_data_input_names(sets.words[0]);
  }
  job work = job_open(&settings);
  // The cpu unit would be compared with itself, and never rounds to fp16.
  work.prefers_gpu = !sets.words[0] || given->precision == TN_PRECISION_FP16;
  verdict all = {0};
  for (size_t i = 0; i < sets.count; i++) check_set(&work, sets.words[i], &all);
  job_note_device(&work, all.units);
  if (all.units == TN_UNIT_CPU && work.prefers_gpu && given->units != TN_UNIT_CPU)
    note("No step ran on a GPU, so this says nothing of one. To check it, give --units gpu,matrix.");
  if (given->json)
    print_json(&work, &all);
  else
    print_table(&all);
  job_close(&work);
  return all.differs ? EXIT_DIFFERENT : EXIT_DONE;
}
