#include "video/roles.h"
#include "formats/input_file.h"
#include "support/model.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/state.h>

enum { MOST_FRAMES = 64 };

static const tn_port *port_of(const cast *all, size_t input) { return tn_graph_input(all->model, input); }

// The input that "NAME=..." names, by the longest name; the count of inputs if there is none.
static size_t input_named(const cast *all, const char *word, const char **value) {
  size_t found = all->count;
  for (size_t i = 0, longest = 0; i < all->count; i++) {
    size_t length = strlen(port_of(all, i)->name);
    if (length < longest || strncmp(word, port_of(all, i)->name, length) != 0 || word[length] != '=')
      continue;
    found = i;
    longest = length;
    *value = word + length + 1;
  }
  return found;
}

static const char *take_given(cast *all) {
  const options *given = all->given;
  const char *clip = NULL;
  preprocessor engine = {0};
  for (size_t i = 0; i < given->inputs.count; i++) {
    const char *word = given->inputs.words[i], *file = NULL;
    size_t input = input_named(all, word, &file);
    if (input == all->count && clip)
      quit(EXIT_BAD_INPUT, "%s and %s are two clips, as neither names an input of the model. Give one.", clip,
           word);
    if (input == all->count) {
      clip = word;
      continue;
    }
    const tn_port *port = port_of(all, input);
    if (all->roles[input].kind == ROLE_GIVEN)
      quit(EXIT_BAD_INPUT, "input \"%s\" is given two files. Give one.", port->name);
    all->roles[input] =
        (role){ROLE_GIVEN, .values = read_input_file(&engine, given, port, input, &port->shape, file),
               .is_number = is_number_word(file)};
  }
  preprocessor_free(&engine);
  if (!clip) quit(EXIT_BAD_INPUT, "give the clip, as in -i in.mkv, or -i - for Y4M on standard input");
  return clip;
}

static void pair_state(cast *all, size_t input, const char *output) {
  size_t at = 0, count = tn_graph_get_info(all->model)->output_count;
  while (at < count && strcmp(tn_graph_output(all->model, at)->name, output) != 0) at++;
  if (at == count) quit(EXIT_BAD_INPUT, "--state: %s has no output \"%s\"", all->given->model, output);
  if (all->roles[input].kind != ROLE_FRAMES)
    quit(EXIT_BAD_INPUT, "--state: input \"%s\" is given already", port_of(all, input)->name);
  all->roles[input] = (role){ROLE_STATE, .output = at};
}

static bool replaces_state(const cast *all, size_t output) {
  for (size_t i = 0; i < all->count; i++)
    if (all->roles[i].kind == ROLE_STATE && all->roles[i].output == output) return true;
  return false;
}

// A name such as "x_in" may be that of the frames themselves, so the first input that is left is no state.
static void take_states(cast *all) {
  word_list pairs = all->given->states;
  for (size_t i = 0; i < pairs.count; i++) {
    const char *output = NULL;
    size_t input = input_named(all, pairs.words[i], &output);
    if (input == all->count)
      quit(EXIT_BAD_INPUT, "--state %s names no input. Give --state INPUT=OUTPUT.", pairs.words[i]);
    pair_state(all, input, output);
  }
  tn_graph *stateful = NULL;
  if (!pairs.count && tn_graph_with_state(all->model, NULL, 0, &stateful) == TN_OK) {
    bool has_frames = false;
    for (size_t i = 0; i < all->count; i++)
      has_frames |= all->roles[i].kind == ROLE_FRAMES && !tn_graph_state_output(stateful, i);
    for (size_t i = 0; i < all->count; i++) {
      if (all->roles[i].kind != ROLE_FRAMES || !tn_graph_state_output(stateful, i)) continue;
      if (has_frames) pair_state(all, i, tn_graph_state_output(stateful, i));
      has_frames = true;
    }
  }
  tn_graph_release(stateful);
  size_t count = tn_graph_get_info(all->model)->output_count;
  if (!count) quit(EXIT_BAD_INPUT, "%s has no output", all->given->model);
  while (all->picture < count && replaces_state(all, all->picture)) all->picture++;
  if (all->picture == count) all->picture = 0;
}

