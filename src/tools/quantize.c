// Runs a model on samples to choose its int8 levels, and compares the quantised model with it.
#include "base/type.h"
#include "frontend/onnx/quantize/scheme.h"
#include "runtime/objects/device.h"
#include "runtime/objects/ports.h"

#include <math.h>
#include <tenon/quantize.h>

#define DEFAULT_COMPARED 8

_Static_assert(sizeof(tn_quantize_desc) == END_OF(tn_quantize_desc, weight_bits),
               "tn_quantize_desc ends in padding");

struct tn_quantized {
  object base;
  arena memory;
  tn_quantized_info info;
  tn_quantized_layer *layers;
};

// A model that gives chosen values, and its last result.
typedef struct probe {
  tn_pipeline *pipeline;
  tn_result *result;
} probe;

typedef struct quantize_call {
  tn_device *device;
  tn_graph *graph;
  onnx_model *model;
  tn_quantize_desc desc;
  tn_quantized *made;
  arena scratch;
  onnx_model *reopened, *quantised, *quantised_view;
  scheme scheme;
  tn_host_tensor *inputs;
  probe exact, rounded;
} quantize_call;

typedef struct squares {
  double error, size;
} squares;

static void clear_quantized(void *self) { arena_free(&((tn_quantized *)self)->memory); }

static void probe_close(probe *p) {
  tn_result_release(p->result);
  tn_pipeline_release(p->pipeline);
  *p = (probe){0};
}

static tn_status probe_open(const quantize_call *call, onnx_model *model, const char *const *names,
                            size_t count, probe *p) {
  probe_close(p);
  onnx_model *view;
  tn_graph *graph;
  TRY(onnx_with_outputs(model, names, count, &view));
  TRY(graph_of_view(call->graph, view, &graph));
  tn_status status =
      tn_compile(call->device, graph,
                 TN_DESC(tn_compile_desc, .units = call->desc.units, .just_in_time = true), &p->pipeline);
  tn_graph_release(graph);
  return status;
}

static tn_status probe_run(const quantize_call *call, probe *p, size_t sample) {
  tn_result_release(p->result);
  const tn_run_desc *run = TN_DESC(tn_run_desc, .inputs = call->inputs,
                                   .input_count = call->model->summary.input_count, .seed = 1);
  return fail_context(tn_run(p->pipeline, run, &p->result), "sample %zu", sample);
}

static tn_status fetch_sample(const quantize_call *call, size_t index) {
  for (size_t i = 0; i < call->model->summary.input_count; i++) call->inputs[i] = (tn_host_tensor){0};
  tn_status status = call->desc.sample(call->desc.user, index, call->inputs);
  return status == TN_OK ? TN_OK : fail(status, "sample %zu could not be read", index);
}

static void report(const quantize_call *call, const char *stage, size_t done, size_t total) {
  if (call->desc.on_progress) call->desc.on_progress(call->desc.user, stage, done, total);
}

static tn_status calibrate(quantize_call *call) {
  scheme *s = &call->scheme;
  // Those that take another's levels come last.
  size_t count = 0;
  while (count < s->values.count && s->values.items[count].measured == count) count++;
  const char **names = ARENA_NEW(&call->scratch, const char *, count);
  histogram *seen = ARENA_NEW(&call->scratch, histogram, count);
  for (size_t i = 0; i < count; i++) names[i] = s->values.items[i].name;
  TRY(probe_open(call, call->model, names, count, &call->exact));
  for (size_t sample = 0; sample < call->desc.sample_count; sample++) {
    TRY(fetch_sample(call, sample));
    TRY(probe_run(call, &call->exact, sample));
    for (size_t i = 0; i < count; i++) {
      const tn_host_tensor *value = tn_result_output(call->exact.result, i);
      if (value->type != TN_TYPE_F32 ||
          !histogram_add(&seen[i], value->data, (size_t)shape_elements(&value->shape)))
        return fail(TN_ERROR_ARGUMENT,
                    "sample %zu makes \"%s\" infinite or NaN. Check the sample, or keep the layers that read "
                    "it in fp32",
                    sample, names[i]);
    }
    report(call, "calibration", sample + 1, call->desc.sample_count);
  }
  for (size_t i = 0; i < count; i++)
    s->values.items[i].grid =
        histogram_levels(&seen[i], call->desc.calibration == TN_CALIBRATION_MSE, call->desc.symmetric);
  return TN_OK;
}

