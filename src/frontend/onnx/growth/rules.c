// What each operator needs, if a size that grows reaches it.
#include "frontend/onnx/growth/growth.h"
#include "frontend/onnx/growth/sizes.h"
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

#include <math.h>
#include <string.h>

// A step, and the inputs that its rule has changed for the operator's own lowering.
typedef struct growing_step {
  lowering *l;
  const program_step *step;
  onnx_node node;
  onnx_value *saved; // for each input
} growing_step;

typedef struct growth_rule {
  const char *kinds;
  void (*apply)(growing_step *s);
  uint32_t sizes; // the inputs that only decide shapes, and so can take their values for the longest past
} growth_rule;

static slot_id input_slot(const growing_step *s, int index) {
  return index < s->node.input_count ? s->step->inputs.items[index] : 0;
}

static ir_axes input_axes(const growing_step *s, int index) {
  return growth_axes(s->l, input_slot(s, index));
}
static slot_id result_slot(const growing_step *s) { return s->step->outputs.items[0]; }
static ir_value *result_of(growing_step *s) { return &s->l->slots[result_slot(s)].value; }
static void apply_plainly(growing_step *s) { onnx_apply_step(s->l, s->step); }

static const tn_shape *result_shape(const growing_step *s) {
  const lowering *longest = &s->l->growth->longest;
  return ir_shape(longest->graph, longest->slots[result_slot(s)].value);
}

static void refuse(growing_step *s, const char *deed) {
  onnx_unsupported(&s->node, "it %s, so one plan can't serve every length of the past", deed);
}

static void replace_input(growing_step *s, int index, ir_value v) {
  s->l->slots[input_slot(s, index)].value = v;
}

static ir_value is_true_element(growing_step *s, int index, int axis) {
  ir_graph *g = s->l->graph;
  ir_value x = onnx_input(&s->node, index);
  return ir_less(g, positions(g, ir_dim(g, x, axis), axis, ir_rank(g, x)),
                 onnx_true_size(&s->node, index, axis));
}

static void fill_padding(growing_step *s, int index, ir_axes axes, ir_value fill) {
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    if (axes >> axis & 1)
      replace_input(
          s, index,
          ir_select(s->l->graph, is_true_element(s, index, axis), onnx_input(&s->node, index), fill));
}

// A size that is the same for the shortest and the longest past is the same for all.
static void settle_sizes(growing_step *s) {
  enum { MOST_SIZES = TN_MAX_RANK };
  slot_id id = result_slot(s);
  if (!onnx_failed(&s->node) && growth_is_derived(s->l, id) &&
      ir_elements(s->l->graph, *result_of(s)) <= MOST_SIZES && s->l->growth->holds_sizes[input_slot(s, 0)]) {
    s->l->growth->holds_sizes[id] = true;
    if (growth_is_steady(s->l, id)) *result_of(s) = growth_at_longest(s->l, id);
  }
}

static void shape_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  int rank = ir_rank(g, onnx_input(&s->node, 0));
  int64_t first = onnx_clamp_position(onnx_int(&s->node, "start", 0), rank, 0, rank);
  ir_value sizes[TN_MAX_RANK];
  int64_t count = result_shape(s)->dims[0];
  if (!count) {
    apply_plainly(s);
    return;
  }
  for (int i = 0; i < count; i++)
    sizes[i] = ir_reshape(g, onnx_true_size(&s->node, 0, (int)first + i), SHAPE(1));
  *result_of(s) = ir_concat(g, sizes, (size_t)count, 0);
  s->l->growth->holds_sizes[result_slot(s)] = true;
}

static void move_rule(growing_step *s) {
  apply_plainly(s);
  s->l->growth->is_zero_padded[result_slot(s)] = s->l->growth->is_zero_padded[input_slot(s, 0)];
}

// Exporters guard a softmax with Where(IsNaN(p), 0, p).
static void where_rule(growing_step *s) {
  double number;
  apply_plainly(s);
  s->l->growth->is_zero_padded[result_slot(s)] =
      s->l->growth->is_zero_padded[input_slot(s, 2)] &&
      ir_uniform_number(s->l->graph, onnx_input(&s->node, 1), &number) && number == 0;
}

