#include "plan.h"

#include "base/number.h"
#include "base/type.h"
#include "compiler/compile.h"
#include "harness.h"
#include "ir/build.h"
#include "runtime/placement/placement.h"
#include "units/cpu/fast/fast.h"
#include "units/vulkan/kernels/loop.h"

#include <tenon/ports.h>

#include <string.h>

enum { MOST_QUESTIONS = 3, MOST_KERNELS = 12, MOST_RUN_ELEMENTS = 20000, RUN_NANOSECONDS = 5000000 };

const tn_limits fuzz_limits = {
    sizeof(tn_limits),    .expanded_nodes = 500,   .unrolled_nodes = 500, .elements = (uint64_t)1 << 48,
    .unrolled_trips = 40, .folded_bytes = 1 << 16, .host_bytes = 4 << 20};

#define ANY_DEVICE .max_groups = {65535, 65535, 65535}, .storage8 = true, .storage16 = true, .int64 = true
#define MATRICES(m) .float16 = true, .matrix_m = (m), .matrix_n = 16, .matrix_k = 16, .max_invocations = 1024

static const vulkan_caps devices[] = {
    {ANY_DEVICE, MATRICES(16), .float64 = true, .integer_dot = true, .preserves_specials32 = true,
     .subgroup_size = 32, .matrix8_m = 16, .matrix8_n = 16, .matrix8_k = 32, .shared_bytes = 49152,
     .core_shared_bytes = 102400, .cores = 128},
    {ANY_DEVICE, MATRICES(8), .subgroup_size = 16, .shared_bytes = 32768, .core_shared_bytes = 65536,
     .cores = 8, .registers = 96},
    {ANY_DEVICE, .software = true, .max_invocations = 1024, .subgroup_size = 8, .shared_bytes = 32768,
     .core_shared_bytes = 32768, .cores = 4},
    {.max_groups = {65535, 65535, 65535},
     .max_invocations = 128,
     .shared_bytes = 16384,
     .core_shared_bytes = 16384,
     .cores = 1},
};

typedef struct trial {
  const tn_graph *graph;
  onnx_request request;
  const vulkan_caps *device;
  compile_options options;
  int variant, input_pattern;
  int64_t loop_bound, open_size;
  arena memory;
  fast_program fast;
  const void *answers[MOST_QUESTIONS];
  size_t answer_count;
} trial;

static int take_choice(uint64_t *choices, size_t count) {
  int choice = (int)(*choices % count);
  *choices /= count;
  return choice;
}

// The graph, or else the question that it asks. NULL if it is refused.
static ir_graph *lower(trial *t) {
  ir_graph *g = ir_graph_create(&t->memory, cpu_folder(NULL));
  for (size_t i = 0; i < t->answer_count; i++) ARRAY_PUSH(g->memory, g->answers, t->answers[i]);
  g->loop_bound = t->loop_bound;
  if (SUCCEEDS(graph_lower(t->graph, &t->request, g))) {
    HOLDS(ir_verify(g) == TN_OK);
    return g;
  }
  if (g->question == IR_NONE) return NULL;
  ir_value question = g->question;
  g->status = TN_OK;
  g->question = IR_NONE;
  g->outputs.count = 0;
  ir_output(g, "question", question);
  HOLDS(g->status == TN_OK);
  return g;
}

// A graph that the builder took is sound, so no pass may call it damaged, and its plan must pass its proof.
static plan *compile(const trial *t, ir_graph *g, const vulkan_caps *device) {
  compile_options options = t->options;
  options.target.units = !device ? TN_UNIT_CPU : TN_UNIT_GPU | (device->matrix_m ? TN_UNIT_MATRIX : 0);
  if (device) kernel_describe_target(device, &options.target);
  plan *p = NULL;
  fuzz_forget_error();
  tn_status status = placement_rehearse(g, &options, &p);
  HOLDS(status != TN_ERROR_MODEL && status != TN_ERROR_DEVICE);
  return fuzz_succeeded(status) ? p : NULL;
}

