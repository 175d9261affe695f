// Dimensions that take any size in a range. Each of the pipeline's profiles then serves a family of sizes,
// and is fitted to one of them with no compile: see ir/ranges/family.h.
#pragma once

#include "ir/ranges/family.h"
#include "runtime/pipeline/profiles.h"
#include "runtime/pipeline/specialisation.h"

// A size for each range.
typedef struct range_point {
  int64_t at[MAX_RANGES];
} range_point;

// The sizes from `low` to `high` that lower to one form.
typedef struct range_family {
  arena memory;
  ir_family *graphs;
  const tn_shape *shapes; // the inputs', at `high`
  range_point low, high;
  size_t base; // which of the sets of shapes that the other options give
} range_family;

// A family's table for one size.
typedef struct range_member {
  size_t family;
  void *table;
} range_member;
#define NO_FAMILY SIZE_MAX

// It does not change once the pipeline is compiled.
typedef struct size_ranges {
  tn_dim_range dims[MAX_RANGES];
  size_t count;
  ir_shortcuts shortcuts;
  profile_list bases;             // with each range at its top
  ARRAY(range_family *) families; // one for each profile; none on the host, which compiles each size
  hash_table members;             // by their shapes' key, if they are few enough to be worked out ahead
} size_ranges;

// These two need an arena guard. The first sets the pipeline's `ranges`, if the description has any. The
// second replaces the profiles by the largest size of each family.
tn_status ranges_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc);
tn_status ranges_survey(tn_pipeline *pipeline, profile_list *profiles);
void ranges_free(size_ranges *ranges);

// NULL unless the profile serves a family.
const ir_family *ranges_family(const tn_pipeline *pipeline, size_t profile);
// Fails, and says why, for shapes that are not among the ranges' sizes.
tn_status ranges_check(const tn_pipeline *pipeline, const tn_shape *shapes);
// For shapes that are. Fails with TN_ERROR_UNSUPPORTED if no family has them.
tn_status ranges_fit(tn_pipeline *pipeline, const specialisation_request *request, specialisation **result);

// What ranges.c and range_survey.c share. The first three need an arena guard.
tn_shape *ranges_shapes_at(const tn_pipeline *pipeline, const tn_shape *base, range_point point,
                           arena *memory);
tn_status ranges_lower(const tn_pipeline *pipeline, const tn_shape *shapes, arena *memory, ir_graph **g);
// Lowers the model in `scratch`, where the table then is. If no family fits, it fails, and `family` is
// NO_FAMILY.
tn_status ranges_find_member(const tn_pipeline *pipeline, size_t base, range_point point, arena *scratch,
                             range_member *member);
bool range_family_spans(const range_family *family, size_t base, range_point point);
// "h=540, w=960".
phrase ranges_spell(const size_ranges *ranges, range_point point);
