// core.tenon.Model, with the arguments of vs-mlrt's back ends.
#include "model.h"

#include <VapourSynth4.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tiling.h>

// Two let one frame's copies overlap another's pass.
enum { DEFAULT_STREAMS = 2, MOST_STREAMS = 64, PROPERTY_BYTES = 128, MATRIX_RGB = 0 };

typedef struct filter {
  model model;
  int clip_count;
  VSNode *clips[MOST_PLANES];
  VSVideoInfo info;
  char property[PROPERTY_BYTES]; // if not empty, each result is a frame in the properties
  sem_t streams;                 // each frame in flight has its own heap
} filter;

// The planes of one run. Those with gaps between their rows are copied.
typedef struct passage {
  const VSAPI *vs;
  size_t input_count;
  tn_host_tensor inputs[MOST_PLANES];
  tn_host_buffer outputs[MOST_PLANES];
  void *copies[2 * MOST_PLANES];
  int copy_count;
  bool lacks_memory;
} passage;

static tn_type type_of(const VSVideoFormat *format) {
  return format->bytesPerSample == 2 ? TN_TYPE_F16 : TN_TYPE_F32;
}

static size_t row_bytes(const VSAPI *vs, const VSFrame *frame) {
  return (size_t)vs->getFrameWidth(frame, 0) * (size_t)vs->getVideoFrameFormat(frame)->bytesPerSample;
}

// NULL if the plane is dense as it is.
static void *room_for(passage *p, const VSFrame *frame, int plane) {
  size_t bytes = row_bytes(p->vs, frame);
  if ((size_t)p->vs->getStride(frame, plane) == bytes) return NULL;
  void *room = p->copies[p->copy_count++] = malloc(bytes * (size_t)p->vs->getFrameHeight(frame, 0));
  p->lacks_memory |= !room;
  return room;
}

static void take_planes(passage *p, const VSFrame *frame) {
  const VSAPI *vs = p->vs;
  const VSVideoFormat *format = vs->getVideoFrameFormat(frame);
  int width = vs->getFrameWidth(frame, 0), height = vs->getFrameHeight(frame, 0);
  size_t bytes = row_bytes(vs, frame);
  for (int plane = 0; plane < format->numPlanes; plane++) {
    const uint8_t *data = vs->getReadPtr(frame, plane);
    uint8_t *room = room_for(p, frame, plane);
    for (int y = 0; room && y < height; y++)
      memcpy(room + y * bytes, data + y * vs->getStride(frame, plane), bytes);
    p->inputs[p->input_count++] =
        (tn_host_tensor){NULL, type_of(format), {4, {1, 1, height, width}}, room ? room : data};
  }
}

// Result i is a plane of the one frame, or the only plane of frame i.
static bool compute(filter *f, passage *p, VSFrame *const *frames, int n, char *message) {
  const VSAPI *vs = p->vs;
  int planes = f->info.format.numPlanes, height = f->info.height;
  size_t bytes = row_bytes(vs, frames[0]);
  for (int i = 0; i < f->model.result_count; i++) {
    void *room = room_for(p, frames[i / planes], i % planes);
    p->outputs[i] = (tn_host_buffer){room ? room : vs->getWritePtr(frames[i / planes], i % planes),
                                     bytes * (size_t)height};
  }
  if (p->lacks_memory) return refuse(message, "the host has no memory left");
  tn_run_desc run = {sizeof run,     p->inputs, p->input_count, p->outputs, (size_t)f->model.result_count,
                     (uint32_t)n + 1};
  while (sem_wait(&f->streams) != 0) {
  }
  tn_status status = tn_run_blended(f->model.pipeline, &run, f->model.overlap, NULL);
  sem_post(&f->streams);
  if (status != TN_OK) return refuse(message, "%s", tn_last_error());
  for (int i = 0; i < f->model.result_count; i++) {
    uint8_t *to = vs->getWritePtr(frames[i / planes], i % planes), *from = p->outputs[i].data;
    for (int y = 0; to != from && y < height; y++)
      memcpy(to + y * vs->getStride(frames[i / planes], i % planes), from + y * bytes, bytes);
  }
  return true;
}

// Takes the frames.
static VSFrame *hold_in_properties(const filter *f, VSFrame *const *frames, VSCore *core, const VSAPI *vs) {
  VSFrame *holder = vs->copyFrame(frames[0], core);
  for (int i = 0; i < f->model.result_count; i++) {
    char key[PROPERTY_BYTES + 16];
    snprintf(key, sizeof key, "%s%d", f->property, i);
    vs->mapConsumeFrame(vs->getFramePropertiesRW(holder), key, frames[i], maReplace);
  }
  return holder;
}

