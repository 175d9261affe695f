#include "formats/resample.h"
#include "support/attempt.h"
#include "support/bounds.h"
#include "support/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_ROOM = 256, STRIP_PIXELS = 1 << 20, FEWEST_STRIP_ROWS = 8 };
// Half of the elements that a shader indexes.
#define MOST_GPU_TAPS 0x1p29

static void release_graph(void *graph) { tn_graph_release(graph); }
static void release_pipeline(void *pipeline) { tn_pipeline_release(pipeline); }

// NULL if the host is to do it. As for a model, a software driver is used only if the host is not allowed.
static tn_device *gpu_of(const preprocessor *engine, tn_type type) {
  tn_units allowed = engine->work ? engine->work->given->units : TN_UNIT_CPU;
  if (allowed && !(allowed & TN_UNIT_GPU)) return NULL;
  tn_device *device = job_device(engine->work);
  const tn_device_info *info = tn_device_get_info(device);
  bool host_is_faster = info->kind == TN_DEVICE_SOFTWARE && (!allowed || allowed & TN_UNIT_CPU);
  return info->gpu_types >> type & 1 && !host_is_faster ? device : NULL;
}

static tn_pipeline *compile(tn_device *device, tn_unit unit, const char *path, tn_type type,
                            const tn_preprocess_desc *desc) {
  tn_graph *g = NULL;
  tn_pipeline *pipeline = NULL;
  require(tn_graph_create_with_limits(bounds(), &g));
  guard(release_graph, g);
  tn_value source = tn_input(g, "pixels", type, TN_SHAPE(1, TN_OPEN, TN_OPEN, desc->channels));
  tn_value params =
      desc->dynamic ? tn_input(g, "params", TN_TYPE_F32, TN_SHAPE(1, TN_PREPROCESS_PARAMS)) : TN_NO_VALUE;
  tn_output(g, "result", tn_preprocess(g, source, params, desc));
  require_of(path,
             tn_compile(device, g, TN_DESC(tn_compile_desc, .units = unit, .just_in_time = true), &pipeline));
  unguard();
  tn_graph_release(g);
  return pipeline;
}

static array run(tn_pipeline *pipeline, const char *path, const image *picture,
                 const tn_preprocess_params *params) {
  tn_host_tensor tensors[] = {
      {NULL, picture->type, {4, {1, picture->height, picture->width, picture->channels}}, picture->pixels},
      {NULL, TN_TYPE_F32, {2, {1, TN_PREPROCESS_PARAMS}}, params}};
  tn_result *result = NULL;
  require_of(path, tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = tensors, .input_count = params ? 2 : 1),
                          &result));
  array values = array_copy(tn_result_output(result, 0));
  tn_result_release(result);
  return values;
}

static array run_fixed(preprocessor *engine, const char *path, const image *picture,
                       const tn_preprocess_desc *desc) {
  if (!engine->host) require(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &engine->host));
  tn_pipeline *pipeline = compile(engine->host, TN_UNIT_CPU, path, picture->type, desc);
  guard(release_pipeline, pipeline);
  array values = run(pipeline, path, picture, NULL);
  unguard();
  tn_pipeline_release(pipeline);
  return values;
}

