// Views, which are strides where they can be, and copies where they can't.
#include "units/cpu/fast/builder.h"
#include "units/cpu/portable/copy.h"

#include <string.h>

// Runs a portable kernel's helper on the step's first two operands.
static tn_status run_task(const fast_step *step, const fast_call *call, cpu_kernel *work) {
  cpu_task task = {call->program->options.threads, .node = ir_at(call->program->graph, step->root),
                   .in = {{.data = call->in[0]}, {.data = call->in[1]}}, .out = call->out, .context = step};
  return cpu_run_task(&task, work);
}

static tn_status copy(const cpu_task *task) {
  const fast_step *step = task->context;
  fast_order order = fast_order_of(&step->out);
  fast_view from = fast_permuted(&step->in[0], &order), to = fast_permuted(&step->out, &order);
  cpu_copy(task, tn_type_size(to.type), &to.shape, task->out, to.strides, task->in[0].data, from.strides);
  return TN_OK;
}

static tn_status run_copy(const fast_step *step, const fast_call *call) { return run_task(step, call, copy); }

static tn_status run_short_copy(const fast_step *step, const fast_call *call) {
  memcpy(call->out, call->in[0], (size_t)shape_elements(&step->out.shape) * tn_type_size(step->out.type));
  return TN_OK;
}

void fast_add_copy(fast_builder *b, const fast_view *from, const fast_view *to) {
  static const fast_kernel strided = {"copy", run_copy}, short_run = {"copy", run_short_copy};
  fast_order order = fast_order_of(to);
  bool is_short_run = shape_elements(&to->shape) <= FAST_GRAIN && fast_is_dense_in(from, &order) &&
                      fast_is_dense_in(to, &order);
  fast_add_step(b, is_short_run ? &short_run : &strided, from, 1, to);
}

// The source's innermost axis stays innermost if the reshape leaves it whole, as an upsampling does.
static fast_order order_for_reshape(const fast_view *source, const tn_shape *shape) {
  const tn_shape *old = &source->shape;
  for (int inner = 0; inner < old->rank; inner++)
    for (int axis = 0; axis < shape->rank && source->strides.of[inner] == 1; axis++)
      if (shape->dims[axis] == old->dims[inner] && shape_span(shape, 0, axis) == shape_span(old, 0, inner))
        return fast_order_with_inner(old->rank, inner);
  return fast_row_major();
}

static fast_view reshape(fast_builder *b, const ir_node *node) {
  fast_view source = fast_view_of(b, node->operands[0]), view;
  if (fast_reshaped(&source, &node->shape, &view)) return view;
  fast_order order = order_for_reshape(&source, &node->shape);
  source = fast_view_in(b, node->operands[0], &order);
  if (fast_reshaped(&source, &node->shape, &view)) return view;
  order = fast_row_major();
  source = fast_view_in(b, node->operands[0], &order);
  fast_reshaped(&source, &node->shape, &view);
  return view;
}

// A copy is a view too, since no one can tell it from its source.
static void emit_view(fast_builder *b, ir_value v, void *match) {
  (void)match;
  const ir_node *node = ir_at(b->graph, v);
  fast_view *view = &b->values[v].view;
  *view = node->op == IR_RESHAPE ? reshape(b, node) : fast_view_of(b, node->operands[0]);
  view->shape = node->shape;
  if (node->op != IR_RESHAPE) view->strides = cpu_view_strides(node, &view->strides, &view->offset);
}

bool fast_match_view(fast_builder *b, ir_value v) {
  const ir_node *node = ir_at(b->graph, v);
  bool is_view = node->op == IR_RESHAPE || node->op == IR_TRANSPOSE || node->op == IR_SLICE ||
                 node->op == IR_BROADCAST || node->op == IR_UNFOLD ||
                 (node->op == IR_MAP && node->scalar == IR_COPY);
  return is_view && fast_take(b, v, emit_view);
}

static void emit_concat(fast_builder *b, ir_value v, void *match) {
  (void)match;
  const ir_graph *g = b->graph;
  const ir_node *node = ir_at(g, v);
  fast_view largest = fast_view_of(b, node->operands[0]);
  for (int i = 1; i < node->operand_count; i++)
    if (ir_elements(g, node->operands[i]) > shape_elements(&largest.shape))
      largest = fast_view_of(b, node->operands[i]);
  fast_order order = fast_order_of(&largest);
  fast_view whole = b->values[v].view = fast_tensor_for(b, v, &order);
  for (int64_t i = 0, start = 0; i < node->operand_count; i++) {
    fast_view from = fast_view_of(b, node->operands[i]), to = whole;
    to.shape = from.shape;
    to.offset = start * whole.strides.of[node->axis];
    start += from.shape.dims[node->axis];
    fast_add_copy(b, &from, &to);
    b->program->steps.items[b->program->steps.count - 1].name = "concat";
  }
}

static tn_status pad(const cpu_task *task) {
  const ir_node *node = task->node;
  const fast_step *step = task->context;
  const fast_order *order = step->detail;
  fast_view from = fast_permuted(&step->in[0], order), to = fast_permuted(&step->out, order);
  int64_t before[TN_MAX_RANK] = {0};
  for (int axis = 0; axis < to.shape.rank; axis++) before[axis] = node->pad.before[order->axes[axis]];
  cpu_copy_padded(task, &to.shape, task->out, (cpu_operand){from.type, &from.shape, task->in[0].data},
                  (cpu_padding){node->pad.edge, before, task->in[1].data});
  return TN_OK;
}

static tn_status run_pad(const fast_step *step, const fast_call *call) { return run_task(step, call, pad); }

static void emit_pad(fast_builder *b, ir_value v, void *match) {
  (void)match;
  static const fast_kernel kernel = {"pad", run_pad};
  const ir_node *node = ir_at(b->graph, v);
  fast_view in[] = {fast_view_of(b, node->operands[0]), fast_view_of(b, node->operands[1])};
  fast_order order = fast_order_of(&in[0]);
  in[0] = fast_view_in(b, node->operands[0], &order);
  b->values[v].view = fast_tensor_for(b, v, &order);
  fast_add_step(b, &kernel, in, 2, &b->values[v].view)->detail = arena_copy(b->memory, &order, sizeof order);
}

bool fast_match_join(fast_builder *b, ir_value v) {
  ir_op op = ir_at(b->graph, v)->op;
  return (op == IR_CONCAT || op == IR_PAD) && fast_take(b, v, op == IR_PAD ? emit_pad : emit_concat);
}