// For each growing axis in turn, how many rows lie ahead of it.
static tn_shape rows_ahead(const tn_shape *shape, ir_axes axes) {
  tn_shape rows = {0};
  for (int axis = 0; axis < shape->rank; axis++)
    if (axes >> axis & 1) rows.dims[rows.rank++] = shape_span(shape, 0, axis);
  return rows;
}

static void reshape_rule(growing_step *s) {
  tn_shape before = rows_ahead(ir_shape(s->l->graph, onnx_input(&s->node, 0)), input_axes(s, 0));
  tn_shape after = rows_ahead(result_shape(s), growth_axes(s->l, result_slot(s)));
  if (!shape_equal(&before, &after)) refuse(s, "merges the axis of the past into an earlier one");
  move_rule(s);
}

static void concat_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  int last = s->node.input_count - 1, axis = onnx_axis(&s->node, "axis", 0, result_shape(s)->rank);
  int first = 0;
  while (first < last && !onnx_grows(&s->node, first, axis)) first++;
  if (first == last) {
    apply_plainly(s);
    return;
  }
  ir_value *parts = ARENA_NEW(g->memory, ir_value, last + 1);
  for (int i = 0; i <= last; i++) {
    parts[i] = onnx_input(&s->node, i);
    if (i > first && i < last && onnx_grows(&s->node, i, axis)) refuse(s, "joins several pasts");
  }
  parts[first] =
      onnx_append(&s->node, first, ir_concat(g, parts + first + 1, (size_t)(last - first), axis), axis);
  *result_of(s) = ir_concat(g, parts, (size_t)first + 1, axis);
}

static void range_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  ir_value start = ir_reshape(g, onnx_input(&s->node, 0), SCALAR_SHAPE);
  ir_value steps = ir_cast(g, ir_iota(g, result_shape(s)->dims[0]), ir_type(g, start));
  *result_of(s) = ir_add(g, start, ir_mul(g, steps, ir_reshape(g, onnx_input(&s->node, 2), SCALAR_SHAPE)));
}

static ir_value from_the_end(growing_step *s, ir_value place, int axis) {
  ir_graph *g = s->l->graph;
  place = ir_cast(g, place, TN_TYPE_I64);
  return ir_select(g, with(g, IR_LESS, place, 0), ir_add(g, place, onnx_true_size(&s->node, 0, axis)), place);
}

// A range whose start moves is a gather. The operator's own lowering takes the other axes.
static void slice_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  onnx_node *node = &s->node;
  if (!onnx_has_input(node, 1)) {
    if (input_axes(s, 0)) refuse(s, "cuts the past by attributes");
    apply_plainly(s);
    return;
  }
  ir_value x = onnx_input(node, 0), starts = s->saved[1].value;
  bool moves = growth_is_derived(s->l, input_slot(s, 1)), is_cut[TN_MAX_RANK] = {0};
  if (moves) replace_input(s, 1, growth_at_longest(s->l, input_slot(s, 1)));
  onnx_int_list firsts = onnx_known_ints(node, 1), steps = onnx_known_ints(node, 4);
  int axes[TN_MAX_RANK];
  if (!onnx_list_axes(node, onnx_known_ints(node, 3), firsts.count, ir_rank(g, x), axes)) return;
  for (size_t i = 0; i < firsts.count; i++) {
    int axis = axes[i];
    bool grows = onnx_grows(node, 0, axis);
    int64_t step = steps.count ? steps.items[i] : 1, count = result_shape(s)->dims[axis];
    if ((moves || grows) && step != 1) {
      refuse(s, "steps through the past");
      return;
    }
    int64_t at_first =
        ir_dim(s->l->growth->shortest.graph, s->l->growth->shortest.slots[input_slot(s, 0)].value, axis) -
        ONNX_SHORT_PAST;
    if (grows && !(growth_axes(s->l, result_slot(s)) >> axis & 1) && count > at_first && count > 1) {
      refuse(s, "keeps a window of the past");
      return;
    }
    is_cut[axis] = moves || (grows && firsts.items[i] < 0);
    if (!is_cut[axis]) continue;
    ir_value first = with(g, IR_MAX, from_the_end(s, item(g, starts, 0, (int64_t)i), axis), 0);
    x = ir_take(g, x, with(g, IR_MIN, ir_add(g, first, ir_iota(g, count)), (double)ir_dim(g, x, axis) - 1),
                axis);
  }
  for (size_t i = 0; i < firsts.count && x != s->saved[0].value; i++) {
    if (is_cut[axes[i]]) continue;
    int64_t size = ir_dim(g, x, axes[i]);
    if (steps.count && steps.items[i] != 1) {
      refuse(s, "steps through the past");
      return;
    }
    x = ir_narrow(g, x, axes[i], onnx_clamp_position(firsts.items[i], size, 0, size),
                  result_shape(s)->dims[axes[i]]);
  }
  if (x == s->saved[0].value)
    apply_plainly(s);
  else
    *result_of(s) = x;
  if (!moves) settle_sizes(s);
}

