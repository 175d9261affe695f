// Einsum, as diagonals, sums, and a product for each operand after the first.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

#include <inttypes.h>

// A label is a letter, in ASCII's order, or one of the axes of the ellipsis, counted from its end.
enum { LETTERS = 52, LABELS = LETTERS + TN_MAX_RANK };

typedef struct label_list {
  int count;
  int labels[2 * TN_MAX_RANK];
} label_list;

typedef struct operand {
  ir_value value;
  label_list axes;
} operand;

typedef struct equation {
  onnx_node *node;
  const char *next;     // what is left of the text
  int64_t size[LABELS]; // after broadcasting
  int uses[LABELS];     // by the operands that are still to come, and by the result
  int ellipsis_rank;
} equation;

static int find(const label_list *list, int label) {
  for (int i = 0; i < list->count; i++)
    if (list->labels[i] == label) return i;
  return -1;
}

static void append(label_list *list, int label) { list->labels[list->count++] = label; }

static label_list chain(label_list first, const label_list *second) {
  for (int i = 0; i < second->count; i++) append(&first, second->labels[i]);
  return first;
}

static char peek(equation *e) {
  while (*e->next == ' ') e->next++;
  return *e->next;
}

static bool accept(equation *e, const char *token) {
  const char *start = e->next;
  for (; *token && peek(e) == *token; token++) e->next++;
  if (*token) e->next = start;
  return !*token;
}

static int letter_label(char c) {
  if (c >= 'A' && c <= 'Z') return c - 'A';
  return c >= 'a' && c <= 'z' ? 26 + c - 'a' : -1;
}

static label_list read_letters(equation *e) {
  label_list list = {0};
  for (int label = letter_label(peek(e)); label >= 0 && list.count < TN_MAX_RANK;
       label = letter_label(peek(e))) {
    append(&list, label);
    e->next++;
  }
  return list;
}

// An operand's ellipsis takes up what its letters leave of `rank`. The result has the rank -1.
static label_list read_term(equation *e, int rank) {
  label_list head = read_letters(e);
  if (!accept(e, "...")) return head;
  label_list tail = read_letters(e);
  int hidden = rank < 0 ? e->ellipsis_rank : rank - head.count - tail.count;
  if (!onnx_require(e->node, hidden >= 0 && head.count + hidden + tail.count <= TN_MAX_RANK,
                    "a term of the equation has too many labels"))
    return head;
  if (hidden > e->ellipsis_rank) e->ellipsis_rank = hidden;
  while (hidden-- > 0) append(&head, LETTERS + hidden);
  return chain(head, &tail);
}

static operand read_operand(equation *e, int index) {
  ir_value x = onnx_input(e->node, index);
  const tn_shape *shape = ir_shape(e->node->graph, x);
  onnx_require(e->node, index == 0 || accept(e, ","), "the equation has no term for input %d", index);
  operand result = {x, read_term(e, shape->rank)};
  if (!onnx_require(e->node, result.axes.count == shape->rank,
                    "input %d has the shape %s, but its term in the equation names %d axes", index,
                    shape_describe(shape).chars, result.axes.count))
    return result;
  for (int i = 0; i < shape->rank; i++) {
    int label = result.axes.labels[i];
    if (e->uses[label]++ == 0 || e->size[label] == 1) e->size[label] = shape->dims[i];
    onnx_require(e->node, shape->dims[i] == e->size[label] || shape->dims[i] == 1,
                 "axis %d of input %d has the size %" PRId64 ", but its label has %" PRId64 " elsewhere", i,
                 index, shape->dims[i], e->size[label]);
  }
  return result;
}

static label_list read_result(equation *e) {
  label_list list = {0};
  if (accept(e, "->")) {
    list = read_term(e, -1);
  } else {
    for (int i = e->ellipsis_rank - 1; i >= 0; i--) append(&list, LETTERS + i);
    for (int label = 0; label < LETTERS && list.count <= TN_MAX_RANK; label++)
      if (e->uses[label] == 1) append(&list, label);
  }
  onnx_require(e->node, peek(e) == 0, "the equation can't be read from \"%.40s\" on", e->next);
  onnx_require_rank_fits(e->node, (size_t)list.count, "its result has at least");
  for (int i = 0; i < list.count; i++)
    onnx_require(e->node, e->uses[list.labels[i]]++ > 0 && find(&list, list.labels[i]) == i,
                 "the result's labels must differ, and each must appear in an input's term");
  return list;
}

static label_list without_axes(const label_list *list, ir_axes axes) {
  label_list rest = {0};
  for (int i = 0; i < list->count; i++)
    if (!(axes >> i & 1)) append(&rest, list->labels[i]);
  return rest;
}

// In the flattened square of two axes, the diagonal is a slice.
static operand diagonal(equation *e, operand x, int first, int second) {
  ir_graph *g = e->node->graph;
  int last = x.axes.count - 1;
  int64_t size = ir_dim(g, x.value, first), start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK] = {0};
  onnx_require(e->node, size == ir_dim(g, x.value, second), "a label is repeated on axes of unequal sizes");
  ir_value square = ir_move_axis(g, ir_move_axis(g, x.value, second, last), first, last);
  operand result = {IR_NONE, without_axes(&x.axes, 1u << first | 1u << second)};
  append(&result.axes, x.axes.labels[first]);
  if (onnx_failed(e->node)) return result;

  tn_shape shape = *ir_shape(g, square);
  shape.rank--;
  shape.dims[last - 1] = size * size;
  ir_value flat = ir_reshape(g, square, &shape);
  for (int i = 0; i < last; i++) step[i] = i == last - 1 ? size + 1 : 1;
  shape.dims[last - 1] = size;
  result.value = ir_slice(g, flat, start, step, &shape);
  return result;
}

