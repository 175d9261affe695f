// Generators, and the memory of their texts.
#include "generation/generation.h"

#include "base/type.h"
#include "generation/folder.h"
#include "runtime/pipeline/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_CAPACITY 2048
#define LEAST_CAPACITY 8
#define MOST_CAPACITY (1 << 24)

ENDS_WITH(tn_generator_desc, compile);

static void clear_generator(void *self) {
  tn_generator *generator = self;
  tn_pipeline_release(generator->pipeline);
  tn_pipeline_release(generator->encoder);
  tn_graph_release(generator->info.encoder);
  arena_free(&generator->memory);
  if (generator->owns_device) tn_device_release(generator->device);
}

// Beside a Vulkan device, the cpu unit would copy the cache to and fro for each token.
static tn_status choose_device(tn_generator *generator, tn_compile_desc *options) {
  tn_device *device = generator->device = generator->base.device;
  tn_units units;
  TRY(device_choose_units(device, options->units ? options->units : device->default_units, &units));
  bool is_on_host = units == TN_UNIT_CPU || (units & TN_UNIT_CPU && device->info.kind == TN_DEVICE_SOFTWARE);
  options->units = is_on_host ? TN_UNIT_CPU : units & DEVICE_UNITS;
  if (!is_on_host || !device->vulkan) return TN_OK;
  generator->owns_device = true;
  return tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU, .cache_dir = "",
                                  .threads = (uint32_t)thread_pool_size(device->threads)),
                          &generator->device);
}

static tn_status compile_models(tn_generator *generator, const tn_generator_desc *desc,
                                tn_compile_desc *options) {
  tn_graph *step = NULL;
  TRY(step_graph_create(desc, &step));
  generator->decoder = step->context;
  options->struct_size = sizeof *options;
  options->just_in_time = true;
  options->dims = NULL;
  options->dim_count = 0;
  options->on_progress = NULL; // the passes are compiled later, when first used
  tn_status status = choose_device(generator, options);
  if (status == TN_OK) status = tn_compile(generator->device, step, options, &generator->pipeline);
  tn_graph_release(step);
  TRY(status);
  if (generator->decoder->needs_encoder != (desc->encoder != NULL))
    return fail(TN_ERROR_ARGUMENT,
                desc->encoder ? "the decoder has no input \"encoder_hidden_states\", so it takes no encoder"
                              : "the decoder takes \"encoder_hidden_states\". Give its encoder too.");
  options->fp32_layer_count = options->pin_count = options->widening_count = 0;
  return desc->encoder
             ? fail_context(tn_compile(generator->device, desc->encoder, options, &generator->encoder),
                            "the encoder")
             : TN_OK;
}

typedef struct creation {
  tn_generator *made;
  tn_generator_desc desc;
  tn_compile_desc options;
  model_folder folder;
} creation;

static tn_status take_folder(creation *c) {
  model_folder *folder = &c->folder;
  arena *memory = &c->made->memory;
  TRY(model_folder_read(c->desc.path, c->desc.limits, memory, folder));
  c->desc.decoder = folder->decoder;
  c->desc.encoder = folder->encoder;
  if (folder->longest_text >= LEAST_CAPACITY && folder->longest_text < c->desc.capacity)
    c->desc.capacity = folder->longest_text;
  c->made->info = (tn_generator_info){folder->path, NULL, folder->stop_ids.items, folder->stop_ids.count,
                                      folder->start_id};
  if (!folder->head_size) return TN_OK;
  tn_dim *dims = ARENA_NEW(memory, tn_dim, c->options.dim_count + 1);
  for (size_t i = 0; c->options.dims && i < c->options.dim_count; i++) dims[i] = c->options.dims[i];
  dims[c->options.dim_count++] = (tn_dim){"kv_cache_dim", &folder->head_size, 1};
  c->options.dims = dims;
  return TN_OK;
}

