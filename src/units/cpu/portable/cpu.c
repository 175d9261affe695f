#include "units/cpu/portable/cpu.h"

#include "base/number.h"
#include "ir/constant.h"
#include "plan/fragments.h"
#include "units/cpu/portable/copy.h"

#include <string.h>

static tn_status write_constant(const cpu_task *task) {
  cpu_finish_result(task, task->node->type, task->node->data);
  return TN_OK;
}

static tn_status write_seed(const cpu_task *task) {
  *(uint32_t *)task->out = task->seed;
  return TN_OK;
}

static cpu_kernel *const kernels[IR_OP_COUNT] = {
    [IR_CONSTANT] = write_constant, [IR_IOTA] = cpu_iota,
    [IR_SEED] = write_seed,         [IR_MAP] = cpu_map,
    [IR_RESHAPE] = cpu_reshape,     [IR_TRANSPOSE] = cpu_view,
    [IR_SLICE] = cpu_view,          [IR_BROADCAST] = cpu_view,
    [IR_UNFOLD] = cpu_view,         [IR_PAD] = cpu_pad,
    [IR_CONCAT] = cpu_concat,       [IR_GATHER] = cpu_gather,
    [IR_MATMUL] = cpu_matmul,       [IR_CONV] = cpu_conv,
    [IR_STENCIL] = cpu_stencil,     [IR_REDUCE] = cpu_reduce,
    [IR_SOFTMAX] = cpu_softmax,     [IR_NORMALIZE] = cpu_normalize,
    [IR_ATTENTION] = cpu_attention, [IR_SCAN] = cpu_scan,
    [IR_SORT] = cpu_sort,           [IR_SCATTER] = cpu_scatter,
    [IR_SUPPRESS] = cpu_suppress,   [IR_MOMENTS] = cpu_moments,
};

tn_status cpu_in_layer(const ir_graph *g, ir_value value, tn_status status) {
  if (ir_at(g, value)->layer >= g->layers.count) return status;
  const ir_layer *layer = &g->layers.items[ir_at(g, value)->layer];
  return fail_context(status, "node \"%s\" (%s)", layer->name, layer->kind);
}

tn_status cpu_compute(thread_pool *threads, uint32_t seed, const ir_graph *g, ir_value value,
                      const void *const *operands, void *result) {
  if (ir_elements(g, value) == 0) return TN_OK;
  const ir_node *node = ir_at(g, value);
  if (!kernels[node->op])
    return fail(TN_ERROR_UNSUPPORTED, "the cpu unit can't compute %s", ir_node_name(node));
  cpu_task task = {threads, .node = node, .out = result, .seed = seed};
  for (int i = 0; i < node->operand_count; i++)
    task.in[i] = (cpu_operand){ir_type(g, node->operands[i]), ir_shape(g, node->operands[i]), operands[i]};
  return cpu_in_layer(g, value, cpu_run_task(&task, kernels[node->op]));
}

static tn_status fold(void *threads, const ir_graph *g, ir_value value, const void *const *operands,
                      void *result) {
  return cpu_compute(threads, 0, g, value, operands, result);
}

ir_folder cpu_folder(thread_pool *threads) { return (ir_folder){fold, threads}; }

typedef struct packing {
  const ir_graph *graph;
  const plan_tensor *weight;
} packing;

typedef struct cutting {
  plan_layout layout;
  int64_t columns;
  const uint16_t *laid_out;
  uint16_t *out;
} cutting;

static void cut_fragments(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const cutting *job = context;
  int64_t side = job->layout.fragments.side, run = side * job->layout.fragment_depth;
  for (int64_t i = begin; i < end; i++)
    fragments_write(job->layout, job->laid_out + i * run, job->columns - i * side, job->out + i * run);
}

static tn_status pack(const cpu_task *task) {
  const packing *p = task->context;
  const plan_tensor *weight = p->weight;
  plan_layout layout = weight->layout;
  cpu_operand dense = {task->node->type, &task->node->shape};
  TRY(ir_constant_compute(p->graph, weight->value, task->scratch, &dense.data));

  size_t size = tn_type_size(weight->type);
  void *out = layout.fragments.side ? ARENA_NEW(task->scratch, uint16_t, weight->bytes / size) : task->out;
  if (weight->bytes > (uint64_t)shape_elements(dense.shape) * size) memset(out, 0, weight->bytes);
  cpu_strides strides = {0};
  int64_t elements = plan_strides(dense.shape, layout, strides.of);
  cpu_walk order = cpu_walk_create(dense.shape, 1, &strides);
  if (order.rank == 1 && cpu_walk_step(&order, 0) == 1)
    cpu_convert(task, weight->type, out, dense);
  else
    cpu_copy(task, size, dense.shape, out, strides, cpu_operand_as(task, dense, weight->type).data,
             cpu_dense_strides(dense.shape));
  if (!layout.fragments.side) return TN_OK;
  cutting job = {layout, elements / layout.fragment_depth, out, task->out};
  cpu_parallel(task, (cpu_loop){divide_up(job.columns, layout.fragments.side),
                                layout.fragments.side * layout.fragment_depth, 0, cut_fragments, &job});
  return TN_OK;
}

tn_status cpu_pack_weight(thread_pool *threads, const plan *p, const plan_tensor *weight, void *packed) {
  cpu_task task = {threads, .node = ir_at(p->graph, weight->value), .out = packed,
                   .context = &(packing){p->graph, weight}};
  return cpu_run_task(&task, pack);
}
