#include "commands/diagnose.h"

#include <math.h>

static tn_result *compile_and_run(job *work, const tn_compile_desc *desc) {
  tn_pipeline *pipeline = job_compile(work, desc);
  tn_result *result = job_run(work, pipeline);
  tn_pipeline_release(pipeline);
  return result;
}

tn_result *run_reference(job *work, bool layer_outputs) {
  tn_compile_desc desc = job_compile_desc(work);
  desc.units = TN_UNIT_CPU;
  desc.pin_count = 0;
  desc.precision = TN_PRECISION_FP32;
  desc.layer_outputs = layer_outputs;
  return compile_and_run(work, &desc);
}

static void find_first_layer(job *work, const reference *expected, diagnosis *found) {
  tn_compile_desc desc = job_compile_desc(work);
  desc.layer_outputs = true;
  desc.tolerance = 0;
  tn_result *actual = compile_and_run(work, &desc), *right = run_reference(work, true);
  for (size_t i = expected->count;
       i < tn_result_count(right) && i < tn_result_count(actual) && !found->first_layer; i++) {
    array values = array_view(tn_result_output(actual, i)),
          right_values = array_view(tn_result_output(right, i));
    found->first_difference = compare(&values, &right_values);
    if (found->first_difference.error > expected->tolerance)
      found->first_layer = text_of("%s", tn_result_output(right, i)->name);
  }
  tn_result_release(actual);
  tn_result_release(right);
}

static double error_of_run(job *work, tn_pipeline *pipeline, const reference *expected) {
  tn_result *result = job_run(work, pipeline);
  double error = 0;
  for (size_t i = 0; i < expected->count; i++) {
    array values = array_view(tn_result_output(result, i));
    error = fmax(error, compare(&values, &expected->outputs[i]).error);
  }
  tn_result_release(result);
  return error;
}

// Runs with these layers in fp32 too, and if that is within the tolerance, records them all.
static bool try_keeping(job *work, const reference *expected, word_list more, diagnosis *found) {
  word_list given = work->given->fp32_layers, kept = {keep(given.count + more.count, sizeof *kept.words), 0};
  for (size_t i = 0; i < given.count + more.count; i++)
    kept.words[kept.count++] = i < given.count ? given.words[i] : more.words[i - given.count];
  tn_compile_desc desc = job_compile_desc(work);
  desc.fp32_layers = kept.words;
  desc.fp32_layer_count = kept.count;
  tn_pipeline *pipeline = job_compile(work, &desc);
  double error = error_of_run(work, pipeline, expected);
  tn_pipeline_release(pipeline);
  if (error > expected->tolerance) return false;
  found->fp32_layers = kept;
  found->error_with_them = error;
  return true;
}

static word_list layers_with_digits(job *work, tn_pipeline *pipeline) {
  tn_plan *plan = job_explain(work, pipeline);
  word_list layers = {keep(tn_plan_get_info(plan)->layer_count, sizeof *layers.words), 0};
  for (size_t i = 0; i < tn_plan_get_info(plan)->layer_count; i++)
    if (tn_plan_layer(plan, i)->needs & TN_NEEDS_DIGITS)
      layers.words[layers.count++] = text_of("%s", tn_plan_layer(plan, i)->name);
  tn_plan_release(plan);
  return layers;
}

static void try_as_sample(job *work, const reference *expected, diagnosis *found) {
  tn_compile_desc desc = job_compile_desc(work);
  tn_run_desc run = inputs_complete(&work->inputs, work->given);
  desc.samples = &(tn_sample){run.inputs, run.input_count};
  desc.sample_count = 1;
  desc.tolerance = expected->tolerance;
  tn_pipeline *pipeline = job_compile(work, &desc);
  double error = error_of_run(work, pipeline, expected);
  if (error <= expected->tolerance) {
    found->error_with_samples = error;
    try_keeping(work, expected, layers_with_digits(work, pipeline), found);
  }
  tn_pipeline_release(pipeline);
}

diagnosis diagnose(job *work, const reference *expected, bool in_half_precision) {
  diagnosis found = {.error_with_samples = -1};
  find_first_layer(work, expected, &found);
  // Often the layer that departs is the only one.
  if (!in_half_precision ||
      (found.first_layer && try_keeping(work, expected, (word_list){&found.first_layer, 1}, &found)))
    return found;
  try_as_sample(work, expected, &found);
  return found;
}