static tn_shape declared_shape(const cast *all, size_t input) {
  const tn_port *port = port_of(all, input);
  tn_shape shape = port->shape;
  for (const tn_dim *dim = all->given->dims; dim < all->given->dims + all->given->dim_count; dim++)
    for (int axis = 0; axis < shape.rank; axis++)
      if (shape.dims[axis] < 0 && port->dim_names[axis] && strcmp(port->dim_names[axis], dim->name) == 0)
        shape.dims[axis] = dim->values[0];
  for (size_t i = 0; i < all->given->shape_count; i++)
    if (strcmp(all->given->shapes[i].name, port->name) == 0) shape = all->given->shapes[i].shape;
  return shape;
}

static bool is_colour_count(int64_t size) { return size == 1 || size == 3; }

// Returns the channels of a frame; 0 if the shape is not that of frames.
static int find_frames(tn_shape shape, bool may_have_time, role *found) {
  if (shape.rank < 0) shape = (tn_shape){4, {1, 3, -1, -1}};
  const int64_t *dims = shape.dims;
  int last = shape.rank - 1;
  if (shape.rank < 3 || shape.rank > 5 || (shape.rank > 3 && dims[0] > 1)) return 0;
  bool has_channels_last =
      dims[last] > 0 && (dims[last - 2] < 0 ? dims[last - 1] < 0 : dims[last] < dims[last - 2]);
  bool has_frames_second = shape.rank == 5 && !has_channels_last && is_colour_count(dims[1]) &&
                           !is_colour_count(dims[2]) && dims[2] > 0;
  found->row_axis = last - 1 - has_channels_last;
  found->channel_axis = has_channels_last ? last : last - 2 - has_frames_second;
  int64_t channels = dims[found->channel_axis] < 0 ? 3 : dims[found->channel_axis];
  if (dims[found->row_axis] == 1 && dims[found->row_axis + 1] == 1) return 0;
  found->ends_in_time = may_have_time && shape.rank < 5 && channels == 7;
  int64_t frames = shape.rank == 5 ? dims[1 + has_frames_second] : channels == 1 ? 1 : channels / 3;
  bool fits =
      shape.rank == 5 ? is_colour_count(channels) : channels == 1 || channels % 3 == 0 || found->ends_in_time;
  if (!fits || frames < 1 || frames > MOST_FRAMES) return 0;
  found->frames = (int)frames;
  return channels == 1 ? 1 : 3;
}

static bool may_be_time(const cast *all, size_t input) {
  tn_shape shape = declared_shape(all, input);
  bool fits = all->given->rate && !all->has_time && all->frames >= 2 && is_float(port_of(all, input)->type);
  for (int axis = 0; axis < (shape.rank == 4 ? 2 : shape.rank); axis++) fits &= shape.dims[axis] <= 1;
  return fits;
}

static void take_frames(cast *all) {
  const options *given = all->given;
  for (size_t i = 0; i < all->count; i++) {
    role *each = &all->roles[i];
    if (each->kind != ROLE_FRAMES) continue;
    int channels = find_frames(declared_shape(all, i), given->rate, each);
    tn_type type = port_of(all, i)->type;
    if (!channels || (all->frames && channels != all->channels) ||
        !(is_float(type) || (type == TN_TYPE_U8 && !each->ends_in_time))) {
      each->frames = 0;
      continue;
    }
    if (!all->frames) all->lead = i;
    all->channels = channels;
    all->frames += each->frames;
    all->has_time |= each->ends_in_time;
  }
  for (size_t i = 0; i < all->count; i++) {
    const tn_port *port = port_of(all, i);
    if (all->roles[i].kind != ROLE_FRAMES || all->roles[i].frames) continue;
    if (!may_be_time(all, i))
      quit(EXIT_BAD_INPUT,
           "%s: input \"%s\" (%s, %s) is not a known count of frames. Give -i %s=NUMBER or a file, --state "
           "%s=OUTPUT, --dim or --rate.",
           given->model, port->name, tn_type_name(port->type), port_shape_text(port), port->name, port->name);
    all->roles[i].kind = ROLE_TIME;
    all->has_time = true;
  }
  if (!all->frames)
    quit(EXIT_BAD_INPUT, "%s has no input left for the frames. Give the clip without a name.", given->model);
}

