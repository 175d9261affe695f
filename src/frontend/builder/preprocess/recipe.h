// The descriptions of tn_preprocess, as the fields of its call.
#pragma once

#include "frontend/builder/calls/fields.h"
#include "frontend/builder/preprocess/frame.h"

typedef struct recipe {
  tn_preprocess_desc desc; // without `source`, `frames` and `frame`
  tn_frame_desc frame;
} recipe;

#define RECIPE_TYPES                                                                                 \
  "format:int result:ints channels:int type:int filter:int antialias:int bgr:int channels_last:int " \
  "dynamic:int size:ints pitch:int chroma_row:int yuv:int crop:ints fit:int place:ints mean:floats " \
  "scale:floats fill:ints"
enum { RECIPE_FIELDS = 19, RECIPE_LONGEST_LIST = 4 };

typedef struct recipe_room {
  tn_attribute fields[RECIPE_FIELDS];
  int64_t numbers[RECIPE_FIELDS][RECIPE_LONGEST_LIST]; // or doubles
} recipe_room;

call_fields recipe_to_fields(const recipe *r, recipe_room *room);
// False if a field has numbers that its member can't hold.
bool recipe_from_fields(call_fields fields, recipe *r);
