#include "units/cpu/portable/copy.h"

#define OUTSIDE (-1)

typedef struct padded_copy {
  const tn_shape *shape;
  void *to;
  cpu_operand x;
  cpu_padding padding;
} padded_copy;

static int64_t wrap(int64_t index, int64_t period) {
  int64_t rest = index % period;
  return rest < 0 ? rest + period : rest;
}

// Which of x's elements along `axis` lies at `place` in the result.
static int64_t source_index(const padded_copy *p, int axis, int64_t place) {
  int64_t index = place - p->padding.before[axis];
  int64_t dim = p->x.shape->dims[axis];
  if (index >= 0 && index < dim) return index;
  if (p->padding.edge == IR_EDGE_FILL || dim == 0) return OUTSIDE;
  if (p->padding.edge == IR_EDGE_WRAP) return wrap(index, dim);
  if (p->padding.edge == IR_EDGE_CLAMP || dim == 1) return index < 0 ? 0 : dim - 1;
  index = wrap(index, 2 * dim - 2);
  return index < dim ? index : 2 * dim - 2 - index;
}

static int64_t source_row(const padded_copy *p, int64_t row) {
  int64_t source = 0;
  int64_t stride = 1;
  for (int axis = p->shape->rank - 2; axis >= 0; axis--) {
    int64_t index = source_index(p, axis, row % p->shape->dims[axis]);
    if (index == OUTSIDE) return OUTSIDE;
    source += index * stride;
    stride *= p->x.shape->dims[axis];
    row /= p->shape->dims[axis];
  }
  return source;
}

static void write_margin(const padded_copy *p, void *to, const void *from, int64_t begin, int64_t end) {
  tn_type type = p->x.type;
  if (!from || p->padding.edge == IR_EDGE_FILL) {
    cpu_copy_run(tn_type_size(type), end - begin, cpu_at(to, type, begin), 1, p->padding.fill, 0);
    return;
  }
  for (int64_t i = begin; i < end; i++)
    cpu_copy_run(tn_type_size(type), 1, cpu_at(to, type, i), 1,
                 cpu_at(from, type, source_index(p, p->shape->rank - 1, i)), 1);
}

static void pad_rows(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const padded_copy *p = context;
  tn_type type = p->x.type;
  int last = p->shape->rank - 1;
  int64_t width = p->shape->dims[last];
  int64_t x_width = p->x.shape->dims[last];
  int64_t before = p->padding.before[last];
  int64_t inside_begin = min_i64(max_i64(before, 0), width);
  int64_t inside_end = min_i64(max_i64(before + x_width, 0), width);
  for (int64_t row = begin; row < end; row++) {
    void *to = cpu_at(p->to, type, row * width);
    int64_t source = x_width ? source_row(p, row) : OUTSIDE;
    if (source == OUTSIDE) {
      write_margin(p, to, NULL, 0, width);
      continue;
    }
    const void *from = cpu_at(p->x.data, type, source * x_width);
    write_margin(p, to, from, 0, inside_begin);
    if (inside_end > inside_begin)
      cpu_copy_run(tn_type_size(type), inside_end - inside_begin, cpu_at(to, type, inside_begin), 1,
                   cpu_at(from, type, inside_begin - before), 1);
    write_margin(p, to, from, inside_end, width);
  }
}

void cpu_copy_padded(const cpu_task *task, const tn_shape *shape, void *to, cpu_operand x,
                     cpu_padding padding) {
  if (shape->rank == 0) {
    cpu_convert(task, x.type, to, x);
    return;
  }
  padded_copy p = {shape, to, x, padding};
  cpu_parallel(task, (cpu_loop){.count = shape_span(shape, 0, shape->rank - 1),
                                .item_cost = shape->dims[shape->rank - 1] + 32,
                                .body = pad_rows,
                                .context = &p});
}

tn_status cpu_pad(const cpu_task *task) {
  const ir_node *node = task->node;
  cpu_copy_padded(task, &node->shape, task->out, task->in[0],
                  (cpu_padding){node->pad.edge, node->pad.before, task->in[1].data});
  return TN_OK;
}