static void check_sizes_named(const cast *all) {
  const options *given = all->given;
  const char *ignored = NULL;
  for (size_t i = 0; i < given->dim_count; i++)
    if (!inputs_have_dim(all->model, given->dims[i].name))
      quit(EXIT_BAD_INPUT, "%s has no open dimension \"%s\"", given->model, given->dims[i].name);
  for (size_t i = 0; i < given->shape_count; i++)
    if (input_named(all, text_of("%s=", given->shapes[i].name), &ignored) == all->count)
      quit(EXIT_BAD_INPUT, "%s has no input \"%s\"", given->model, given->shapes[i].name);
}

cast cast_roles(const options *given, tn_graph *model, const char **clip) {
  size_t count = tn_graph_get_info(model)->input_count;
  cast all = {given, model, keep(count, sizeof *all.roles), count};
  check_sizes_named(&all);
  *clip = take_given(&all);
  take_states(&all);
  take_frames(&all);
  if (given->rate && all.frames % 2)
    quit(EXIT_BAD_INPUT, "%s takes %d frame%s, so it makes none between two. Leave out --rate.", given->model,
         all.frames, all.frames == 1 ? "" : "s");
  if (given->rate > 2 && !all.has_time)
    quit(EXIT_BAD_INPUT,
         "%s takes no time, so it makes only the frame in the middle. Give --rate 2x, and run it twice for "
         "4x.",
         given->model);
  return all;
}

void cast_free(cast *all) {
  for (size_t i = 0; i < all->count; i++) array_free(&all->roles[i].values);
}

static bool has_name_of(const tn_port *port, int axis, const tn_port *lead, int lead_axis) {
  const char *name = axis < port->shape.rank ? port->dim_names[axis] : NULL;
  return name && lead_axis < lead->shape.rank && lead->dim_names[lead_axis] &&
         strcmp(name, lead->dim_names[lead_axis]) == 0;
}

static tn_shape frames_shape(const cast *all, size_t input, image_size size) {
  const role *frames = &all->roles[input];
  tn_shape shape = declared_shape(all, input);
  if (shape.rank < 0) shape = (tn_shape){4, {1, 3, -1, -1}};
  int64_t *dims = shape.dims;
  if (dims[frames->channel_axis] < 0) dims[frames->channel_axis] = 3;
  if (dims[frames->row_axis] < 0) dims[frames->row_axis] = size.height;
  if (dims[frames->row_axis + 1] < 0) dims[frames->row_axis + 1] = size.width;
  if (dims[0] < 0) dims[0] = 1;
  return shape;
}

tn_shape cast_shape(const void *user, size_t input, image_size size) {
  const cast *all = user;
  const role *own = &all->roles[input];
  if (own->kind == ROLE_FRAMES) return frames_shape(all, input, size);
  if (own->kind == ROLE_GIVEN && !own->is_number) return own->values.shape;
  const tn_port *port = port_of(all, input), *lead = port_of(all, all->lead);
  tn_shape shape = declared_shape(all, input);
  int rows = all->roles[all->lead].row_axis;
  bool is_known = shape.rank >= 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] >= 0) continue;
    // A plane that holds one number has the frames' size, whatever its sides are called.
    bool is_plane = own->kind != ROLE_STATE && shape.rank == 4;
    bool is_rows = has_name_of(port, axis, lead, rows) || (is_plane && axis == rows);
    bool is_columns = has_name_of(port, axis, lead, rows + 1) || (is_plane && axis == rows + 1);
    shape.dims[axis] = is_rows ? size.height : is_columns ? size.width : 1;
    is_known &= is_rows || is_columns || axis == 0;
  }
  if (!is_known && own->kind == ROLE_STATE)
    quit(EXIT_BAD_INPUT,
         "%s: the state \"%s\" (%s) has a size that is not the frames'. Give --shape %s=SIZExSIZE, or --dim.",
         all->given->model, port->name, port_shape_text(port), port->name);
  return shape.rank < 0 ? (tn_shape){0} : shape;
}
