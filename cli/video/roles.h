// What each of a model's inputs is for, in a clip.
#pragma once

#include "support/options.h"

#include <tenon/graph.h>

typedef enum role_kind { ROLE_FRAMES, ROLE_TIME, ROLE_STATE, ROLE_GIVEN } role_kind;

typedef struct role {
  role_kind kind;
  // Of frames. With five axes, one counts the frames; otherwise they lie side by side, as channels.
  int frames, row_axis, channel_axis;
  bool ends_in_time; // a last channel that holds it
  size_t output;     // that replaces a state
  array values;      // that -i gives
  bool is_number;
} role;

typedef struct cast {
  const options *given;
  tn_graph *model;
  role *roles;                 // for each input
  size_t count, lead, picture; // the first input of frames, and the output that is one
  int frames, channels;        // that the model takes, and of each
  bool has_time;
} cast;

// Quits if the model is not one for clips, or not with these flags. Gives the one word of -i that names no
// input.
cast cast_roles(const options *given, tn_graph *model, const char **clip);
void cast_free(cast *all);
// An input_shaper, whose `user` is the cast.
tn_shape cast_shape(const void *user, size_t input, image_size size);
