// Attention on strided heads, a block of queries at a time.
#include "units/cpu/fast/builder.h"
#include "units/cpu/fast/vectors.h"
#include "units/cpu/portable/copy.h"
#include "units/cpu/portable/gemm.h"

#include <math.h>
#include <string.h>

// Each block packs the keys and values again, so blocks are as large as the cache and the threads allow.
#define MOST_BLOCK_SCORES 49152
#define FEWEST_BLOCK_QUERIES 24
#define TILE_QUERIES 6
// So few would not repay packing the keys.
#define FEW_QUERIES 4

enum { QUERIES, KEYS, VALUES, BIAS, OUTPUT, TENSORS };

typedef struct attention {
  cpu_walk heads[TENSORS];
  int64_t row_stride[TENSORS], column_stride[TENSORS];
  int64_t queries, keys, depth, width, block_queries, blocks;
  // Where the parts of a worker's scratch start, in floats. The products' own comes first.
  int64_t scores_at, rows_at, bias_at, scratch_floats;
} attention;

typedef struct attention_job {
  const attention *plan;
  const ir_node *node;
  const fast_call *call;
} attention_job;

static float *row_of(const attention_job *job, int tensor, int64_t head, int64_t row) {
  const attention *a = job->plan;
  float *start = (float *)(tensor == OUTPUT ? job->call->out : job->call->in[tensor]);
  return start + cpu_walk_offset(&a->heads[tensor], 0, head) + row * a->row_stride[tensor];
}

static gemm scoring(const attention *a, int64_t keys) {
  return (gemm){TN_TYPE_F32, a->queries, gemm_axis(a->depth, a->column_stride[KEYS]),
                gemm_axis(keys, a->row_stride[KEYS])};
}

static gemm mixing(const attention *a, int64_t keys) {
  return (gemm){TN_TYPE_F32, a->queries, gemm_axis(keys, a->row_stride[VALUES]),
                gemm_axis(a->width, a->column_stride[VALUES])};
}

static void weigh(const attention_job *job, int64_t keys, const float *bias, float *scores, float *scratch) {
  const attention *a = job->plan;
  ir_attention_rules rules = job->node->attention.rules;
  bool replaces = bias && rules & IR_BIAS_REPLACES;
  if (bias && a->column_stride[BIAS] != 1) {
    cpu_copy_run(sizeof(float), keys, scratch + a->bias_at, 1, bias, a->column_stride[BIAS]);
    bias = scratch + a->bias_at;
  }
  if (replaces)
    for (int64_t i = 0; i < keys; i++) scores[i] = bias[i] <= (float)IR_REPLACING_BIAS ? 0 : scores[i];
  bool sees =
      vector_kernels_get()->softmax(keys, scores, scores, (float)job->node->attention.scale, bias, false);
  if ((!sees && rules & IR_ZEROES_MASKED_ROWS) || (rules & IR_ZEROES_NAN_ROWS && isnan(scores[0])))
    memset(scores, 0, (size_t)keys * sizeof *scores);
}

// A decoder's cache ends in room that no query sees.
static int64_t count_seen_keys(const attention_job *job, const float *bias, int64_t queries) {
  const attention *a = job->plan;
  if (!bias || !job->call->program->options.is_decoder) return a->keys;
  int64_t seen = 1;
  for (int64_t row = queries; row-- > 0;) {
    const float *own = bias + row * a->row_stride[BIAS];
    int64_t end = a->keys;
    while (end > seen && own[(end - 1) * a->column_stride[BIAS]] == -INFINITY) end--;
    seen = end;
  }
  return seen;
}

static void attend_block(const attention_job *job, int64_t head, int64_t first, float *scratch) {
  const attention *a = job->plan;
  const vector_kernels *kernels = vector_kernels_get();
  int64_t count = min_i64(a->block_queries, a->queries - first);
  float *scores = scratch + a->scores_at, *rows = scratch + a->rows_at;
  const float *queries = row_of(job, QUERIES, head, first), *keys = row_of(job, KEYS, head, 0),
              *values = row_of(job, VALUES, head, 0);
  const float *bias = job->node->operand_count > BIAS ? row_of(job, BIAS, head, first) : NULL;
  float *out = row_of(job, OUTPUT, head, first);
  int64_t seen = count_seen_keys(job, bias, count);
  bool is_direct = a->queries <= FEW_QUERIES && a->column_stride[KEYS] == 1 && a->column_stride[VALUES] == 1;
  gemm products[] = {scoring(a, seen), mixing(a, seen)};
  for (int64_t i = 0; i < count; i++)
    cpu_copy_run(sizeof(float), a->depth, rows + i * a->depth, 1, queries + i * a->row_stride[QUERIES],
                 a->column_stride[QUERIES]);
  if (!is_direct) gemm_rows(&products[0], count, rows, keys, scores, scratch);
  for (int64_t i = 0; i < count; i++) {
    if (is_direct)
      kernels->dot_rows(seen, scores + i * seen, rows + i * a->depth, keys, a->row_stride[KEYS], a->depth);
    weigh(job, seen, bias ? bias + i * a->row_stride[BIAS] : NULL, scores + i * seen, scratch);
  }
  if (!is_direct) gemm_rows(&products[1], count, scores, values, rows, scratch);
  for (int64_t i = 0; i < count; i++) {
    if (is_direct)
      kernels->mix_rows(seen, rows + i * a->width, scores + i * seen, values, a->row_stride[VALUES],
                        a->width);
    cpu_copy_run(sizeof(float), a->width, out + i * a->row_stride[OUTPUT], a->column_stride[OUTPUT],
                 rows + i * a->width, 1);
  }
}

