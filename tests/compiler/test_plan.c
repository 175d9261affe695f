// Outputs, barriers and the heap, and the verifier that proves them.
#include "graphs.h"

#include "plan/lifetime.h"

#include <string.h>

static plan *compile_output(ir_graph *g, ir_value v) {
  ir_output(g, "y", v);
  compile_options options = device_options(TN_PRECISION_MODEL);
  return compile_with(g, &options);
}

// A step of its own, which no rewrite removes or merges.
static ir_value step_on(ir_graph *g, ir_value x) { return ir_softmax(g, x, -1, false); }

// A step that reads `x` and writes this many elements.
static ir_value resized(ir_graph *g, ir_value x, int64_t elements) {
  return ir_matmul(g, x, float_input(g, SHAPE(ir_dim(g, x, -1), elements)));
}

static plan *compile_chain(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 1024));
  for (int i = 0; i < 4; i++) x = step_on(g, x);
  return compile_output(g, x);
}

static plan_tensor *written_by(const plan *p, size_t step) { return p->tensor_of[p->steps.items[step].root]; }

static void assert_heap_is_tight(const plan *p) {
  plan_lifetimes lives = plan_find_lifetimes(p, p->graph->memory);
  double ratio = (double)p->heap_bytes / (double)plan_largest_live_set(&lives);
  if (ratio < 1 || ratio > 1.15) fail_msg("the heap is %.3f times the largest live set", ratio);
}

static void assert_unsound(const plan *p, const char *words) {
  assert_int_not_equal(plan_verify(p, p->graph->memory), TN_OK);
  if (!strstr(tn_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", tn_last_error(), words);
}

static void strides_put_the_inner_axis_last(ir_graph *g) {
  (void)g;
  int64_t strides[TN_MAX_RANK];
  assert_int_equal(plan_strides(SHAPE(2, 3, 4, 5), (plan_layout){1, 8}, strides), 320);
  assert_memory_equal(strides, ((int64_t[]){160, 1, 40, 8}), 4 * sizeof *strides);
  assert_int_equal(plan_strides(SHAPE(2, 3), plan_dense_layout(SHAPE(2, 3)), strides), 6);
  assert_int_equal(plan_strides(SCALAR_SHAPE, plan_dense_layout(SCALAR_SHAPE), strides), 1);
}

static void each_output_has_a_tensor_of_its_own(ir_graph *g) {
  for (int on_device = 0; on_device < 2; on_device++) {
    ir_graph *h = another_graph(g);
    ir_value x = float_input(h, SHAPE(3)), y = step_on(h, x);
    const ir_value outputs[] = {x, y, y, float_weights(h, SHAPE(3)), ir_narrow(h, x, 0, 0, 0)};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) ir_output(h, "y", outputs[i]);
    compile_options options = device_options(TN_PRECISION_MODEL);
    if (!on_device) options.target.units = TN_UNIT_CPU;
    plan *p = compile_with(h, &options);
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
      assert_false(ir_at(h, h->outputs.items[i].value)->is_constant);
      assert_int_equal(p->tensor_of[h->outputs.items[i].value]->binding, i);
    }
    for (size_t i = 0; i < p->steps.count; i++)
      assert_int_not_equal(p->steps.items[i].root, h->outputs.items[4].value);
  }
}

static void a_chain_needs_two_tensors_and_a_barrier_for_each_link(ir_graph *g) {
  plan *p = compile_chain(g);
  assert_int_equal(count_barriers(p), 3);
  assert_int_equal(p->heap_bytes, 2 * 4096);
}

static void the_verifier_finds_a_missing_barrier(ir_graph *g) {
  plan *p = compile_chain(g);
  p->steps.items[2].barrier = false;
  assert_unsound(p, "step 2: no barrier");
}

static void the_verifier_finds_an_overlap(ir_graph *g) {
  plan *p = compile_chain(g);
  p->heap_bytes = 1 << 20;
  written_by(p, 0)->offset = 0;
  written_by(p, 1)->offset = 8192;
  written_by(p, 2)->offset = 8192 - 4096;
  assert_int_equal(plan_verify(p, g->memory), TN_OK);
  written_by(p, 2)->offset += PLAN_ALIGNMENT;
  assert_unsound(p, "overlaps");
  written_by(p, 2)->offset = 8192 + 4096 - PLAN_ALIGNMENT;
  assert_unsound(p, "overlaps");
}