// A compile costs next to nothing here, and fixed positions run fastest. The cpu unit stores every tap, so a
// large image goes in strips.
static array on_host(preprocessor *engine, const char *path, const image *picture, tn_preprocess_desc desc,
                     tn_frame_desc frame) {
  desc.source = frame.size;
  desc.frame = &frame;
  tn_preprocess_params params;
  require_of(path, tn_preprocess_resolve(&desc, &frame, &params));
  const float *place = params.place;
  int64_t width = desc.result.width, height = desc.result.height,
          planes = desc.channels_last ? 1 : desc.channels;
  double pixels_a_row = fmax((double)picture->height / place[3], 1) * fmax((double)picture->width, place[2]);
  int64_t strip = (int64_t)fmax(STRIP_PIXELS / pixels_a_row, FEWEST_STRIP_ROWS);
  array whole = array_create(desc.type, TN_SHAPE(planes, height, width * desc.channels / planes));
  guard(free, whole.data);
  size_t row_bytes = array_bytes(&whole) / (size_t)(planes * height);
  for (int64_t top = 0; top < height; top += desc.result.height) {
    desc.result.height = (int32_t)(height - top < strip ? height - top : strip);
    frame.place = (tn_rect){(int32_t)place[0], (int32_t)((int64_t)place[1] - top), (int32_t)place[2],
                            (int32_t)place[3]};
    array part = run_fixed(engine, path, picture, &desc);
    size_t bytes = row_bytes * (size_t)desc.result.height;
    for (int64_t plane = 0; plane < planes; plane++)
      memcpy((char *)whole.data + (plane * height + top) * row_bytes, (char *)part.data + plane * bytes,
             bytes);
    array_free(&part);
  }
  unguard();
  return whole;
}

static int32_t room_for(int32_t length) {
  int32_t room = SMALLEST_ROOM;
  while (room < length) room *= 2;
  return room;
}

static double taps_on_gpu(const tn_preprocess_desc *desc, tn_extent size) {
  double width = room_for(size.width), height = room_for(size.height);
  double widening = fmax(1, fmax(width / desc->result.width, height / desc->result.height));
  return desc->channels * fmax(height, desc->result.height) * desc->result.width * 4 * widening;
}

// For the source, the rows after their resizing, and the result, with as much again to spare.
static bool has_room(const tn_device *gpu, const tn_preprocess_desc *desc, const image *picture) {
  double width = room_for((int32_t)picture->width), height = room_for((int32_t)picture->height);
  double bytes = 2 * desc->channels *
                 (width * height * (double)tn_type_size(picture->type) +
                  (height + desc->result.height) * desc->result.width * sizeof(float));
  return bytes <
         fmin((double)tn_device_get_info(gpu)->memory_bytes, (double)tn_limits_get(bounds(), "device_bytes"));
}

static bool same_work(const tn_preprocess_desc *a, const tn_preprocess_desc *b) {
  return a->result.width == b->result.width && a->result.height == b->result.height && a->type == b->type &&
         a->channels == b->channels && a->channels_last == b->channels_last && a->filter == b->filter;
}

// Images of about one size share their shaders.
static array on_gpu(preprocessor *engine, tn_device *device, const char *path, const image *picture,
                    tn_preprocess_desc desc, const tn_frame_desc *frame) {
  desc.dynamic = true;
  desc.source = (tn_extent){room_for(frame->size.width), room_for(frame->size.height)};
  tn_preprocess_params params;
  require_of(path, tn_preprocess_resolve(&desc, frame, &params));
  if (!engine->pipeline || picture->type != engine->source_type || !same_work(&desc, &engine->compiled)) {
    tn_pipeline *pipeline = compile(device, TN_UNIT_GPU, path, picture->type, &desc);
    tn_pipeline_release(engine->pipeline);
    engine->pipeline = pipeline;
    engine->compiled = desc;
    engine->source_type = picture->type;
  }
  image room = image_create(desc.source.width, desc.source.height, picture->channels, picture->type);
  memcpy(room.pixels, picture->pixels, image_bytes(picture));
  guard(free, room.pixels);
  array values = run(engine->pipeline, path, &room, &params);
  unguard();
  free(room.pixels);
  return values;
}

array resample(preprocessor *engine, const char *path, const image *picture, tn_preprocess_desc desc,
               tn_frame_desc frame) {
  frame.size = (tn_extent){(int32_t)picture->width, (int32_t)picture->height};
  tn_device *gpu = taps_on_gpu(&desc, frame.size) < MOST_GPU_TAPS ? gpu_of(engine, picture->type) : NULL;
  return gpu && has_room(gpu, &desc, picture) ? on_gpu(engine, gpu, path, picture, desc, &frame)
                                              : on_host(engine, path, picture, desc, frame);
}

void preprocessor_free(preprocessor *engine) {
  tn_pipeline_release(engine->pipeline);
  tn_device_release(engine->host);
}
