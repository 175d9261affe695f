#include "video/pass.h"
#include "support/bounds.h"
#include "support/padding.h"
#include "video/colour.h"

enum { CHANNEL = 1, ROW, COLUMN };

typedef struct assembly {
  tn_graph *g;
  const cast *all;
  const clip_format *format;
  image_size padded;
  planes *frames;
  int taken; // of those, by the inputs so far
  tn_value time;
} assembly;

static image_size choose_padding(const cast *all, const clip_format *format) {
  image_size size = {format->width, format->height};
  tn_shape shape = cast_shape(all, all->lead, size_in_proportion(all->model, size, cast_shape, all));
  const int64_t *sides = shape.dims + all->roles[all->lead].row_axis;
  image_size padded = {sides[1], sides[0]};
  if (padded.width < size.width || padded.height < size.height)
    quit(EXIT_BAD_INPUT, "%s takes %s pixels, and the clip has %s. Export it with an open size.",
         all->given->model, size_text(padded), size_text(size));
  return padded;
}

// A model's level is value * gain + offset, for each of its channels.
static tn_value level_factor(const assembly *a, tn_type type, int channels, bool is_offset) {
  const preprocess_options *steps = &a->all->given->image;
  float numbers[3];
  for (int i = 0; i < channels; i++) {
    double white = steps->white ? steps->white : 1, deviation = number_for(&steps->deviation, i, channels, 1);
    numbers[i] = (float)((is_offset ? -number_for(&steps->mean, i, channels, 0) : white) / deviation);
    if (type == TN_TYPE_U8) numbers[i] = is_offset ? 0 : UINT8_MAX;
  }
  return tn_constant(a->g, TN_TYPE_F32, TN_SHAPE(1, channels, 1, 1), numbers);
}

static bool has_own_levels(const assembly *a, tn_type type) {
  const preprocess_options *steps = &a->all->given->image;
  return type == TN_TYPE_U8 || steps->white || steps->mean.count || steps->deviation.count;
}

static tn_value next_picture(assembly *a, tn_type type) {
  tn_graph *g = a->g;
  tn_value x = picture_from_planes(g, a->format, a->frames[a->taken++], a->all->channels);
  if (a->all->given->image.bgr) x = tn_flip(g, x, CHANNEL);
  if (has_own_levels(a, type))
    x = tn_add(g, tn_mul(g, x, level_factor(a, type, a->all->channels, false)),
               level_factor(a, type, a->all->channels, true));
  if (type == TN_TYPE_U8)
    x = tn_minimum(g, tn_maximum(g, tn_round(g, x), tn_scalar_like(g, x, 0)),
                   tn_scalar_like(g, x, UINT8_MAX));
  x = tn_pad(g, x, ROW, 0, a->padded.height - a->format->height, TN_EDGE_SYMMETRIC, 0);
  return tn_pad(g, x, COLUMN, 0, a->padded.width - a->format->width, TN_EDGE_SYMMETRIC, 0);
}

static tn_value frames_input(assembly *a, const role *own, tn_type type, const tn_shape *shape) {
  tn_graph *g = a->g;
  int count = own->frames + own->ends_in_time;
  tn_value *parts = keep((size_t)count, sizeof *parts);
  for (int i = 0; i < own->frames; i++) parts[i] = next_picture(a, type);
  if (own->ends_in_time)
    parts[own->frames] = tn_broadcast(g, a->time, TN_SHAPE(1, 1, a->padded.height, a->padded.width));
  tn_value x = tn_concat(g, parts, (size_t)count, shape->rank == 5 ? 0 : CHANNEL);
  if (own->channel_axis > own->row_axis) x = tn_transpose(g, x, TN_INTS(0, ROW, COLUMN, CHANNEL));
  if (own->channel_axis < own->row_axis - 1) x = tn_transpose(g, x, TN_INTS(CHANNEL, 0, ROW, COLUMN));
  return tn_cast(g, tn_reshape(g, x, shape), type);
}

static tn_value model_input(assembly *a, size_t input) {
  const role *own = &a->all->roles[input];
  const tn_port *port = tn_graph_input(a->all->model, input);
  tn_shape shape = cast_shape(a->all, input, a->padded);
  if (own->kind == ROLE_FRAMES) return frames_input(a, own, port->type, &shape);
  if (own->kind == ROLE_STATE)
    return tn_variable(a->g, text_of("state.%s", port->name), port->type, &shape, NULL);
  if (own->kind == ROLE_TIME) return tn_broadcast(a->g, tn_cast(a->g, a->time, port->type), &shape);
  return tn_broadcast(a->g, tn_constant(a->g, port->type, own->is_number ? NULL : &shape, own->values.data),
                      &shape);
}

