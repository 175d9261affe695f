#include "diagnose.h"

#include <math.h>

// After this many single layers, rounding has built up everywhere, and all later layers are kept.
enum { MOST_SINGLE_LAYERS = 8 };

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

// Returns the layers' names, in the model's order.
static word_list find_first_layer(job *work, const reference *expected, diagnosis *found) {
  tn_compile_desc desc = job_compile_desc(work);
  desc.layer_outputs = true;
  tn_result *actual = compile_and_run(work, &desc), *right = run_reference(work, true);
  word_list layers = {keep(tn_result_count(right), sizeof *layers.words), 0};
  for (size_t i = expected->count; i < tn_result_count(right) && i < tn_result_count(actual); i++) {
    const char *name = text_of("%s", tn_result_output(right, i)->name);
    layers.words[layers.count++] = name;
    if (found->first_layer) continue;
    array values = array_view(tn_result_output(actual, i)),
          right_values = array_view(tn_result_output(right, i));
    found->first_difference = compare(&values, &right_values);
    if (found->first_difference.error > expected->tolerance) found->first_layer = name;
  }
  tn_result_release(actual);
  tn_result_release(right);
  return layers;
}

// The layers of `chosen`, and those of `layers` from `first` on.
static word_list joined(word_list chosen, word_list layers, size_t first) {
  word_list all = {keep(chosen.count + layers.count, sizeof *all.words), 0};
  for (size_t i = 0; i < chosen.count; i++) all.words[all.count++] = chosen.words[i];
  for (size_t i = first; i < layers.count; i++) all.words[all.count++] = layers.words[i];
  return all;
}

// Runs with these layers in fp32, and if that is within the tolerance, records them.
static bool try_keeping(job *work, const reference *expected, word_list kept, diagnosis *found) {
  tn_compile_desc desc = job_compile_desc(work);
  desc.fp32_layers = kept.words;
  desc.fp32_layer_count = kept.count;
  tn_result *result = compile_and_run(work, &desc);
  double error = 0;
  for (size_t i = 0; i < expected->count; i++) {
    array values = array_view(tn_result_output(result, i));
    error = fmax(error, compare(&values, &expected->outputs[i]).error);
  }
  tn_result_release(result);
  if (error > expected->tolerance) return false;
  found->fp32_layers = kept;
  found->error_with_them = error;
  return true;
}

// Starts with every layer in fp32, and gives up as long a run of them, from the front, as the outputs allow.
// The layer that ends the run is needed; the search goes on after it.
static void find_fp32_layers(job *work, const reference *expected, word_list layers, diagnosis *found) {
  word_list needed = work->given->fp32_layers;
  // Most often, the layer that departs is the only one.
  if (found->first_layer &&
      try_keeping(work, expected, joined(needed, (word_list){&found->first_layer, 1}, 0), found))
    return;
  if (!try_keeping(work, expected, joined(needed, layers, 0), found)) return;
  size_t passing = 0; // keeping the layers from here on passes, and keeping none of them fails
  for (int round = 0; round < MOST_SINGLE_LAYERS && passing < layers.count; round++) {
    for (size_t failing = layers.count; failing - passing > 1;) {
      size_t middle = passing + (failing - passing) / 2;
      *(try_keeping(work, expected, joined(needed, layers, middle), found) ? &passing : &failing) = middle;
    }
    needed = joined(needed, (word_list){layers.words + passing++, 1}, 0);
    if (try_keeping(work, expected, needed, found)) return;
  }
}

diagnosis diagnose(job *work, const reference *expected, bool in_half_precision) {
  diagnosis found = {0};
  word_list layers = find_first_layer(work, expected, &found);
  if (in_half_precision) find_fp32_layers(work, expected, layers, &found);
  return found;
}