static void the_verifier_finds_bytes_reused_while_a_step_may_still_read_them(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 64));
  ir_output(g, "first", step_on(g, step_on(g, x)));
  plan *p = compile_output(g, step_on(g, step_on(g, float_input(g, SHAPE(1, 64)))));
  // One branch after the other, through the same bytes.
  const plan_step *old = arena_copy(g->memory, p->steps.items, 4 * sizeof *old);
  size_t reader = old[2].reads[0] == old[0].root ? 2 : 3;
  const plan_step steps[] = {old[0], old[reader], old[1], old[5 - reader]};
  for (size_t i = 0; i < 4; i++) {
    p->steps.items[i] = steps[i];
    p->steps.items[i].barrier = i > 0;
  }
  written_by(p, 2)->offset = written_by(p, 0)->offset;
  assert_int_equal(plan_verify(p, g->memory), TN_OK);
  p->steps.items[2].barrier = false;
  assert_unsound(p, "overlaps");
}

static void the_verifier_finds_broken_steps_and_tensors(ir_graph *g) {
  plan *p = compile_chain(another_graph(g));
  p->steps.items[1].read_count = 0;
  assert_unsound(p, "does not list it");
  p = compile_chain(another_graph(g));
  p->steps.items[0] = p->steps.items[1];
  assert_unsound(p, "before that is written");
  p = compile_chain(another_graph(g));
  p->steps.count--;
  assert_unsound(p, "no step writes output 0");
  p = compile_chain(another_graph(g));
  p->heap_bytes--;
  assert_unsound(p, "outside the heap");
  p = compile_chain(another_graph(g));
  written_by(p, 0)->bytes--;
  assert_unsound(p, "fewer bytes");
}

static void independent_branches_share_their_barriers(ir_graph *g) {
  ir_value branches[4];
  for (int i = 0; i < 4; i++) branches[i] = step_on(g, step_on(g, step_on(g, float_input(g, SHAPE(1, 64)))));
  plan *p = compile_output(g, ir_concat(g, branches, 4, 0));
  assert_int_equal(p->steps.count, 13);
  assert_int_equal(count_barriers(p), 3);
}

static void large_side_branches_wait_until_they_are_needed(ir_graph *g) {
  enum { LARGE = 1 << 20, LAYERS = 8 };
  ir_value x = float_input(g, SHAPE(1, 8)), sides[LAYERS];
  for (int i = 0; i < LAYERS; i++) sides[i] = step_on(g, float_input(g, SHAPE(8, LARGE / 8)));
  for (int i = 0; i < LAYERS; i++) x = resized(g, ir_matmul(g, x, sides[i]), 8);
  assert_true(compile_output(g, x)->heap_bytes < sizeof(float) * LARGE * 3 / 2);
}

// Its values have up to 16 KiB, and the parts of their sums more.
static ir_value add_random_skips(ir_graph *g, uint64_t *seed) {
  ir_value values[120] = {float_input(g, SHAPE(1, 64))};
  for (int64_t i = 1; i < 120; i++) {
    ir_value skip = values[random_between(seed, i > 10 ? i - 10 : 0, i - 1)];
    ir_value both = ir_concat(g, (ir_value[]){values[i - 1], skip}, 2, 1);
    values[i] = resized(g, both, 64 * random_between(seed, 1, 64));
  }
  return values[119];
}

static void the_heap_is_close_to_the_largest_live_set(ir_graph *g) {
  uint64_t seed = 7;
  for (int trial = 0; trial < 40; trial++) {
    ir_graph *h = another_graph(g);
    assert_heap_is_tight(compile_output(h, add_random_skips(h, &seed)));
  }
}

static void no_tensor_lies_across_two_pieces_of_the_heap(ir_graph *g) {
  uint64_t seed = 11;
  for (uint64_t piece = 16384; piece < 32768; piece += 2048) {
    ir_graph *h = another_graph(g);
    ir_output(h, "y", add_random_skips(h, &seed));
    compile_options options = device_options(TN_PRECISION_MODEL);
    options.target.gpu_piece_bytes = piece;
    plan *p = compile_with(h, &options);
    plan_lifetimes lives = plan_find_lifetimes(p, h->memory);
    assert_true(p->heap_bytes > piece && p->heap_bytes < plan_largest_live_set(&lives) * 3 / 2);
    for (size_t i = 0; i < lives.count; i++) {
      const plan_tensor *tensor = lives.items[i].tensor;
      if (tensor->bytes <= piece)
        assert_int_equal(tensor->offset / piece, (tensor->offset + tensor->bytes - 1) / piece);
    }
    p->piece_bytes += PLAN_ALIGNMENT;
    assert_unsound(p, "across two pieces");
  }
}

