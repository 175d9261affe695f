// Pools, and reductions that keep the innermost axis: each tap of the window is a row of channels.
#include "ir/constant.h"
#include "units/cpu/fast/builder.h"
#include "units/cpu/fast/vectors.h"
#include "units/cpu/portable/copy.h"

#include <string.h>

#define CHUNK 256
#define FEWEST_CHANNELS 8
// Taps are combined in blocks, which keeps a long sum's error low.
#define BLOCK_TAPS 64

// An axis on which the window or the result has more than one place.
typedef struct pool_axis {
  int64_t places, window, stride, dilation, before, size;
  int64_t in_stride, out_stride;
} pool_axis;

typedef struct pool {
  lane_loop *combine;
  pool_axis axes[TN_MAX_RANK];
  int rank;
  int64_t places, taps, channels, chunks;
  float fill[CHUNK];
} pool;

typedef struct pool_job {
  const pool *plan;
  const fast_call *call;
} pool_job;

// The row at a tap of a window that starts at `corner`.
static const float *tap_row(const pool *p, const float *in, const int64_t *corner, const int64_t *tap) {
  int64_t offset = 0;
  for (int i = 0; i < p->rank; i++) {
    int64_t at = corner[i] + tap[i] * p->axes[i].dilation;
    if (at < 0 || at >= p->axes[i].size) return p->fill;
    offset += at * p->axes[i].in_stride;
  }
  return in + offset;
}

static void pool_window(const pool *p, const float *in, const int64_t *corner, int64_t count, float *out) {
  float block[CHUNK];
  int64_t tap[TN_MAX_RANK] = {0};
  for (int64_t first = 0; first < p->taps; first += BLOCK_TAPS) {
    float *total = first ? block : out;
    for (int64_t n = 0; n < min_i64(BLOCK_TAPS, p->taps - first); n++) {
      const float *row = tap_row(p, in, corner, tap);
      if (n)
        p->combine(count, total, total, row, NULL);
      else
        memcpy(total, row, (size_t)count * sizeof *row);
      for (int i = p->rank - 1; i >= 0 && ++tap[i] == p->axes[i].window; i--) tap[i] = 0;
    }
    if (first) p->combine(count, out, out, block, NULL);
  }
}

static void pool_range(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const pool_job *job = context;
  const pool *p = job->plan;
  for (int64_t item = begin; item < end; item++) {
    int64_t channel = item % p->chunks * CHUNK, rest = item / p->chunks, corner[TN_MAX_RANK];
    float *out = (float *)job->call->out + channel;
    for (int i = p->rank - 1; i >= 0; rest /= p->axes[i--].places) {
      corner[i] = rest % p->axes[i].places * p->axes[i].stride - p->axes[i].before;
      out += rest % p->axes[i].places * p->axes[i].out_stride;
    }
    pool_window(p, (const float *)job->call->in[0] + channel, corner, min_i64(CHUNK, p->channels - channel),
                out);
  }
}

static tn_status run_pool(const fast_step *step, const fast_call *call) {
  const pool *p = step->detail;
  parallel_for(call->program->options.threads, p->places * p->chunks,
               fast_grain(p->taps * min_i64(p->channels, CHUNK)), pool_range, &(pool_job){p, call});
  return TN_OK;
}

static lane_loop *combine_loop(const ir_node *node) {
  lane_loop *const *loops = vector_kernels_get()->floats;
  switch (node->op == IR_STENCIL ? node->stencil.combine : node->reduce.combine) {
  case IR_COMBINE_SUM: return loops[IR_ADD];
  case IR_COMBINE_MIN: return loops[IR_MIN];
  case IR_COMBINE_MAX: return loops[IR_MAX];
  default: return NULL;
  }
}

// `pad` may be NULL.
static pool_axis describe_axis(const ir_node *node, const ir_node *pad, const fast_view *in, int axis) {
  pool_axis a = {node->shape.dims[axis], 1, 1, 1, pad ? pad->pad.before[axis] : 0, in->shape.dims[axis],
                 in->strides.of[axis]};
  if (node->op == IR_STENCIL) {
    a.window = node->stencil.window[axis];
    a.stride = node->stencil.stride[axis];
    a.dilation = node->stencil.dilation[axis];
  } else if (node->reduce.axes >> axis & 1) {
    a.window = (pad ? &pad->shape : &in->shape)->dims[axis];
  }
  return a;
}

// An axis that is innermost, and that the node passes through; -1 if there is none.
static int find_channels(const ir_node *node, const ir_node *pad, const fast_view *in) {
  for (int axis = 0; axis < in->shape.rank; axis++) {
    pool_axis a = describe_axis(node, pad, in, axis);
    if (a.in_stride == 1 && a.window == 1 && a.stride == 1 && a.before == 0 && a.places == a.size &&
        a.size >= FEWEST_CHANNELS)
      return axis;
  }
  return -1;
}

static void add_pool(fast_builder *b, ir_value v, const ir_node *pad, const fast_view *in, int channels) {
  static const fast_kernel kernel = {"pool", run_pool};
  const ir_node *node = ir_at(b->graph, v);
  fast_order order = fast_order_with_inner(node->shape.rank, channels);
  fast_view *out = &b->values[v].view;
  *out = fast_tensor_for(b, v, &order);
  pool *p = ARENA_NEW(b->memory, pool, 1);
  *p = (pool){combine_loop(node), .places = 1, .taps = 1, .channels = node->shape.dims[channels]};
  p->chunks = divide_up(p->channels, CHUNK);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (axis == channels) continue;
    pool_axis *a = &p->axes[p->rank++];
    *a = describe_axis(node, pad, in, axis);
    a->out_stride = out->strides.of[axis];
    p->places *= a->places;
    p->taps *= a->window;
  }
  double fill = 0;
  if (pad) ir_uniform_number(b->graph, pad->operands[1], &fill);
  for (int i = 0; i < CHUNK; i++) p->fill[i] = (float)fill;
  fast_add_step(b, &kernel, in, 1, out)->detail = p;
}

// `match` is the pad that it reads through, or NULL.
static void emit_pool(fast_builder *b, ir_value v, void *match) {
  const ir_node *node = ir_at(b->graph, v), *pad = match;
  fast_view in = fast_view_of(b, (pad ? pad : node)->operands[0]);
  int channels = find_channels(node, pad, &in);
  if (channels >= 0) {
    if (pad) ARRAY_PUSH(b->memory, b->pending, node->operands[0]);
    add_pool(b, v, pad, &in, channels);
    return;
  }
  if (pad) {
    b->current = node->operands[0];
    ARRAY_PUSH(b->memory, b->pending, b->current);
    fast_emit_portable(b, b->current, NULL);
    b->current = v;
  }
  fast_emit_portable(b, v, NULL);
}

bool fast_match_pool(fast_builder *b, ir_value v) {
  ir_graph *g = b->graph;
  const ir_node *node = ir_at(g, v);
  if ((node->op != IR_STENCIL && node->op != IR_REDUCE) || node->type != TN_TYPE_F32 || !combine_loop(node))
    return false;
  const ir_node *pad = ir_at(g, node->operands[0]);
  if (pad->op != IR_PAD || pad->pad.edge != IR_EDGE_FILL || b->values[node->operands[0]].uses > 1 ||
      !ir_is_uniform(g, pad->operands[1], NULL))
    return fast_take(b, v, emit_pool);
  fast_need(b, v, pad->operands[0]);
  b->values[v].emit = emit_pool;
  b->values[v].match = (void *)pad;
  return true;
}