static bool is_small(const plan *p) {
  const ir_graph *g = p->graph;
  const uint32_t *uses = ir_count_uses(g, g->memory);
  int64_t elements = 0;
  for (ir_value v = 1; v < g->nodes.count && elements <= MOST_RUN_ELEMENTS; v++)
    if (uses[v] || ir_at(g, v)->op == IR_INPUT) elements += 1 + ir_elements(g, v);
  return elements <= MOST_RUN_ELEMENTS;
}

static void *room_for(const ir_graph *g, ir_value v) {
  return arena_alloc(g->memory, (size_t)ir_elements(g, v), tn_type_size(ir_type(g, v)));
}

static unit_arguments make_arguments(const trial *t, const ir_graph *g, uint64_t heap_bytes) {
  static const double patterns[][3] = {{0, 1, 1}, {1, 2, 0}, {3, -1, 0.5}, {1e30, -1e9, 7}};
  const void **inputs = ARENA_NEW(g->memory, const void *, g->inputs.count);
  void **outputs = ARENA_NEW(g->memory, void *, g->outputs.count);
  for (size_t i = 0; i < g->inputs.count; i++) {
    ir_value v = g->inputs.items[i].value;
    char *data = room_for(g, v);
    for (size_t at = 0; at < (size_t)ir_elements(g, v); at++)
      type_convert(ir_type(g, v), data + at * tn_type_size(ir_type(g, v)), TN_TYPE_F64,
                   &patterns[t->input_pattern][(i + at) % 3], 1);
    inputs[i] = data;
  }
  for (size_t i = 0; i < g->outputs.count; i++) outputs[i] = room_for(g, g->outputs.items[i].value);
  return (unit_arguments){inputs, outputs, .heap = arena_alloc(g->memory, heap_bytes, 1),
                          .timeout_ns = RUN_NANOSECONDS};
}

// The first output, or NULL.
static const void *run_portably(const trial *t, const plan *p) {
  const ir_graph *g = p->graph;
  if (!is_small(p) || g->variables.count) return NULL;
  const void **weights = ARENA_NEW(g->memory, const void *, p->tensors.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    if (p->tensors.items[i]->space != PLAN_WEIGHT) continue;
    void *packed = arena_alloc(g->memory, p->tensors.items[i]->bytes, 1);
    if (!SUCCEEDS(cpu_pack_weight(NULL, p, p->tensors.items[i], packed))) return NULL;
    weights[i] = packed;
  }
  unit_arguments arguments = make_arguments(t, g, p->heap_bytes);
  arguments.weights = weights;
  return SUCCEEDS(cpu_run(NULL, p, &arguments)) && g->outputs.count ? arguments.outputs[0] : NULL;
}

static void run_fast(trial *t, const plan *p) {
  static share_table weights;
  HOLDS(weights.lock || mutex_create(&weights.lock) == TN_OK);
  fast_options options = {NULL, &weights, t->options.precision};
  if (!SUCCEEDS(fast_program_create(&t->fast, p, &options)) || !is_small(p) || p->graph->variables.count)
    return;
  for (size_t i = 0; i < fast_program_job_count(&t->fast); i++)
    if (!SUCCEEDS(fast_program_run_job(&t->fast, i))) return;
  unit_arguments arguments = make_arguments(t, p->graph, t->fast.heap_bytes);
  SUCCEEDS(fast_run(&t->fast, &arguments));
}

static void write_shaders(trial *t, const plan *p) {
  for (size_t i = 0; i < p->steps.count && i < MOST_KERNELS; i++) {
    const plan_step *step = &p->steps.items[i];
    loop_kernel loop;
    if (step->kind == PLAN_LOOP && kernel_generate_loop(t->device, p, step->block, &t->memory, &loop))
      kernel_source(&loop.kernel, NULL, &t->memory);
    if (!plan_step_has_kernel(step)) continue;
    step_kernels made = {0};
    if (!SUCCEEDS(kernel_generate(t->device, p, step, t->variant, &t->memory, &made))) return;
    for (const kernel *k = made.kernels; k < made.kernels + made.count; k++) {
      HOLDS(strstr(kernel_source(k, NULL, &t->memory), "main"));
      for (int axis = 0; axis < 3; axis++) HOLDS(k->groups[axis] <= t->device->max_groups[axis]);
    }
  }
}