// A chain after a product may end at the bool itself, or past it, as its length decides.
static void a_device_without_bools_stores_words_for_them(ir_graph *g) {
  for (int length = 43; length < 49; length++) {
    ir_graph *h = another_graph(g);
    ir_value x = resized(h, float_input(h, SHAPE(1, 8)), 8), y = float_input(h, SHAPE(4, 8));
    for (int i = 0; i < length; i++) x = ir_unary(h, IR_SIN, x);
    ir_value is_low = ir_less(h, x, ir_number_like(h, x, 0));
    ir_output(h, "y", ir_select(h, is_low, y, step_on(h, y)));
    ir_output(h, "z", step_on(h, ir_select(h, is_low, y, ir_unary(h, IR_EXP, y))));
    compile_options options = device_options(TN_PRECISION_MODEL);
    options.target.gpu_types &= ~(1U << TN_TYPE_BOOL);
    const plan *p = compile_with(h, &options);
    int words = 0;
    for (size_t i = 0; i < p->tensors.count; i++) {
      assert_int_not_equal(p->tensors.items[i]->type, TN_TYPE_BOOL);
      words += p->tensors.items[i]->type == TN_TYPE_U32;
    }
    assert_int_equal(words, 1);
  }
}

// Each would take minutes if a pass were quadratic, and overflow the stack if one recursed.
static void a_deep_graph_compiles(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 64));
  for (int i = 0; i < 100000; i++) x = step_on(g, x);
  assert_int_equal(compile_output(g, x)->heap_bytes, 2 * PLAN_ALIGNMENT);
}

static void a_graph_with_very_many_live_tensors_compiles(ir_graph *g) {
  enum { COUNT = 50000 };
  ir_value *skips = ARENA_NEW(g->memory, ir_value, COUNT), x = float_input(g, SHAPE(1, 64));
  for (int i = 0; i < COUNT; i++) x = skips[i] = step_on(g, x);
  for (int i = 0; i < COUNT; i++) x = step_on(g, ir_add(g, x, skips[i * 7919 % COUNT]));
  plan *p = compile_output(g, x);
  assert_heap_is_tight(p);
}

static void the_trace_shows_the_graph_and_the_plan(ir_graph *g) {
  ir_begin_layer(g, "two\nlines", "Softmax");
  ir_output(g, "y", step_on(g, float_input(g, SHAPE(2, 3))));
  compile_options options = device_options(TN_PRECISION_MODEL);
  options.trace = &(text){.memory = g->memory};
  compile_with(g, &options);
  assert_non_null(strstr(text_string(options.trace), "%2 = softmax %1 {1 0} : fp32[2, 3]  # two?lines\n"));
  assert_non_null(strstr(text_string(options.trace), "step 0 on gpu: %3 from %1 by [softmax] copy\n"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(strides_put_the_inner_axis_last),
      GRAPH_TEST(each_output_has_a_tensor_of_its_own),
      GRAPH_TEST(a_chain_needs_two_tensors_and_a_barrier_for_each_link),
      GRAPH_TEST(the_verifier_finds_a_missing_barrier),
      GRAPH_TEST(the_verifier_finds_an_overlap),
      GRAPH_TEST(the_verifier_finds_bytes_reused_while_a_step_may_still_read_them),
      GRAPH_TEST(the_verifier_finds_broken_steps_and_tensors),
      GRAPH_TEST(independent_branches_share_their_barriers),
      GRAPH_TEST(large_side_branches_wait_until_they_are_needed),
      GRAPH_TEST(the_heap_is_close_to_the_largest_live_set),
      GRAPH_TEST(no_tensor_lies_across_two_pieces_of_the_heap),
      GRAPH_TEST(a_device_without_bools_stores_words_for_them),
      GRAPH_TEST(a_deep_graph_compiles),
      GRAPH_TEST(a_graph_with_very_many_live_tensors_compiles),
      GRAPH_TEST(the_trace_shows_the_graph_and_the_plan),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