static void attend_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const attention_job *job = context;
  const attention *a = job->plan;
  for (int64_t block = begin; block < end; block++)
    attend_block(job, block / a->blocks, block % a->blocks * a->block_queries,
                 (float *)job->call->scratch + worker * a->scratch_floats);
}

static tn_status run_attention(const fast_step *step, const fast_call *call) {
  const attention *a = step->detail;
  parallel_for(call->program->options.threads, a->heads[OUTPUT].count * a->blocks,
               fast_grain(a->block_queries * a->keys * 4), attend_blocks,
               &(attention_job){a, ir_at(call->program->graph, step->root), call});
  return TN_OK;
}

static void describe_tensor(attention *a, int tensor, const fast_view *view, const tn_shape *result) {
  tn_shape heads = *result;
  heads.rank -= 2;
  a->heads[tensor] = cpu_walk_create(&heads, 1, &view->strides);
  a->row_stride[tensor] = view->strides.of[heads.rank];
  a->column_stride[tensor] = view->strides.of[heads.rank + 1];
}

static void plan_blocks(attention *a, int threads) {
  const int64_t line = FAST_ALIGNMENT / sizeof(float);
  int64_t for_threads = divide_up(threads > 1 ? 3 * threads : 1, max_i64(a->heads[OUTPUT].count, 1));
  int64_t blocks = max_i64(for_threads, divide_up(a->queries * a->keys, MOST_BLOCK_SCORES));
  int64_t queries = max_i64(FEWEST_BLOCK_QUERIES, round_up(divide_up(a->queries, blocks), TILE_QUERIES));
  a->block_queries = min_i64(a->queries, queries);
  a->blocks = divide_up(a->queries, a->block_queries);
  gemm products[] = {scoring(a, a->keys), mixing(a, a->keys)};
  int64_t panels =
      max_i64((int64_t)gemm_buffer_bytes(&products[0]), (int64_t)gemm_buffer_bytes(&products[1]));
  a->scores_at = round_up(panels / (int64_t)sizeof(float), line);
  a->rows_at = a->scores_at + round_up(a->block_queries * a->keys, line);
  a->bias_at = a->rows_at + round_up(a->block_queries * max_i64(a->depth, a->width), line);
  a->scratch_floats = a->bias_at + round_up(a->keys, line);
}

// Where the heads are joined next, they are written so in the first place.
static fast_order order_for_reader(const fast_builder *b, ir_value v) {
  fast_order order = fast_row_major();
  const ir_node *reader = ir_at(b->graph, b->values[v].reader);
  if (reader->op == IR_TRANSPOSE) memcpy(order.axes, reader->order, sizeof order.axes);
  return order;
}

static void emit_attention(fast_builder *b, ir_value v, void *match) {
  (void)match;
  static const fast_kernel kernel = {"attention", run_attention};
  const ir_graph *g = b->graph;
  const ir_node *node = ir_at(g, v);
  attention *a = ARENA_NEW(b->memory, attention, 1);
  *a = (attention){.queries = ir_dim(g, v, -2),
                   .keys = ir_dim(g, node->operands[KEYS], -2),
                   .depth = ir_dim(g, node->operands[KEYS], -1),
                   .width = ir_dim(g, v, -1)};
  fast_view in[OUTPUT];
  for (int i = 0; i < node->operand_count; i++) {
    in[i] = fast_view_of(b, node->operands[i]);
    describe_tensor(a, i, &in[i], &node->shape);
  }
  fast_order order = order_for_reader(b, v);
  b->values[v].view = fast_tensor_for(b, v, &order);
  describe_tensor(a, OUTPUT, &b->values[v].view, &node->shape);
  int threads = thread_pool_size(b->program->options.threads);
  plan_blocks(a, threads);
  fast_step *step = fast_add_step(b, &kernel, in, node->operand_count, &b->values[v].view);
  step->detail = a;
  fast_add_scratch(b, step, (uint64_t)(threads * a->scratch_floats) * sizeof(float));
}

bool fast_match_attention(fast_builder *b, ir_value v) {
  const ir_graph *g = b->graph;
  const ir_node *node = ir_at(g, v);
  // Larger ones would overflow the sizes of the scratch.
  return node->op == IR_ATTENTION && node->type == TN_TYPE_F32 && ir_elements(g, v) <= INT32_MAX &&
         ir_elements(g, node->operands[KEYS]) <= INT32_MAX && fast_take(b, v, emit_attention);
}
