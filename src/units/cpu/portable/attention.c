// Attention, a block of queries at a time, so that the scores of a long sequence are never all in memory.
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/gemm.h"

#include <math.h>
#include <string.h>

#define BLOCK_QUERIES 96

enum { QUERIES, KEYS, VALUES };

typedef struct attention_job {
  const ir_node *node;
  tn_type type;
  const void *operands[WALK_TRACKS];
  void *out;
  cpu_walk heads;
  gemm scoring, mixing;
  int64_t queries, keys, blocks;
  size_t gemm_bytes;
  const void *bias; // may be NULL
  cpu_walk bias_rows;
  int64_t bias_step;
} attention_job;

// Turns one query's products into the weights of the values.
static void weigh(const attention_job *job, int64_t query, void *scores, double *line) {
  const void *bias =
      job->bias ? cpu_at(job->bias, job->type, cpu_walk_offset(&job->bias_rows, 0, query)) : NULL;
  double scale = job->node->attention.scale;
  ir_attention_rules rules = job->node->attention.rules;
  bool is_masked = true, is_single = job->type == TN_TYPE_F32;
  for (int64_t i = 0, at = 0; i < job->keys; i++, at += job->bias_step) {
    double added = !bias ? 0 : is_single ? ((const float *)bias)[at] : ((const double *)bias)[at];
    // In the scores' own type, so that a large mask swallows a score as it does in the model.
    line[i] = is_single ? (float)(scale * ((float *)scores)[i]) + (float)added
                        : scale * ((double *)scores)[i] + added;
    if (rules & IR_BIAS_REPLACES && added <= IR_REPLACING_BIAS) line[i] = added;
    is_masked &= line[i] == -INFINITY;
  }
  cpu_softmax_line(line, job->keys, false);
  if (rules & (is_masked ? IR_ZEROES_MASKED_ROWS : IR_ZEROES_NAN_ROWS) && isnan(line[0]))
    memset(line, 0, (size_t)job->keys * sizeof *line);
  type_convert(job->type, scores, TN_TYPE_F64, line, (size_t)job->keys);
}

static const void *operand_at(const attention_job *job, int operand, int64_t head, int64_t offset) {
  return cpu_at(job->operands[operand], job->type, cpu_walk_offset(&job->heads, operand, head) + offset);
}

static void attend_blocks(const void *context, int64_t begin, int64_t end, void *buffer) {
  const attention_job *job = context;
  double *line = (void *)((char *)buffer + job->gemm_bytes);
  void *scores = line + job->keys;
  for (int64_t block = begin; block < end; block++) {
    int64_t head = block / job->blocks;
    int64_t first = block % job->blocks * BLOCK_QUERIES;
    int64_t rows = min_i64(BLOCK_QUERIES, job->queries - first);
    int64_t query = head * job->queries + first;
    gemm_rows(&job->scoring, rows, operand_at(job, QUERIES, head, first * job->scoring.depth.count),
              operand_at(job, KEYS, head, 0), scores, buffer);
    for (int64_t row = 0; row < rows; row++)
      weigh(job, query + row, cpu_at(scores, job->type, row * job->keys), line);
    gemm_rows(&job->mixing, rows, scores, operand_at(job, VALUES, head, 0),
              cpu_at(job->out, job->type, query * job->mixing.columns.count), buffer);
  }
}

static void add_bias(const cpu_task *task, attention_job *job) {
  cpu_operand bias = cpu_operand_as(task, task->in[3], job->type);
  cpu_strides strides = cpu_dense_strides(bias.shape);
  tn_shape rows = task->node->shape;
  rows.rank--;
  job->bias = bias.data;
  job->bias_rows = cpu_walk_create(&rows, 1, &strides);
  job->bias_step = strides.of[rows.rank];
}

tn_status cpu_attention(const cpu_task *task) {
  const ir_node *node = task->node;
  tn_shape heads = node->shape;
  heads.rank -= 2;
  const int64_t *key_dims = &task->in[KEYS].shape->dims[heads.rank];
  int64_t value_width = node->shape.dims[heads.rank + 1];
  attention_job job = {node, gemm_type(node->type), .queries = node->shape.dims[heads.rank],
                       .keys = key_dims[0]};
  cpu_strides tracks[WALK_TRACKS];
  for (int i = 0; i < WALK_TRACKS; i++) {
    job.operands[i] = cpu_operand_as(task, task->in[i], job.type).data;
    tracks[i] = cpu_dense_strides(task->in[i].shape);
  }
  if (node->operand_count > WALK_TRACKS) add_bias(task, &job);
  job.out = cpu_result_as(task, job.type);
  job.heads = cpu_walk_create(&heads, WALK_TRACKS, tracks);
  job.blocks = divide_up(job.queries, BLOCK_QUERIES);
  job.scoring = (gemm){job.type, job.queries, gemm_axis(key_dims[1], 1), gemm_axis(job.keys, key_dims[1])};
  job.mixing = (gemm){job.type, job.queries, gemm_axis(job.keys, value_width), gemm_axis(value_width, 1)};
  job.gemm_bytes =
      (size_t)max_i64((int64_t)gemm_buffer_bytes(&job.scoring), (int64_t)gemm_buffer_bytes(&job.mixing));

  int64_t block_scores = min_i64(job.queries, BLOCK_QUERIES) * job.keys;
  size_t bytes =
      job.gemm_bytes + (size_t)job.keys * sizeof(double) + (size_t)block_scores * tn_type_size(job.type);
  cpu_parallel(task, (cpu_loop){job.heads.count * job.blocks, 32 * block_scores, bytes, attend_blocks, &job});
  cpu_finish_result(task, job.type, job.out);
  return TN_OK;
}
