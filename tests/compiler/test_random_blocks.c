// Seeded programs of nested branches, loops and assignments. Each is built as a graph, and also followed in
// plain C, which gives the expected values. TENON_MORE_SEEDS=N runs N times as many.
#include "plans.h"

#include <stdlib.h>
#include <string.h>

enum { WIDTH = 6, LOCALS = 4, VARIABLES = 3, NAMES = LOCALS + VARIABLES, MASK = 1023, MOST_TRIPS = 5 };

typedef enum kind {
  COPY,
  ADD,
  ADD_FLIPPED,
  ADD_TOTAL,
  PUT,
  BRANCH,
  COUNTED,
  COUNTED_BY_DATA,
  WHILE,
  DO_WHILE,
  KINDS
} kind;

// `to` takes a function of `a` and `b`. A block tests `a`; a loop adds its trip to `to`, and the sum of its
// stack of `b` to `to` after it.
typedef struct statement {
  kind kind;
  int to, a, b, trips;
  bool stacks;
  struct statement *next, *bodies[2];
} statement;

static statement *random_statements(arena *memory, uint64_t *seed, int depth) {
  statement *first = NULL;
  for (int64_t count = random_between(seed, 1, 4); count > 0; count--) {
    statement *s = ARENA_NEW(memory, statement, 1);
    s->kind =
        (kind)random_between(seed, 0, depth < 3 ? KINDS - 1 - (random_between(seed, 0, depth) ? 4 : 0) : PUT);
    s->to = (int)random_between(seed, 0, NAMES - 1);
    s->a = random_between(seed, 0, 1) ? s->to : (int)random_between(seed, 0, NAMES - 1);
    s->b = (int)random_between(seed, 0, NAMES - 1);
    s->trips = (int)random_between(seed, 0, MOST_TRIPS);
    s->stacks = random_between(seed, 0, 1);
    for (int side = 0; side < (s->kind == BRANCH ? 2 : s->kind > BRANCH); side++)
      s->bodies[side] = random_statements(memory, seed, depth + 1);
    s->next = first;
    first = s;
  }
  return first;
}

typedef int32_t vector[WIDTH];

static int32_t total(const vector x) { return x[0] + x[1] + x[2] + x[3] + x[4] + x[5]; }

static void follow(const statement *s, vector *x);

static void follow_loop(const statement *s, vector *x) {
  int count = s->kind == COUNTED_BY_DATA ? (total(x[s->a]) & 7) - 2 : s->trips, trip = 0;
  bool going = s->kind != WHILE || (total(x[s->a]) & 3);
  vector sum = {0};
  for (; going && trip < count; trip++) {
    follow(s->bodies[0], x);
    for (int i = 0; i < WIDTH && s->stacks; i++) sum[i] += x[s->b][i] * (trip + 1);
    for (int i = 0; i < WIDTH && s->stacks; i++) x[s->to][i] += trip;
    going = s->kind == COUNTED || (total(x[s->a]) & 3);
  }
  for (int i = 0; i < WIDTH && s->stacks; i++)
    x[s->to][i] = (x[s->to][i] + sum[i] + trip + 100 * !going) & MASK;
}

static void follow(const statement *s, vector *x) {
  for (; s; s = s->next) {
    if (s->kind == BRANCH) follow(s->bodies[total(x[s->a]) & 1], x);
    if (s->kind > BRANCH) follow_loop(s, x);
    if (s->kind >= BRANCH) continue;
    const int32_t *a = x[s->a], *b = x[s->b];
    vector y;
    for (int i = 0; i < WIDTH; i++) {
      int32_t term = s->kind == ADD ? b[i] : s->kind == ADD_FLIPPED ? b[WIDTH - 1 - i] : total(b);
      y[i] = s->kind == COPY || s->kind == PUT ? a[i] : (a[i] + term + 1) & MASK;
    }
    if (s->kind == PUT) y[b[0] & 3] = b[1];
    memcpy(x[s->to], y, sizeof y);
  }
}

// Locals are values, and the other names are variables.
typedef struct names {
  ir_value of[NAMES];
} names;

