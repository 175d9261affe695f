// Softmax and normalisation over the last axes.
#include "units/cpu/fast/builder.h"
#include "units/cpu/fast/vectors.h"

typedef struct rows_job {
  const ir_node *node;
  const fast_call *call;
  int64_t length;
} rows_job;

// 0 if the node's rows are not runs of a dense tensor.
static int64_t row_length(const ir_node *node) {
  ir_axes axes = node->op == IR_SOFTMAX ? (ir_axes)1 << node->softmax.axis : node->normalize.axes;
  int64_t length = 1;
  bool has_ended = false;
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    if (node->shape.dims[axis] == 1) continue;
    bool is_along = axes >> axis & 1;
    if (is_along && has_ended) return 0;
    has_ended |= !is_along;
    if (is_along) length *= node->shape.dims[axis];
  }
  return length;
}

static void compute_rows(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const rows_job *job = context;
  const ir_node *node = job->node;
  const vector_kernels *kernels = vector_kernels_get();
  for (int64_t row = begin; row < end; row++) {
    const float *x = (const float *)job->call->in[0] + row * job->length;
    float *out = (float *)job->call->out + row * job->length;
    if (node->op == IR_SOFTMAX)
      kernels->softmax(job->length, out, x, 1, NULL, node->softmax.logarithm);
    else
      kernels->normalize(job->length, out, x, node->normalize.centre, node->normalize.epsilon);
  }
}

static tn_status run_rows(const fast_step *step, const fast_call *call) {
  const ir_node *node = ir_at(call->program->graph, step->root);
  int64_t length = max_i64(row_length(node), 1);
  parallel_for(call->program->options.threads, shape_elements(&node->shape) / length, fast_grain(2 * length),
               compute_rows, &(rows_job){node, call, length});
  return TN_OK;
}

static void emit_rows(fast_builder *b, ir_value v, void *match) {
  (void)match;
  static const fast_kernel kernel = {"rows", run_rows};
  fast_order dense = fast_row_major();
  fast_view in = fast_view_in(b, ir_at(b->graph, v)->operands[0], &dense);
  b->values[v].view = fast_tensor_for(b, v, &dense);
  fast_add_step(b, &kernel, &in, 1, &b->values[v].view)->name = ir_node_name(ir_at(b->graph, v));
}

bool fast_match_rows(fast_builder *b, ir_value v) {
  const ir_node *node = ir_at(b->graph, v);
  return (node->op == IR_SOFTMAX || node->op == IR_NORMALIZE) && node->type == TN_TYPE_F32 &&
         row_length(node) && fast_take(b, v, emit_rows);
}