static tn_status create(void *context) {
  creation *c = context;
  const tn_compile_desc *options = c->desc.compile = &c->options;
  if (!c->desc.capacity) c->desc.capacity = USUAL_CAPACITY;
  if (c->desc.capacity < LEAST_CAPACITY || c->desc.capacity > MOST_CAPACITY)
    return fail(TN_ERROR_ARGUMENT, "the capacity is %" PRId64 ". It must be from %d to %d.", c->desc.capacity,
                LEAST_CAPACITY, MOST_CAPACITY);
  if (options->shape_count || options->range_count || options->profile_count || options->image_count ||
      options->sample_count)
    return fail(TN_ERROR_ARGUMENT, "a generator takes no shapes, ranges, profiles, images or samples");
  if (c->desc.path && (c->desc.decoder || c->desc.encoder))
    return fail(TN_ERROR_ARGUMENT, "tn_generator_desc has both a path and a graph");
  if (c->desc.path) TRY(take_folder(c));
  TRY(object_check(c->desc.decoder, "decoder"));
  c->made->info.encoder = object_retain(c->desc.encoder);
  return compile_models(c->made, &c->desc, &c->options);
}

tn_status tn_generator_create(tn_device *device, const tn_generator_desc *desc, tn_generator **generator) {
  CLEAR_RESULT(generator);
  creation c = {0};
  TRY(device_check(device));
  TRY(DESC_READ(tn_generator_desc, desc, &c.desc));
  TRY(DESC_READ(tn_compile_desc, c.desc.compile, &c.options));
  c.made = object_create(sizeof *c.made, clear_generator, device);
  if (!c.made) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(create, &c);
  tn_graph_release(c.folder.decoder);
  tn_graph_release(c.folder.encoder);
  return OBJECT_FINISH(status, c.made, generator);
}

const tn_generator_info *tn_generator_get_info(const tn_generator *generator) {
  return object_check(generator, "generator") == TN_OK ? &generator->info : NULL;
}

void tn_generator_retain(tn_generator *generator) { object_retain(generator); }
void tn_generator_release(tn_generator *generator) { object_release(generator); }

static void clear_generation(void *memory) {
  tn_generation *self = memory;
  tn_arguments_release(self->arguments);
  tn_heap_release(self->heap);
  for (size_t i = 0; self->tensors && i <= generation_input_count(self); i++)
    tn_tensor_release(self->tensors[i]);
  free((void *)self->tensors);
  free(self->ids);
  object_release(self->generator);
}

tn_status generation_bind(tn_generation *self, size_t index, const tn_shape *shape) {
  tn_tensor **place = &self->tensors[index];
  if (!*place || !shape_equal(&(*place)->info.shape, shape)) {
    tn_type type = self->generator->decoder->step->ports[index].type;
    tn_tensor *made;
    TRY(tn_tensor_create(self->generator->device, TN_DESC(tn_tensor_desc, .type = type, .shape = *shape),
                         &made));
    tn_tensor_release(*place);
    *place = made;
  }
  return tn_arguments_set_at(self->arguments, index, *place);
}

tn_status generation_set(tn_generation *self, size_t index, const tn_shape *shape, const void *data) {
  TRY(generation_bind(self, index, shape));
  uint64_t bytes = self->tensors[index]->info.bytes;
  void *zeros = data ? NULL : calloc(bytes + 1, 1);
  if (!data && !zeros)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for %" PRIu64 " bytes", bytes);
  tn_status status = tn_tensor_write(self->tensors[index], NULL, data ? data : zeros, bytes);
  free(zeros);
  return status;
}

static tn_status allocate_text(tn_generation *self) {
  const decoder *d = self->generator->decoder;
  size_t count = generation_input_count(self);
  self->ids = calloc((size_t)d->capacity + 1, sizeof *self->ids);
  self->tensors = (tn_tensor **)calloc(count + 1, sizeof *self->tensors);
  if (!self->ids || !self->tensors) return fail(TN_ERROR_MEMORY, "the host has no memory left for a text");
  self->info = (tn_generation_info){self->ids, .capacity = (size_t)d->capacity};
  TRY(tn_arguments_create(self->generator->pipeline, &self->arguments));
  TRY(generation_set(self, count, &d->step->ports[count].shape, NULL));
  for (size_t i = 0; i < d->model->info.input_count; i++) {
    if (d->inputs[i].role < ROLE_CACHE) continue;
    size_t binding = d->inputs[i].binding;
    TRY(fail_context(generation_set(self, binding, &d->step->ports[binding].shape, NULL),
                     "a cache of %" PRId64 " tokens", d->capacity));
    self->info.cache_bytes += self->tensors[binding]->info.bytes;
  }
  return TN_OK;
}