static ir_value get(ir_graph *g, const names *x, int name) {
  return name < LOCALS ? x->of[name] : ir_read(g, x->of[name]);
}

static void set(ir_graph *g, names *x, int name, ir_value v) {
  if (name < LOCALS)
    x->of[name] = v;
  else
    ir_assign(g, x->of[name], v);
}

static ir_value sum_of(ir_graph *g, ir_value v) { return ir_reduce(g, v, IR_COMBINE_SUM, 1); }

static ir_value has_bits(ir_graph *g, const names *x, int name, int bits) {
  return ir_cast(g, with_number(g, IR_AND, sum_of(g, get(g, x, name)), bits), TN_TYPE_BOOL);
}

static void build(ir_graph *g, const statement *s, names *x);

static void build_branch(ir_graph *g, const statement *s, names *x) {
  names sides[] = {*x, *x};
  ir_begin_if(g, has_bits(g, x, s->a, 1));
  build(g, s->bodies[1], &sides[1]);
  ir_begin_else(g, sides[1].of, LOCALS);
  build(g, s->bodies[0], &sides[0]);
  ir_end_if(g, sides[0].of, LOCALS, x->of);
}

static void use_stack(ir_graph *g, const statement *s, names *x, ir_loop_results loop) {
  ir_value weights =
      with_number(g, IR_ADD, ir_cast(g, ir_iota(g, ir_dim(g, loop.stacks[0], 0)), TN_TYPE_I32), 1);
  ir_value sum = ir_squeeze(g, sum_of(g, ir_mul(g, loop.stacks[0], ir_unsqueeze(g, weights, 1))), 1);
  ir_value ending = ir_add(g, ir_cast(g, loop.trips, TN_TYPE_I32),
                           with_number(g, IR_MUL, ir_cast(g, loop.stopped, TN_TYPE_I32), 100));
  set(g, x, s->to, with_number(g, IR_AND, ir_add(g, ir_add(g, get(g, x, s->to), sum), ending), MASK));
}

static void build_loop(ir_graph *g, const statement *s, names *x) {
  ir_loop_head head = {
      .count = ir_integer(g, TN_TYPE_I64, s->trips), .initial = x->of, .carried_count = LOCALS};
  if (s->kind == WHILE) head.enter = has_bits(g, x, s->a, 3);
  if (s->kind == COUNTED_BY_DATA) {
    head.count = with_number(g, IR_SUB, with_number(g, IR_AND, sum_of(g, get(g, x, s->a)), 7), 2);
    head.bound = s->stacks || s->trips % 2 ? MOST_TRIPS : 0;
  }
  names inner = *x;
  ir_value trip = ir_begin_loop(g, &head, inner.of);
  build(g, s->bodies[0], &inner);
  ir_value row = get(g, &inner, s->b);
  if (s->stacks) set(g, &inner, s->to, ir_add(g, get(g, &inner, s->to), ir_cast(g, trip, TN_TYPE_I32)));
  ir_value again = s->kind == COUNTED ? IR_NONE : has_bits(g, &inner, s->a, 3);
  ir_loop_results loop = ir_end_loop(g, &(ir_loop_tail){again, inner.of, &row, s->stacks});
  memcpy(x->of, loop.finals, LOCALS * sizeof *x->of);
  if (s->stacks) use_stack(g, s, x, loop);
}

// Half of them go through another shape.
static ir_value put(ir_graph *g, ir_value a, ir_value b) {
  int axis = a % 2;
  ir_value data = axis ? ir_unsqueeze(g, a, 0) : a, row = axis ? ir_unsqueeze(g, b, 0) : b;
  ir_value index = with_number(g, IR_AND, ir_narrow(g, row, axis, 0, 1), 3);
  return ir_reshape(g, ir_scatter(g, data, index, ir_narrow(g, row, axis, 1, 1), axis, IR_COMBINE_REPLACE),
                    SHAPE(WIDTH));
}