static void gather_rule(growing_step *s) {
  int axis = onnx_axis(&s->node, "axis", 0, ir_rank(s->l->graph, onnx_input(&s->node, 0)));
  if (onnx_grows(&s->node, 0, axis)) replace_input(s, 1, from_the_end(s, onnx_input(&s->node, 1), axis));
  bool has_fixed_places = ir_at(s->l->graph, onnx_input(&s->node, 1))->is_constant;
  apply_plainly(s);
  if (has_fixed_places) settle_sizes(s);
}

static void softmax_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  ir_value x = onnx_input(&s->node, 0);
  int rank = ir_rank(g, x), axis = onnx_axis(&s->node, "axis", s->node.opset < 13 ? 1 : -1, rank);
  ir_axes summed = input_axes(s, 0) & (s->node.opset < 13 ? onnx_axes_from(axis, rank) : 1u << axis);
  // Added, not chosen, since an attention takes that as its bias, and the padding is finite.
  for (int i = 0; i < rank; i++)
    if (summed >> i & 1)
      x = ir_add(g, x, kept_or(g, is_true_element(s, 0, i), ir_number_like(g, x, 0), -INFINITY));
  replace_input(s, 0, x);
  apply_plainly(s);
  s->l->growth->is_zero_padded[result_slot(s)] = summed && summed == input_axes(s, 0);
}

static void matmul_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  ir_value left = onnx_input(&s->node, 0);
  ir_axes summed = input_axes(s, 0) & 1u << (ir_rank(g, left) - 1);
  if (summed && !s->l->growth->is_zero_padded[input_slot(s, 0)]) {
    fill_padding(s, 0, summed, ir_number_like(g, left, 0));
    fill_padding(s, 1, 1u << max_i64(ir_rank(g, onnx_input(&s->node, 1)) - 2, 0), ir_number_like(g, left, 0));
  }
  apply_plainly(s);
}

// The padding that is not reduced over may as well be filled too.
static void reduce_rule(growing_step *s) {
  ir_graph *g = s->l->graph;
  const char *name = s->step->kind + strlen("Reduce");
  ir_combine combine = !strcmp(name, "Sum")   ? IR_COMBINE_SUM
                       : !strcmp(name, "Max") ? IR_COMBINE_MAX
                                              : IR_COMBINE_MIN;
  fill_padding(s, 0, input_axes(s, 0), ir_identity(g, ir_type(g, onnx_input(&s->node, 0)), combine));
  apply_plainly(s);
}

static void running_sum_rule(growing_step *s) {
  fill_padding(s, 0, input_axes(s, 0), ir_number_like(s->l->graph, onnx_input(&s->node, 0), 0));
  apply_plainly(s);
}

// The updates in the padding have places in the padding.
static void scatter_rule(growing_step *s) {
  if (input_axes(s, 2) && !growth_is_derived(s->l, input_slot(s, 1)) &&
      !ir_at(s->l->graph, onnx_input(&s->node, 1))->is_constant)
    refuse(s, "scatters the past to places that data gives");
  apply_plainly(s);
}