// Compares with `other`, or if that is NULL with the exact values on `grid`.
static void add_squares(squares *sums, const tn_host_tensor *exact, const tn_host_tensor *other,
                        levels grid) {
  if (!type_is_float(exact->type)) return;
  if (other && !shape_equal(&exact->shape, &other->shape)) {
    sums->error = INFINITY;
    return;
  }
  for (size_t i = 0, count = (size_t)shape_elements(&exact->shape); i < count; i++) {
    double from = type_read_double(exact->type, exact->data, i);
    if (!isfinite(from)) continue;
    double miss =
        (other ? type_read_double(other->type, other->data, i) : levels_round(grid, (float)from)) - from;
    sums->error += miss * miss;
    sums->size += from * from;
  }
}

static double relative_error(squares sums) {
  if (isnan(sums.error)) return INFINITY;
  return sums.error > 0 ? sqrt(sums.error / sums.size) : 0;
}

// Both give the layers' results and then the model's outputs. The exact one adds the layers' inputs.
static tn_status open_comparison(quantize_call *call) {
  const scheme *s = &call->scheme;
  const onnx_summary *summary = &call->model->summary;
  size_t layers = s->layers.count, common = layers + summary->output_count;
  const char **names = ARENA_NEW(&call->scratch, const char *, common + layers);
  for (size_t i = 0; i < summary->output_count; i++) names[layers + i] = summary->outputs[i].name;
  for (size_t i = 0; i < layers; i++) {
    names[i] = s->layers.items[i].output;
    if (!s->weight_bits) names[common + i] = s->values.items[s->layers.items[i].input].name;
  }
  TRY(onnx_load_memory(call->made->info.data, call->made->info.bytes, &call->quantised));
  if (call->model->lengths)
    TRY(onnx_with_lengths(call->quantised, call->model->lengths, &call->quantised_view));
  TRY(probe_open(call, call->model, names, common + (s->weight_bits ? 0 : layers), &call->exact));
  return probe_open(call, call->quantised_view ? call->quantised_view : call->quantised, names, common,
                    &call->rounded);
}

static tn_status compare(quantize_call *call) {
  const scheme *s = &call->scheme;
  tn_quantized *made = call->made;
  size_t layers = s->layers.count, common = layers + call->model->summary.output_count,
         count = made->info.compared_count;
  squares *sums = ARENA_NEW(&call->scratch, squares, common + layers);
  if (count) TRY(open_comparison(call));
  for (size_t done = 0; done < count; done++) {
    size_t sample = done * (call->desc.sample_count / count);
    TRY(fetch_sample(call, sample));
    TRY(probe_run(call, &call->exact, sample));
    TRY(probe_run(call, &call->rounded, sample));
    for (size_t i = 0; i < common; i++)
      add_squares(&sums[i], tn_result_output(call->exact.result, i),
                  tn_result_output(call->rounded.result, i), (levels){0});
    for (size_t i = 0; i < layers && !s->weight_bits; i++)
      add_squares(&sums[common + i], tn_result_output(call->exact.result, common + i), NULL,
                  s->values.items[s->layers.items[i].input].grid);
    report(call, "comparison", done + 1, count);
  }
  made->layers = ARENA_NEW(&made->memory, tn_quantized_layer, layers);
  for (size_t i = 0; i < layers; i++) {
    const scheme_layer *layer = &s->layers.items[i];
    made->layers[i] = (tn_quantized_layer){
        arena_string(&made->memory, layer->name), arena_string(&made->memory, layer->kind),
        layer->weight_error, relative_error(sums[common + i]), count ? relative_error(sums[i]) : NAN};
  }
  for (size_t i = layers; i < common; i++)
    made->info.output_error = fmax(made->info.output_error, relative_error(sums[i]));
  if (!count) made->info.output_error = NAN;
  return TN_OK;
}