static const VSFrame *VS_CC get_frame(int n, int reason, void *instance, void **frame_data,
                                      VSFrameContext *context, VSCore *core, const VSAPI *vs) {
  filter *f = instance;
  (void)frame_data;
  for (int i = 0; reason == arInitial && i < f->clip_count; i++)
    vs->requestFrameFilter(n, f->clips[i], context);
  if (reason != arAllFramesReady) return NULL;
  passage p = {vs};
  const VSFrame *sources[MOST_PLANES] = {0};
  for (int i = 0; i < f->clip_count; i++)
    take_planes(&p, sources[i] = vs->getFrameFilter(n, f->clips[i], context));
  VSFrame *frames[MOST_PLANES] = {0};
  int frame_count = f->model.result_count / f->info.format.numPlanes;
  for (int i = 0; i < frame_count; i++) {
    frames[i] = vs->newVideoFrame(&f->info.format, f->info.width, f->info.height, sources[0], core);
    VSMap *properties = vs->getFramePropertiesRW(frames[i]);
    if (f->info.format.colorFamily == cfRGB)
      vs->mapSetInt(properties, "_Matrix", MATRIX_RGB, maReplace);
    else if (vs->getVideoFrameFormat(sources[0])->colorFamily == cfRGB)
      vs->mapDeleteKey(properties, "_Matrix");
  }
  char message[MESSAGE_BYTES];
  bool succeeded = compute(f, &p, frames, n, message);
  for (int i = 0; i < p.copy_count; i++) free(p.copies[i]);
  for (int i = 0; i < f->clip_count; i++) vs->freeFrame(sources[i]);
  if (succeeded) return *f->property ? hold_in_properties(f, frames, core, vs) : frames[0];
  for (int i = 0; i < frame_count; i++) vs->freeFrame(frames[i]);
  vs->setFilterError(message, context);
  return NULL;
}

static void VS_CC free_filter(void *instance, VSCore *core, const VSAPI *vs) {
  filter *f = instance;
  (void)core;
  for (int i = 0; i < f->clip_count; i++) vs->freeNode(f->clips[i]);
  tn_pipeline_release(f->model.pipeline);
  tn_device_release(f->model.device);
  sem_destroy(&f->streams);
  free(f);
}

static int number_of(const VSMap *in, const VSAPI *vs, const char *key, int index, int otherwise) {
  int is_missing = 0, number = vs->mapGetIntSaturated(in, key, index, &is_missing);
  return is_missing ? otherwise : number;
}

static bool read_clips(filter *f, const VSMap *in, const VSAPI *vs, model_desc *desc, char *message) {
  for (int i = 0; i < vs->mapNumElements(in, "clips"); i++) {
    if (desc->plane_count == MOST_PLANES)
      return refuse(message, "the clips have more than %d planes", MOST_PLANES);
    const VSVideoInfo *info =
        vs->getVideoInfo(f->clips[f->clip_count++] = vs->mapGetNode(in, "clips", i, NULL));
    const VSVideoFormat *format = &info->format;
    if (!i) f->info = *info;
    if (!info->width || format->sampleType != stFloat || format->subSamplingW || format->subSamplingH)
      return refuse(
          message,
          "clip %d must have one size, and floats with no subsampling. Use resize.Bicubic(format=vs.RGBS).",
          i);
    if (info->width != f->info.width || info->height != f->info.height ||
        info->numFrames != f->info.numFrames)
      return refuse(message, "clip %d differs from the first in its size or its length", i);
    if (desc->plane_count + format->numPlanes > MOST_PLANES)
      return refuse(message, "the clips have more than %d planes", MOST_PLANES);
    for (int plane = 0; plane < format->numPlanes; plane++)
      desc->planes[desc->plane_count++] = type_of(format);
  }
  desc->size = (extent){f->info.width, f->info.height};
  return true;
}

static bool read_units(const char *list, tn_units *units, char *message) {
  for (const char *at = list; *at; at += *at == ',') {
    size_t length = strcspn(at, ",");
    tn_units unit = TN_UNIT_MATRIX;
    while (unit && (strlen(tn_unit_name((tn_unit)unit)) != length ||
                    strncmp(at, tn_unit_name((tn_unit)unit), length) != 0))
      unit >>= 1;
    if (!unit) return refuse(message, "units can't be \"%s\". Give any of cpu,gpu,matrix.", list);
    *units |= unit;
    at += length;
  }
  return true;
}

// vs-mlrt's overlap is what a tile gives up on each side, so two share twice that.
static bool read_tiles(const VSMap *in, const VSAPI *vs, model_desc *desc, char *message) {
  int width = number_of(in, vs, "tilesize", 0, 0), across = number_of(in, vs, "overlap", 0, 0),
      down = number_of(in, vs, "overlap", 1, across);
  desc->tile = (extent){width, number_of(in, vs, "tilesize", 1, width)};
  if (vs->mapNumElements(in, "tilesize") > 2 ||
      (vs->mapNumElements(in, "tilesize") > 0 && (width < 1 || desc->tile.height < 1)))
    return refuse(message, "tilesize is a side, or a width and a height");
  if (vs->mapNumElements(in, "overlap") > 2 || across < 0 || down < 0 || across > INT16_MAX ||
      down > INT16_MAX)
    return refuse(message, "overlap is one or two counts of pixels");
  desc->overlap = vs->mapNumElements(in, "overlap") > 0 ? 2 * (across > down ? across : down) : -1;
  return true;
}