static const tn_shape *choose_shapes(trial *t) {
  tn_shape *shapes = ARENA_NEW(&t->memory, tn_shape, t->graph->info.input_count);
  for (size_t i = 0; i < t->graph->info.input_count; i++) {
    shapes[i] = t->graph->ports[i].shape.rank < 0 ? *SHAPE(-1, 4) : t->graph->ports[i].shape;
    for (int axis = 0; axis < shapes[i].rank; axis++)
      if (shapes[i].dims[axis] < 0) shapes[i].dims[axis] = t->open_size;
  }
  return shapes;
}

// A question's answer comes from a run, as it does in the runtime.
static tn_status check_stages(void *context) {
  trial *t = context;
  t->request.input_shapes = choose_shapes(t);
  ir_graph *g = lower(t);
  for (; g && g->is_partial && t->answer_count < MOST_QUESTIONS; g = lower(t)) {
    plan *question = compile(t, g, NULL);
    const void *found = question ? run_portably(t, question) : NULL;
    if (!found) break;
    t->answers[t->answer_count++] = found;
  }
  if (!g) return TN_OK;
  plan *p = g->is_partial ? NULL : compile(t, g, NULL);
  if (p && !t->options.no_fusion)
    run_fast(t, p);
  else if (p)
    run_portably(t, p);
  g = lower(t);
  p = g ? compile(t, g, t->device) : NULL;
  if (p) write_shaders(t, p);
  return TN_OK;
}

// NULL if the graph is refused.
static tn_graph *with_lengths(tn_graph *graph, int64_t length) {
  tn_input_length lengths[4];
  size_t count = 0;
  for (size_t i = 0; i < graph->info.input_count && count < COUNT_OF(lengths); i++) {
    tn_port_kind kind = tn_graph_input_kind(graph, i);
    if (kind & TN_PORT_SEQUENCE || (kind && length == 0))
      lengths[count++] = (tn_input_length){graph->ports[i].name,
                                           kind & TN_PORT_OPTIONAL && length == 0 ? TN_ABSENT : length};
  }
  tn_graph *result = NULL;
  if (count) return SUCCEEDS(tn_graph_with_lengths(graph, lengths, count, &result)) ? result : NULL;
  tn_graph_retain(graph);
  return graph;
}

void check_chosen_plans(tn_graph *graph, uint64_t choices) {
  static const tn_precision precisions[] = {TN_PRECISION_MODEL, TN_PRECISION_FP16, TN_PRECISION_INT8,
                                            TN_PRECISION_FP16};
  static const int64_t open_sizes[] = {2, 0, 1, 70000};
  trial t = {0};
  t.options.precision = precisions[take_choice(&choices, COUNT_OF(precisions))];
  t.device = &devices[take_choice(&choices, COUNT_OF(devices))];
  t.options.no_fusion = take_choice(&choices, 2);
  t.request.bounded_outputs = take_choice(&choices, 2);
  t.request.layer_outputs = take_choice(&choices, 2);
  t.request.extension = graph->extension;
  t.loop_bound = 5 * take_choice(&choices, 2);
  t.open_size = open_sizes[take_choice(&choices, COUNT_OF(open_sizes))];
  t.input_pattern = take_choice(&choices, 4);
  t.variant = take_choice(&choices, 16);
  tn_graph *settled = SUCCEEDS(tn_graph_check(graph)) ? with_lengths(graph, t.open_size % 7) : NULL;
  if (!settled) return;
  t.graph = settled;
  SUCCEEDS(limits_guard(&fuzz_limits, check_stages, &t));
  fast_program_destroy(&t.fast);
  arena_free(&t.memory);
  tn_graph_release(settled);
}
