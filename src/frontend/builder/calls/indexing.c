// Calls that read or write where their data says.
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/trial.h"
#include "frontend/onnx/operators/common.h"

static void lower_take(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  site->results[0] = ir_take(g, x, site->operands[1], axis_from(site, ir_rank(g, x)));
}

const call_kind take_call = {"take", lower_take, .fields = "axis:int"};

tn_value tn_take(tn_graph *g, tn_value x, tn_value indices, int64_t axis) {
  return RECORD(g, take, CALL_OPERANDS(x, indices), FIELDS(INT_FIELD("axis", axis)));
}

tn_value tn_embedding(tn_graph *g, tn_value table, tn_value ids) {
  return RECORD(g, take, CALL_OPERANDS(table, ids));
}

// Coordinates as offsets along the middle axis of [batches, positions, rest].
typedef struct places {
  ir_value rows, offsets;
  tn_shape shape; // of what they name
} places;

static bool check_coordinates(ir_graph *g, ir_value x, ir_value coordinates, int64_t batch_rank) {
  const tn_shape *from = ir_shape(g, x), *by = ir_shape(g, coordinates);
  int64_t width = ir_dim(g, coordinates, -1);
  if (ir_type(g, coordinates) != TN_TYPE_I32 && ir_type(g, coordinates) != TN_TYPE_I64)
    ir_fail(g, TN_ERROR_ARGUMENT, "coordinates must be int32 or int64, not %s",
            tn_type_name(ir_type(g, coordinates)));
  else if (batch_rank < 0 || batch_rank >= by->rank)
    fail_mismatch(g, x, coordinates, "the coordinates need an axis after those of the batch");
  else if (width < 1 || width > from->rank - batch_rank)
    fail_mismatch(g, x, coordinates, "a vector must name from one axis to all that follow the batch");
  else if (by->rank - 1 + from->rank - batch_rank - width > TN_MAX_RANK)
    fail_mismatch(g, x, coordinates, "the result would have too many axes");
  for (int axis = 0; g->status == TN_OK && axis < batch_rank; axis++)
    if (from->dims[axis] != by->dims[axis]) fail_mismatch(g, x, coordinates, "the sizes of the batch differ");
  return g->status == TN_OK;
}

static places find_places(const call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0], coordinates = site->operands[1];
  int64_t batch_rank = field_int(site->fields, "batch_rank");
  if (!check_coordinates(g, x, coordinates, batch_rank)) return (places){0};
  const tn_shape *from = ir_shape(g, x), *by = ir_shape(g, coordinates);
  int first = (int)batch_rank, end = first + (int)ir_dim(g, coordinates, -1);
  int64_t batches = shape_span(from, 0, first);
  places p = {.shape = *by};
  p.shape.rank--;
  for (int axis = end; axis < from->rank; axis++) p.shape.dims[p.shape.rank++] = from->dims[axis];
  p.rows = ir_reshape(g, x, SHAPE(batches, shape_span(from, first, end), shape_span(from, end, from->rank)));
  p.offsets = ir_reshape(g, onnx_flatten_coordinates(g, coordinates, from->dims + first),
                         SHAPE(batches, shape_span(by, first, by->rank - 1), 1));
  return p;
}

static void lower_gather(call_site *site) {
  places p = find_places(site);
  site->results[0] = ir_reshape(site->graph, ir_gather(site->graph, p.rows, p.offsets, 1), &p.shape);
}

const call_kind gather_call = {"gather", lower_gather, .fields = "batch_rank:int"};

tn_value tn_gather(tn_graph *g, tn_value x, tn_value coordinates, int64_t batch_rank) {
  return RECORD(g, gather, CALL_OPERANDS(x, coordinates), FIELDS(INT_FIELD("batch_rank", batch_rank)));
}

static void lower_scatter(call_site *site) {
  ir_graph *g = site->graph;
  ir_value updates = site->operands[2];
  int64_t reduction = field_int(site->fields, "reduction");
  if (reduction == TN_REDUCE_MEAN)
    ir_fail(g, TN_ERROR_ARGUMENT, "it can't take a mean. Scatter sums and counts.");
  ir_combine combine = combine_from(g, reduction, TN_REDUCE_REPLACE);
  places p = find_places(site);
  if (!shape_equal(&p.shape, ir_shape(g, updates)))
    ir_fail(g, TN_ERROR_ARGUMENT, "the updates are %s, but the coordinates name %s",
            shape_describe(ir_shape(g, updates)).chars, shape_describe(&p.shape).chars);
  updates =
      ir_reshape(g, updates, SHAPE(ir_dim(g, p.rows, 0), ir_dim(g, p.offsets, 1), ir_dim(g, p.rows, 2)));
  site->results[0] =
      ir_reshape(g, ir_scatter(g, p.rows, p.offsets, updates, 1, combine), ir_shape(g, site->operands[0]));
}

const call_kind scatter_call = {"scatter", lower_scatter, .agree = infer_like_first,
                                .fields = "batch_rank:int reduction:int"};

tn_value tn_scatter(tn_graph *g, tn_value x, tn_value coordinates, tn_value updates, int64_t batch_rank,
                    tn_reduction reduction) {
  return RECORD(g, scatter, CALL_OPERANDS(x, coordinates, updates),
                FIELDS(INT_FIELD("batch_rank", batch_rank), INT_FIELD("reduction", reduction)));
}