static void branch_rule(growing_step *s) {
  if (!ir_at(s->l->graph, onnx_input(&s->node, 0))->is_constant)
    refuse(s, "branches on data or on the length");
  apply_plainly(s);
}

static const growth_rule rules[] = {
    {"Abs Add And BitwiseAnd BitwiseNot BitwiseOr Ceil Clip Cos Div Equal Erf Exp Floor Gelu Greater "
     "GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round "
     "Sigmoid Sign Sin Sqrt Sub Sum Tanh Trilu Xor Attention",
     apply_plainly},
    {"Cast CastLike Dropout Identity Squeeze Transpose Unsqueeze", move_rule},
    {"ConstantOfShape", apply_plainly, 1 << 0},
    {"Expand", apply_plainly, 1 << 1},
    {"com.microsoft.GroupQueryAttention", apply_plainly, 1 << 6},
    {"Flatten Reshape", reshape_rule, 1 << 1},
    {"Concat", concat_rule},
    {"CumSum", running_sum_rule},
    {"Gather", gather_rule},
    {"If", branch_rule},
    {"MatMul", matmul_rule},
    {"Range", range_rule},
    {"ReduceMax ReduceMin ReduceSum", reduce_rule},
    {"ScatterND", scatter_rule},
    {"Shape", shape_rule},
    {"Slice", slice_rule, 1 << 2},
    {"Softmax", softmax_rule},
    {"Where", where_rule},
};

static bool has_even_growth(const lowering *l, slot_id id) {
  const growth *sizes = l->growth;
  const tn_shape *least = ir_shape(sizes->shortest.graph, sizes->shortest.slots[id].value),
                 *most = ir_shape(sizes->longest.graph, sizes->longest.slots[id].value);
  bool is_even = least->rank == most->rank;
  for (int axis = 0; axis < most->rank; axis++)
    is_even &=
        most->dims[axis] >= least->dims[axis] && (most->dims[axis] - least->dims[axis]) % sizes->span == 0;
  return is_even;
}

static void apply_rule(growing_step *s, const growth_rule *rule) {
  lowering *l = s->l;
  s->saved = ARENA_NEW(l->graph->memory, onnx_value, s->node.input_count);
  for (int i = 0; i < s->node.input_count; i++) s->saved[i] = onnx_read_slot(l, input_slot(s, i));
  for (int i = 0; i < s->node.input_count; i++)
    if (i < 32 && rule->sizes >> i & 1 && growth_is_derived(l, input_slot(s, i)))
      replace_input(s, i, growth_at_longest(l, input_slot(s, i)));
  rule->apply(s);
  for (int i = 0; i < s->node.input_count; i++) l->slots[input_slot(s, i)] = s->saved[i];
}

void growth_apply_step(lowering *l, const program_step *step) {
  onnx_binding binding = {l, step};
  growing_step s = {
      l,
      step,
      {l->graph, step->kind, step->opset, 0, (int)step->inputs.count, (int)step->outputs.count, &binding}};
  bool grows = false, is_derived = false;
  for (size_t i = 0; i < step->reads.count; i++) {
    grows |= growth_axes(l, step->reads.items[i]) != 0;
    is_derived |= growth_is_derived(l, step->reads.items[i]);
  }
  for (size_t i = 0; i < step->outputs.count; i++) {
    if (!has_even_growth(l, step->outputs.items[i])) {
      refuse(&s, "gives a size that does not keep pace with the past, as a window or a table that is shorter "
                 "than the capacity does");
      return;
    }
    grows |= growth_axes(l, step->outputs.items[i]) != 0;
  }
  const growth_rule *rule = rules;
  while (rule < rules + COUNT_OF(rules) && onnx_word_index(rule->kinds, step->kind) < 0) rule++;
  bool has_rule = rule < rules + COUNT_OF(rules) && !extension_takes(l->request->extension, step->kind);
  if (has_rule && (grows || is_derived))
    apply_rule(&s, rule);
  else if (grows)
    refuse(&s, "reads the past");
  else
    apply_plainly(&s);
}