static bool read_options(filter *f, const VSMap *in, const VSAPI *vs, model_desc *desc, char *message) {
  int is_missing = 0, output_format = number_of(in, vs, "output_format", 0, 0),
      device = number_of(in, vs, "device_id", 0, 0);
  if (output_format != 0 && output_format != 1)
    return refuse(message, "output_format is 0 for fp32, or 1 for fp16");
  if (device < 0) return refuse(message, "device_id is a number from \"tenon devices\"");
  desc->result_type = output_format ? TN_TYPE_F16 : TN_TYPE_F32;
  desc->device = (uint32_t)device;
  desc->precision = number_of(in, vs, "fp16", 0, 0) ? TN_PRECISION_FP16 : TN_PRECISION_MODEL;
  desc->data = vs->mapGetData(in, "network_path", 0, NULL);
  desc->bytes = (size_t)vs->mapGetDataSize(in, "network_path", 0, NULL);
  if (!number_of(in, vs, "path_is_serialization", 0, 0)) desc->path = desc->data;
  const char *property = vs->mapGetData(in, "flexible_output_prop", 0, &is_missing);
  if (property &&
      (snprintf(f->property, sizeof f->property, "%s", property) >= PROPERTY_BYTES ||
       (*property >= '0' && *property <= '9') ||
       property[strspn(property, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")]))
    return refuse(message, "flexible_output_prop is a short name of letters, digits and underscores");
  const char *units = vs->mapGetData(in, "units", 0, &is_missing);
  return read_tiles(in, vs, desc, message) && (!units || read_units(units, &desc->units, message));
}

static bool set_up(filter *f, const VSMap *in, VSCore *core, const VSAPI *vs, char *message) {
  int streams = number_of(in, vs, "num_streams", 0, DEFAULT_STREAMS);
  bool has_streams = streams >= 1 && streams <= MOST_STREAMS;
  sem_init(&f->streams, 0, has_streams ? (unsigned)streams : 0);
  if (!has_streams) return refuse(message, "num_streams goes from 1 to %d", MOST_STREAMS);
  model_desc desc = {0};
  if (!read_clips(f, in, vs, &desc, message) || !read_options(f, in, vs, &desc, message) ||
      !model_create(&desc, &f->model, message))
    return false;
  int count = f->model.result_count;
  if (!*f->property && count != 1 && count != 3)
    return refuse(message, "the model gives %d planes, and a frame has 1 or 3. Give flexible_output_prop.",
                  count);
  int family = *f->property || count == 1 ? cfGray : f->info.format.colorFamily == cfYUV ? cfYUV : cfRGB;
  vs->queryVideoFormat(&f->info.format, family, stFloat, 8 * (int)tn_type_size(desc.result_type), 0, 0, core);
  f->info.width = f->model.size.width;
  f->info.height = f->model.size.height;
  return true;
}

static void VS_CC create_filter(const VSMap *in, VSMap *out, void *user, VSCore *core, const VSAPI *vs) {
  (void)user;
  char message[MESSAGE_BYTES] = "tenon.Model: the host has no memory left";
  filter *f = calloc(1, sizeof *f);
  if (!f || !set_up(f, in, core, vs, message)) {
    vs->mapSetError(out, message);
    if (f) free_filter(f, core, vs);
    return;
  }
  VSFilterDependency dependencies[MOST_PLANES];
  for (int i = 0; i < f->clip_count; i++)
    dependencies[i] = (VSFilterDependency){f->clips[i], rpStrictSpatial};
  if (*f->property) vs->mapSetInt(out, "num_planes", f->model.result_count, maReplace);
  vs->createVideoFilter(out, "Model", &f->info, get_frame, free_filter, fmParallel, dependencies,
                        f->clip_count, f, core);
}

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api);

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
  api->configPlugin("org.tenon.vapoursynth", "tenon", "ONNX models on any Vulkan GPU", VS_MAKE_VERSION(1, 0),
                    VAPOURSYNTH_API_VERSION, 0, plugin);
  api->registerFunction("Model",
                        "clips:vnode[];network_path:data;overlap:int[]:opt;tilesize:int[]:opt;device_id:int:"
                        "opt;num_streams:int:opt;"
                        "fp16:int:opt;path_is_serialization:int:opt;flexible_output_prop:data:opt;output_"
                        "format:int:opt;units:data:opt;",
                        "any", create_filter, NULL, plugin);
}
