#include "graphs.h"

#include "base/type.h"
#include "units/cpu/portable/cpu.h"

#include <math.h>
#include <string.h>

// What fed_input was given, by the address of the input's node.
static hash_table fed;

typedef struct test_run {
  const graph_test *test;
  arena memory;
} test_run;

static tn_status run_guarded(void *context) {
  test_run *run = context;
  fed = (hash_table){.memory = &run->memory};
  run->test->run(ir_graph_create(&run->memory, cpu_folder(NULL)));
  return TN_OK;
}

void graph_test_run(void **state) {
  test_run run = {*state};
  tn_status status = arena_guard(run_guarded, &run);
  arena_free(&run.memory);
  assert_int_equal(status, TN_OK);
}

ir_graph *another_graph(const ir_graph *g) { return ir_graph_create(g->memory, g->folder); }

static void assert_ok(tn_status status) {
  if (status != TN_OK) fail_msg("%s", tn_last_error());
}

int64_t random_between(uint64_t *state, int64_t low, int64_t high) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)(*state >> 33) % (high - low + 1);
}

static void *random_elements(ir_graph *g, tn_type type, int64_t count, uint64_t seed, double largest) {
  char *elements = arena_alloc(g->memory, (size_t)count, tn_type_size(type));
  for (int64_t i = 0; i < count; i++) {
    double number = type_is_float(type) ? largest * (double)random_between(&seed, -1000, 1000) / 1000
                                        : (double)random_between(&seed, 0, 1);
    type_convert(type, elements + (size_t)i * tn_type_size(type), TN_TYPE_F64, &number, 1);
  }
  return elements;
}

static hash128 address_key(const ir_node *node) { return (hash128){(uintptr_t)node / sizeof *node, 1}; }

ir_value float_input(ir_graph *g, const tn_shape *shape) { return ir_input(g, "x", TN_TYPE_F32, shape); }

ir_value fed_input(ir_graph *g, tn_type type, const tn_shape *shape, const void *elements) {
  ir_value v = ir_input(g, "x", type, shape);
  void *copy = arena_copy(g->memory, elements, (size_t)shape_elements(shape) * tn_type_size(type));
  hash_table_set(&fed, address_key(ir_at(g, v)), (uintptr_t)copy);
  return v;
}

ir_value float_weights(ir_graph *g, const tn_shape *shape) {
  return ir_constant_borrowed(
      g, TN_TYPE_F32, shape,
      random_elements(g, TN_TYPE_F32, shape_elements(shape), 1000 + g->nodes.count, 0.5));
}

ir_value with_number(ir_graph *g, ir_scalar scalar, ir_value x, double number) {
  return ir_binary(g, scalar, x, ir_number_like(g, x, number));
}

ir_value dense_layer(ir_graph *g, ir_value x, int64_t width) {
  ir_value product =
      ir_matmul(g, x, ir_cast(g, float_weights(g, SHAPE(ir_dim(g, x, -1), width)), ir_type(g, x)));
  return ir_add(g, product, ir_cast(g, float_weights(g, SHAPE(width)), ir_type(g, x)));
}

static const void *evaluate_node(ir_graph *g, ir_value v, const void *const *data) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_CONSTANT) return node->data;
  if (node->op == IR_INPUT) {
    const void *given = (const void *)hash_table_get(&fed, address_key(node));
    return given ? given : random_elements(g, node->type, ir_elements(g, v), node->input + 1, 2);
  }
  const void *operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) operands[i] = data[node->operands[i]];
  void *result = arena_alloc(g->memory, (size_t)ir_elements(g, v), tn_type_size(node->type));
  assert_ok(g->folder.fold(g->folder.context, g, v, operands, result));
  return result;
}