static tn_value call_model(assembly *a) {
  const cast *all = a->all;
  size_t output_count = tn_graph_get_info(all->model)->output_count;
  tn_value *given = keep(all->count, sizeof *given), *outputs = keep(output_count, sizeof *outputs);
  for (size_t i = 0; i < all->count; i++) given[i] = model_input(a, i);
  tn_call(a->g, all->model,
          TN_DESC(tn_call_desc, .inputs = given, .input_count = all->count, .output_count = output_count),
          outputs);
  require_of(text_of("%s, on frames of %s", all->given->model, size_text(a->padded)), tn_graph_check(a->g));
  for (size_t i = 0; i < all->count; i++) {
    if (all->roles[i].kind != ROLE_STATE) continue;
    tn_perform(a->g, tn_assign(a->g, given[i], outputs[all->roles[i].output]));
    require_of(text_of("%s: the state \"%s\"", all->given->model, tn_graph_input(all->model, i)->name),
               tn_graph_check(a->g));
  }
  return outputs[all->picture];
}

// Gives [1, channels, height, width], with white at 1 and without the padding.
static tn_value undo_layout(const assembly *a, tn_value x, clip_format *made, int *channels) {
  tn_graph *g = a->g;
  tn_port port = *tn_value_port(g, x);
  image_layout layout = image_layout_of(&port.shape);
  bool fits = (layout.channels == 3 || layout.channels == a->all->channels) && layout.size.width > 1 &&
              layout.size.height > 1 && (is_float(port.type) || port.type == TN_TYPE_U8);
  for (int axis = 0; axis < layout.row_axis; axis++)
    fits &= axis == layout.channel_axis || port.shape.dims[axis] == 1;
  if (!fits)
    quit(EXIT_BAD_INPUT, "%s: output \"%s\" (%s, %s) is not one frame in RGB, or one of luma from luma",
         a->all->given->model, tn_graph_output(a->all->model, a->all->picture)->name, tn_type_name(port.type),
         shape_text(&port.shape));
  image_size size = layout.size;
  *channels = layout.channels;
  x = tn_cast(g, x, TN_TYPE_F32);
  if (layout.channel_axis > layout.row_axis)
    x = tn_transpose(g, tn_reshape(g, x, TN_SHAPE(1, size.height, size.width, *channels)),
                     TN_INTS(0, 3, 1, 2));
  x = tn_reshape(g, x, TN_SHAPE(1, *channels, size.height, size.width));
  image_check_size("the model's output", size.width, size.height);
  made->width = (int)((size.width * a->format->width + a->padded.width - 1) / a->padded.width);
  made->height = (int)((size.height * a->format->height + a->padded.height - 1) / a->padded.height);
  x = tn_slice(g, tn_slice(g, x, ROW, 0, made->height, 1), COLUMN, 0, made->width, 1);
  if (has_own_levels(a, port.type))
    x = tn_div(g, tn_sub(g, x, level_factor(a, port.type, *channels, true)),
               level_factor(a, port.type, *channels, false));
  return a->all->given->image.bgr ? tn_flip(g, x, CHANNEL) : x;
}

static tn_value plane_input(const assembly *a, int frame, int plane) {
  tn_shape shape = plane_shape(a->format, plane);
  if (plane && !a->format->has_chroma) return TN_NO_VALUE;
  return tn_input(a->g, text_of("%s.%d", plane ? "chroma" : "luma", frame), sample_type(a->format), &shape);
}

static void assemble(assembly *a, clip_format *made) {
  const cast *all = a->all;
  for (int i = 0; i < all->frames; i++) {
    a->frames[i].luma = plane_input(a, i, 0);
    a->frames[i].chroma = plane_input(a, i, 1);
  }
  if (all->has_time) a->time = tn_input(a->g, "time", TN_TYPE_F32, NULL);
  int channels = 0;
  *made = *a->format;
  tn_value picture = undo_layout(a, call_model(a), made, &channels);
  // A model from luma to RGB colours a grey clip.
  if (channels > all->channels && !made->has_chroma) {
    made->has_chroma = true;
    made->shift_x = made->shift_y = 1;
  }
  if (channels == 1 && made->has_chroma && all->given->rate)
    quit(EXIT_BAD_INPUT, "%s makes only luma, so the frames between would have no colour", all->given->model);
  planes levels = planes_from_picture(a->g, made, picture, channels, a->frames[all->frames / 2]);
  tn_output(a->g, "luma", levels.luma);
  if (made->has_chroma) tn_output(a->g, "chroma", levels.chroma);
}

tn_pipeline *compile_pass(job *work, const cast *all, const clip_format *format, clip_format *made) {
  const options *given = work->given;
  if (all->channels == 1 && format->matrix == MATRIX_GBR)
    quit(EXIT_BAD_INPUT, "%s takes luma, and the clip is RGB. Convert it to YUV.", given->model);
  assembly a = {NULL, all, format, choose_padding(all, format), keep((size_t)all->frames, sizeof *a.frames)};
  require(tn_graph_create_with_limits(bounds(), &a.g));
  assemble(&a, made);
  tn_compile_desc desc = job_compile_desc(work);
  if (!desc.data_home) desc.data_home = TN_DATA_HOST;
  tn_pipeline *pipeline = NULL;
  tn_device *device = job_device(work);
  double start = now_ms();
  require_of(given->model, tn_compile(device, a.g, &desc, &pipeline));
  work->compile_ms = now_ms() - start;
  tn_graph_release(a.g);
  return pipeline;
}