static ir_value compute(ir_graph *g, kind what, ir_value a, ir_value b) {
  if (what == COPY) return a;
  if (what == PUT) return put(g, a, b);
  ir_value term = what == ADD ? b : what == ADD_FLIPPED ? ir_flip(g, b, 0) : sum_of(g, b);
  return with_number(g, IR_AND, with_number(g, IR_ADD, ir_add(g, a, term), 1), MASK);
}

static void build(ir_graph *g, const statement *s, names *x) {
  for (; s; s = s->next) {
    if (s->kind == BRANCH) build_branch(g, s, x);
    if (s->kind > BRANCH) build_loop(g, s, x);
    if (s->kind < BRANCH) set(g, x, s->to, compute(g, s->kind, get(g, x, s->a), get(g, x, s->b)));
  }
}

// Odd seeds leave some locals unused, so that parts of blocks are dead.
static ir_graph *build_program(const ir_graph *like, const statement *program, int outputs) {
  ir_graph *g = another_graph(like);
  names x;
  for (int i = 0; i < NAMES; i++)
    x.of[i] = i < LOCALS ? ir_input(g, "x", TN_TYPE_I32, SHAPE(WIDTH))
                         : ir_variable(g, i - LOCALS, TN_TYPE_I32, SHAPE(WIDTH));
  build(g, program, &x);
  for (int i = 0; i < outputs; i++) ir_output(g, "y", x.of[i]);
  return g;
}

static void check_programs(ir_graph *like, test_side side, uint64_t first, uint64_t count) {
  const char *more = getenv("TENON_MORE_SEEDS");
  count *= more ? strtoull(more, NULL, 10) : 1;
  test_plan **plans = ARENA_NEW(like->memory, test_plan *, count); // they share shaders while they live
  for (uint64_t number = first; number < first + count; number++) {
    uint64_t seed = number;
    const statement *program = random_statements(like->memory, &seed, 0);
    int outputs = number % 2 ? 1 : LOCALS;
    test_plan *t = plans[number - first] =
        test_plan_create(build_program(like, program, outputs), side, TN_PRECISION_FP32);
    for (int run = 0; run < 3 && side != PLANNED_ONLY; run++) {
      vector x[NAMES], expected[NAMES], y[LOCALS];
      for (int i = 0; i < NAMES * WIDTH; i++)
        x[i / WIDTH][i % WIDTH] = (int32_t)random_between(&seed, 0, MASK);
      memcpy(expected, x, sizeof x);
      follow(program, expected);
      test_data data = {{x[0], x[1], x[2], x[3]}, {y[0], y[1], y[2], y[3]}, {x[4], x[5], x[6]}};
      if (test_plan_run(t, &data) != TN_OK) fail_msg("program %d: %s", (int)number, tn_last_error());
      if (memcmp(y, expected, outputs * sizeof(vector)) != 0 ||
          memcmp(x + LOCALS, expected + LOCALS, VARIABLES * sizeof(vector)) != 0)
        fail_msg("program %d gives wrong values", (int)number);
    }
  }
  for (size_t i = 0; i < count; i++) test_plan_destroy(plans[i]);
}

static void programs_run_on_the_cpu(ir_graph *g) { check_programs(g, ON_CPU, 0, 500); }
static void programs_have_sound_plans_for_a_device(ir_graph *g) { check_programs(g, PLANNED_ONLY, 0, 500); }
static void programs_run_on_the_gpu(ir_graph *g) { check_programs(g, ON_GPU, 0, 10); }
static void programs_run_in_steps(ir_graph *g) { check_programs(g, ON_GPU_IN_STEPS, 1000, 40); }
static void programs_run_without_conditional_rendering(ir_graph *g) {
  check_programs(g, ON_GPU_INDIRECT, 2000, 20);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(programs_run_on_the_cpu),
      GRAPH_TEST(programs_have_sound_plans_for_a_device),
      GRAPH_TEST(programs_run_on_the_gpu),
      GRAPH_TEST(programs_run_in_steps),
      GRAPH_TEST(programs_run_without_conditional_rendering),
  };
  return cmocka_run_group_tests(tests, NULL, release_test_devices);
}