const double *evaluate(ir_graph *g, ir_value v) {
  assert_ok(g->status);
  bool *needed = ARENA_NEW(g->memory, bool, v + 1);
  needed[v] = true;
  for (ir_value at = v; at > IR_NONE; at--)
    for (int i = 0; needed[at] && i < ir_at(g, at)->operand_count; i++)
      needed[ir_at(g, at)->operands[i]] = true;
  const void **data = ARENA_NEW(g->memory, const void *, v + 1);
  for (ir_value at = 1; at <= v; at++)
    if (needed[at]) data[at] = evaluate_node(g, at, data);
  double *result = ARENA_NEW(g->memory, double, ir_elements(g, v));
  type_convert(TN_TYPE_F64, result, ir_type(g, v), data[v], (size_t)ir_elements(g, v));
  return result;
}

void assert_elements(const double *actual, const double *expected, int64_t count, double tolerance) {
  double largest = 0;
  for (int64_t i = 0; i < count; i++)
    if (isfinite(expected[i])) largest = fmax(largest, fabs(expected[i]));
  for (int64_t i = 0; i < count; i++) {
    bool is_same = actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i]));
    if (!is_same && !(fabs(actual[i] - expected[i]) <= tolerance * largest))
      fail_msg("element %lld is %.9g, not %.9g", (long long)i, actual[i], expected[i]);
  }
}

void assert_refused(const ir_graph *g, const char *words) {
  assert_int_not_equal(g->status, TN_OK);
  if (!strstr(tn_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", tn_last_error(), words);
}

compile_options device_options(tn_precision precision) {
  plan_target target = {.units = TN_UNIT_GPU | TN_UNIT_MATRIX,
                        .gpu_types = IR_ANY_TYPE,
                        .gpu_attention_width = 128,
                        .gpu_fp64_scalars = UINT64_MAX};
  return (compile_options){.target = target, .precision = precision};
}

plan *compile_with(ir_graph *g, const compile_options *options) {
  plan *p = NULL;
  assert_ok(compile_graph(g, options, &p));
  return p;
}

plan *compile_checked(ir_graph *g, ir_value v, tn_precision precision) {
  ir_output(g, "y", v);
  assert_ok(g->status);
  const ir_port *before = arena_copy(g->memory, g->outputs.items, g->outputs.count * sizeof *before);
  compile_options options = device_options(precision);
  plan *p = compile_with(g, &options);
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value old = before[i].value, now = g->outputs.items[i].value;
    assert_int_equal(ir_type(g, now), ir_type(g, old));
    assert_true(shape_equal(ir_shape(g, now), ir_shape(g, old)));
    double tolerance = ir_type(g, old) == TN_TYPE_F16 ? 1e-2 : type_is_float(ir_type(g, old)) ? 1e-5 : 0;
    assert_elements(evaluate(g, now), evaluate(g, old), ir_elements(g, old), tolerance);
  }
  return p;
}

// The first live node from `first` on that is not constant and has this op, and this scalar if it is a map.
static ir_value next_node(const ir_graph *g, ir_value first, ir_op op, ir_scalar scalar) {
  const uint32_t *uses = ir_count_uses(g, g->memory);
  for (ir_value v = first; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (uses[v] && !node->is_constant && node->op == op && (op != IR_MAP || node->scalar == scalar)) return v;
  }
  return IR_NONE;
}

static int count_nodes(const ir_graph *g, ir_op op, ir_scalar scalar) {
  int count = 0;
  for (ir_value v = next_node(g, 1, op, scalar); v != IR_NONE; v = next_node(g, v + 1, op, scalar)) count++;
  return count;
}

int count_op(const ir_graph *g, ir_op op) { return count_nodes(g, op, IR_COPY); }
int count_map(const ir_graph *g, ir_scalar scalar) { return count_nodes(g, IR_MAP, scalar); }

const ir_node *find_op(const ir_graph *g, ir_op op) {
  ir_value v = next_node(g, 1, op, IR_COPY);
  assert_int_not_equal(v, IR_NONE);
  return ir_at(g, v);
}

int count_steps(const plan *p, tn_unit unit) {
  int count = 0;
  for (size_t i = 0; i < p->steps.count; i++) count += p->steps.items[i].unit == unit;
  return count;
}

int count_barriers(const plan *p) {
  int count = 0;
  for (size_t i = 0; i < p->steps.count; i++) count += p->steps.items[i].barrier;
  return count;
}