static tn_status quantize(void *context) {
  quantize_call *call = context;
  const tn_quantize_desc *desc = &call->desc;
  // A model that came from memory no longer has its message, but its image is one.
  if (!call->model->message.data) {
    onnx_image image = onnx_make_image(call->model, &call->scratch);
    TRY(onnx_load_image(onnx_join_image(image, &call->scratch), image.bytes, &call->reopened));
    call->model = call->reopened;
  }
  TRY(tn_graph_check(call->graph));
  TRY(scheme_choose(call->model, desc->fp32_layers, desc->fp32_layer_count, (int)desc->weight_bits,
                    &call->scratch, &call->scheme));
  call->inputs = ARENA_NEW(&call->scratch, tn_host_tensor, call->model->summary.input_count);
  if (!desc->weight_bits) TRY(calibrate(call));
  wire_span file;
  TRY(scheme_write(&call->scheme, &file));
  size_t compared = desc->compared_count ? desc->compared_count : DEFAULT_COMPARED;
  call->made->info = (tn_quantized_info){
      arena_copy(&call->made->memory, file.data, file.bytes), file.bytes, call->scheme.layers.count,
      compared < desc->sample_count ? compared : desc->sample_count, call->scheme.per_channel};
  return compare(call);
}

tn_status tn_quantize(tn_device *device, tn_graph *graph, const tn_quantize_desc *desc,
                      tn_quantized **quantized) {
  CLEAR_RESULT(quantized);
  TRY(device_check(device));
  TRY(object_check(graph, "graph"));
  quantize_call call = {device, graph, graph->model};
  TRY(DESC_READ(tn_quantize_desc, desc, &call.desc));
  if (!call.model) return fail(TN_ERROR_UNSUPPORTED, "only a loaded ONNX model can be quantised");
  if (call.model->fed_count)
    return fail(TN_ERROR_UNSUPPORTED,
                "a model whose initializers are fed can't be quantised. Use the one that was loaded.");
  int64_t bits = call.desc.weight_bits;
  if (bits != 0 && bits != 4 && bits != 8)
    return fail(TN_ERROR_ARGUMENT, "weights take 4 or 8 bits, not %lld", (long long)bits);
  if (bits && (call.desc.symmetric || call.desc.calibration))
    return fail(TN_ERROR_ARGUMENT, "rounding weights alone leaves activations as they are, so it has no "
                                   "calibration or zero points to choose");
  if (call.desc.sample_count ? !call.desc.sample : !bits)
    return fail(TN_ERROR_ARGUMENT, "quantising needs samples: set `sample` and `sample_count`");
  if ((unsigned)call.desc.calibration > TN_CALIBRATION_MIN_MAX)
    return fail(TN_ERROR_ARGUMENT, "%d is not a calibration", (int)call.desc.calibration);
  call.made = object_create(sizeof *call.made, clear_quantized, NULL);
  if (!call.made) return TN_ERROR_MEMORY;
  tn_status status = limits_guard(&graph->limits, quantize, &call);
  probe_close(&call.exact);
  probe_close(&call.rounded);
  onnx_free(call.quantised_view);
  onnx_free(call.quantised);
  onnx_free(call.reopened);
  arena_free(&call.scratch);
  return OBJECT_FINISH(status, call.made, quantized);
}

void tn_quantized_retain(tn_quantized *quantized) { object_retain(quantized); }
void tn_quantized_release(tn_quantized *quantized) { object_release(quantized); }

const tn_quantized_info *tn_quantized_get_info(const tn_quantized *quantized) {
  return object_check(quantized, "quantised model") == TN_OK ? &quantized->info : NULL;
}

const tn_quantized_layer *tn_quantized_layer_at(const tn_quantized *quantized, size_t index) {
  const tn_quantized_info *info = tn_quantized_get_info(quantized);
  return info && index_check(index, info->layer_count, "layer") == TN_OK ? &quantized->layers[index] : NULL;
}

tn_status tn_quantized_save(const tn_quantized *quantized, const char *path) {
  TRY(object_check(quantized, "quantised model"));
  if (!path) return fail(TN_ERROR_ARGUMENT, "the path is NULL");
  return file_write(path, quantized->info.data, quantized->info.bytes);
}
