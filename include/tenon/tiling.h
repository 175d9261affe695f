// Running a model on an image that is too large for a memory budget, in overlapping tiles.
//
// The result is that of one pass over the whole image, up to the order of sums. Tenon works out the overlap
// from the model's convolutions, pools and resizes. The model's shapes need not be open.
#ifndef TENON_TILING_H
#define TENON_TILING_H

#include <tenon/run.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_tiling tn_tiling;

typedef struct tn_tiling_desc {
  size_t struct_size;
  const tn_compile_desc *compile; // gives the one set of shapes of the whole inputs; may be NULL
  uint64_t memory_budget;         // in bytes, for a tile's heap, inputs and outputs; the weights come on top
} tn_tiling_desc;

// Compiles one pipeline, for about the largest tile within the budget. A model that fits has one tile. If it
// does not fit and a layer needs the whole image, such as a global pool, this fails and names the layer.
TN_API tn_status tn_tiling_create(tn_device *device, tn_graph *graph, const tn_tiling_desc *desc,
                                  tn_tiling **tiling);
TN_API void tn_tiling_retain(tn_tiling *tiling);
TN_API void tn_tiling_release(tn_tiling *tiling);

// As tn_run, on the whole inputs, with one run for each tile.
TN_API tn_status tn_tiling_run(tn_tiling *tiling, const tn_run_desc *desc, tn_result **result);

typedef struct tn_tiling_info {
  tn_pipeline *pipeline; // computes one tile
  size_t tile_count;
  uint64_t memory_bytes; // what it uses of the budget
} tn_tiling_info;

TN_API const tn_tiling_info *tn_tiling_get_info(const tn_tiling *tiling);

// What to copy between a whole tensor and a tile's: before the pass for an input, and after it for an output.
// The boxes of an output cover the whole tensor once, unless it does not vary along an axis that is cut.
typedef struct tn_tile_box {
  tn_shape whole;
  int64_t extent[TN_MAX_RANK];
  int64_t whole_origin[TN_MAX_RANK], tile_origin[TN_MAX_RANK];
} tn_tile_box;

// For an application that passes the tiles through the pipeline itself, such as a few in each frame.
TN_API tn_status tn_tiling_box(const tn_tiling *tiling, size_t tile, size_t binding, tn_tile_box *box);

// For a model that exact tiles refuse, or whose size is fixed. Unlike theirs, this result is not that of one
// pass: each tile is run as if it were the whole, and neighbours fade into each other.
//
// The pipeline has one profile, which is a tile's. As tn_run, but inputs may be longer than its bindings, and
// those that are have one shape along the axes to cut. Each output has those axes in the same places, as long
// or a whole number of times longer. Tiles share at least `overlap` elements of the input, which is at most
// half of a tile. The quarter of that next to a tile's edge does not count.
TN_API tn_status tn_run_blended(tn_pipeline *pipeline, const tn_run_desc *desc, int64_t overlap,
                                tn_result **result);

#ifdef __cplusplus
}
#endif

#endif