// Takes the next operand: afterwards its labels differ, and each axis has its label's full size.
static operand admit(equation *e, operand x) {
  ir_graph *g = e->node->graph;
  for (int i = 0; i < x.axes.count; i++) e->uses[x.axes.labels[i]]--;
  for (int i = 0; i < x.axes.count; i++) {
    int first = find(&x.axes, x.axes.labels[i]);
    if (first < 0 || first == i) continue;
    x = diagonal(e, x, first, i);
    i = 0;
  }
  ir_axes broadcast = 0;
  for (int i = 0; i < x.axes.count; i++)
    if (ir_dim(g, x.value, i) != e->size[x.axes.labels[i]]) broadcast |= 1u << i;
  return (operand){ir_squeeze(g, x.value, broadcast), without_axes(&x.axes, broadcast)};
}

// Sums over the labels that neither `partner` nor anything later has.
static operand sum_unshared(equation *e, operand x, const label_list *partner) {
  ir_graph *g = e->node->graph;
  ir_axes axes = 0;
  for (int i = 0; i < x.axes.count; i++)
    if (!e->uses[x.axes.labels[i]] && find(partner, x.axes.labels[i]) < 0) axes |= 1u << i;
  if (!axes) return x;
  ir_value sum = ir_reduce(g, x.value, IR_COMBINE_SUM, axes);
  return (operand){ir_squeeze(g, sum, axes), without_axes(&x.axes, axes)};
}

static ir_value arrange(ir_graph *g, const operand *x, const label_list *wanted) {
  int order[TN_MAX_RANK] = {0};
  for (int i = 0; i < wanted->count; i++) order[i] = find(&x->axes, wanted->labels[i]);
  return ir_transpose(g, x->value, order);
}

static tn_shape sizes_of(const equation *e, const label_list *list) {
  tn_shape shape = {list->count};
  for (int i = 0; i < list->count; i++) shape.dims[i] = e->size[list->labels[i]];
  return shape;
}

static ir_value as_matrices(equation *e, const operand *x, const label_list *batch, const label_list *rows,
                            const label_list *columns) {
  label_list order = chain(chain(*batch, rows), columns);
  tn_shape full = sizes_of(e, &order), shape = sizes_of(e, batch);
  shape.dims[shape.rank++] = shape_span(&full, batch->count, batch->count + rows->count);
  shape.dims[shape.rank++] = shape_span(&full, batch->count + rows->count, full.rank);
  return ir_reshape(e->node->graph, arrange(e->node->graph, x, &order), &shape);
}

static operand contract(equation *e, operand a, operand b) {
  ir_graph *g = e->node->graph;
  a = sum_unshared(e, a, &b.axes);
  b = sum_unshared(e, b, &a.axes);
  label_list batch = {0}, rows = {0}, inner = {0}, columns = {0};
  for (int i = 0; i < a.axes.count; i++) {
    int label = a.axes.labels[i];
    append(find(&b.axes, label) < 0 ? &rows : e->uses[label] ? &batch : &inner, label);
  }
  for (int i = 0; i < b.axes.count; i++)
    if (find(&a.axes, b.axes.labels[i]) < 0) append(&columns, b.axes.labels[i]);

  operand result = {IR_NONE, chain(chain(batch, &rows), &columns)};
  size_t rank = (size_t)max_i64(result.axes.count, batch.count + 2);
  if (!onnx_require_rank_fits(e->node, rank, "a product on the way has")) return result;
  ir_value left = as_matrices(e, &a, &batch, &rows, &inner);
  ir_value right = as_matrices(e, &b, &batch, &inner, &columns);
  tn_shape shape = sizes_of(e, &result.axes);
  result.value = ir_reshape(g, inner.count ? ir_matmul(g, left, right) : ir_mul(g, left, right), &shape);
  return result;
}

static void lower_einsum(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_input(node, 0);
  if (!onnx_require_attribute(node, "equation")) return;
  equation e = {node, onnx_string(node, "equation", "")};
  operand *operands = ARENA_NEW(g->memory, operand, node->input_count);
  for (int i = 0; i < node->input_count && !onnx_failed(node); i++) operands[i] = read_operand(&e, i);
  label_list wanted = read_result(&e);
  if (onnx_failed(node)) return;

  operand product = admit(&e, operands[0]);
  for (int i = 1; i < node->input_count && !onnx_failed(node); i++)
    product = contract(&e, product, admit(&e, operands[i]));
  if (onnx_failed(node)) return;
  product = sum_unshared(&e, product, &wanted);
  onnx_output(node, 0, arrange(g, &product, &wanted));
}

static const onnx_operator operators[] = {
    {"Einsum", lower_einsum, 12, ONNX_ANY_COUNT, "equation"},
};
ONNX_DEFINE_FAMILY(einsum, operators);
