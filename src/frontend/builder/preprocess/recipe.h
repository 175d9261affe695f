// The data of a call of tn_preprocess. A package holds it field by field, because the descriptions may grow.
#pragma once

#include "frontend/builder/preprocess/frame.h"

typedef struct recipe {
  tn_preprocess_desc desc; // without `source`, `frames` and `frame`
  tn_frame_desc frame;
} recipe;

// A later release adds its fields at the end, and takes those that a record lacks as 0.
#define RECIPE_FIELDS 36

typedef struct stored_recipe {
  double fields[RECIPE_FIELDS];
} stored_recipe;

stored_recipe recipe_store(const recipe *r);
// False if a number is not one that its field can hold.
bool recipe_restore(const stored_recipe *stored, recipe *r);