tn_status tn_generation_create(tn_generator *generator, tn_generation **generation) {
  CLEAR_RESULT(generation);
  TRY(object_check(generator, "generator"));
  tn_generation *made = object_create(sizeof *made, clear_generation, generator->base.device);
  if (!made) return TN_ERROR_MEMORY;
  made->generator = object_retain(generator);
  tn_status status = allocate_text(made);
  return OBJECT_FINISH(status, made, generation);
}

void tn_generation_retain(tn_generation *generation) { object_retain(generation); }
void tn_generation_release(tn_generation *generation) { object_release(generation); }

const tn_generation_info *tn_generation_get_info(const tn_generation *generation) {
  return object_check(generation, "generation") == TN_OK ? &generation->info : NULL;
}

tn_status tn_generation_truncate(tn_generation *generation, size_t count) {
  TRY(object_check(generation, "generation"));
  if (count > generation->info.id_count)
    return fail(TN_ERROR_ARGUMENT, "the text has %zu ids, so it can't keep %zu", generation->info.id_count,
                count);
  generation->info.id_count = count;
  generation->is_ready = false;
  if (count >= generation->cached) return TN_OK;
  generation->cached = count;
  generation->is_spoilt |= generation->generator->decoder->is_recurrent;
  return TN_OK;
}

static tn_status set_heard_mask(tn_generation *self, size_t binding, const tn_run_desc *run, int64_t length) {
  const tn_graph *encoder = self->generator->encoder->graph;
  tn_type type = self->generator->decoder->step->ports[binding].type;
  void *mask = malloc((size_t)length * tn_type_size(type) + 1);
  if (!mask) return fail(TN_ERROR_MEMORY, "the host has no memory left for a mask");
  for (int64_t i = 0; i < length; i++)
    type_convert(type, (char *)mask + (size_t)i * tn_type_size(type), TN_TYPE_U8, "\1", 1);
  for (size_t i = 0; i < run->input_count; i++) {
    const tn_host_tensor *input = &run->inputs[i];
    if (strcmp(input->name ? input->name : encoder->ports[i].name, "attention_mask") == 0 &&
        shape_equal(&input->shape, SHAPE(1, length)))
      type_convert(type, mask, input->type, input->data, (size_t)length);
  }
  tn_status status = generation_set(self, binding, SHAPE(1, length), mask);
  free(mask);
  return status;
}

static tn_status take_heard(tn_generation *self, const tn_run_desc *run, const tn_host_tensor *heard) {
  const decoder *d = self->generator->decoder;
  if (heard->shape.rank != 3 || heard->shape.dims[0] != 1)
    return fail(TN_ERROR_ARGUMENT, "the encoder gave the shape %s. Give it one item.",
                shape_describe(&heard->shape).chars);
  for (const decoder_input *input = d->inputs; input < d->inputs + d->model->info.input_count; input++) {
    const tn_port *port = &d->step->ports[input->binding];
    if (input->role == ROLE_HEARD && heard->type != port->type)
      return fail(TN_ERROR_ARGUMENT, "the encoder gives %s, and the decoder takes %s",
                  tn_type_name(heard->type), tn_type_name(port->type));
    if (input->role == ROLE_HEARD) TRY(generation_set(self, input->binding, &heard->shape, heard->data));
    if (input->role == ROLE_HEARD_MASK) TRY(set_heard_mask(self, input->binding, run, heard->shape.dims[1]));
    if (input->role != ROLE_CROSS_CACHE) continue;
    tn_shape shape = port->shape;
    if (shape.dims[input->axis] < 0) shape.dims[input->axis] = heard->shape.dims[1];
    TRY(generation_set(self, input->binding, &shape, NULL));
  }
  return TN_OK;
}

tn_status tn_generation_listen(tn_generation *generation, const tn_run_desc *inputs) {
  tn_run_desc run;
  TRY(object_check(generation, "generation"));
  TRY(DESC_READ(tn_run_desc, inputs, &run));
  if (!generation->generator->encoder) return fail(TN_ERROR_ARGUMENT, "the generator has no encoder");
  tn_result *result;
  run.output_count = 0;
  TRY(fail_context(tn_run(generation->generator->encoder, &run, &result), "the encoder"));
  generation->has_made_first = false;
  tn_status status = tn_generation_truncate(generation, 0);
  if (status == TN_OK) status = take_heard(generation, &run, tn_result_output(result, 0));
  generation->has_listened = status == TN_OK;
  tn_result_release(result);
  return status;
}
