// A plug-in that takes only fp16 and int8, and a few primitives, which it interprets. Its options are words:
// "delay=MS" makes each run that much slower, and "fail=open", "fail=compile" or "fail=run" fails that call.
#include <tenon/unit.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef CLAIMED_VERSION
#define CLAIMED_VERSION TN_UNIT_VERSION
#endif

typedef struct settings {
  int delay_ms;
  bool fails_compile, fails_run;
} settings;

typedef struct value {
  tn_unit_node node; // its operands point into the program's own values
  char operation[16];
  size_t count;
  float *elements;
  void *stored; // room for the elements in their type
} value;

typedef struct program {
  const settings *unit;
  size_t count, input_count, output_count;
  size_t *outputs;
  value values[];
} program;

static bool refuse(tn_unit_text *error, const char *why) {
  snprintf(error->chars, sizeof error->chars, "%s", why);
  return false;
}

static bool open_unit(const char *options, tn_unit_info *info, void **unit, tn_unit_text *error) {
  if (strstr(options, "fail=open")) return refuse(error, "it was told to fail as it opens");
  const char *delay = strstr(options, "delay=");
  settings *made = *unit = malloc(sizeof *made);
  if (!made) return refuse(error, "no memory");
  *made = (settings){delay ? (int)strtol(delay + strlen("delay="), NULL, 10) : 0,
                     strstr(options, "fail=compile") != NULL, strstr(options, "fail=run") != NULL};
  *info = (tn_unit_info){{"an interpreter"},
                         1U << TN_PRIMITIVE_MAP | 1U << TN_PRIMITIVE_RESHAPE | 1U << TN_PRIMITIVE_MATMUL,
                         1U << TN_TYPE_F16 | 1U << TN_TYPE_I8};
  return true;
}

static bool takes(void *unit, const tn_unit_node *node, tn_unit_text *error) {
  (void)unit;
  if (node->primitive == TN_PRIMITIVE_MATMUL && node->shape.rank > 2)
    return refuse(error, "multiplies batches, which this unit can't");
  const char *const known[] = {"add", "mul", "max", "reshape", "matmul"};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (strcmp(node->operation, known[i]) == 0) return true;
  snprintf(error->chars, sizeof error->chars, "needs %s, which this unit lacks", node->operation);
  return false;
}

static void destroy(void *handle) {
  program *p = handle;
  for (size_t i = 0; i < p->count; i++) {
    free(p->values[i].elements);
    free(p->values[i].stored);
  }
  free(p->outputs);
  free(p);
}

static bool copy_node(program *p, const tn_unit_node *node) {
  value *v = &p->values[p->count++];
  *v = (value){*node, .count = 1};
  snprintf(v->operation, sizeof v->operation, "%s", node->operation);
  for (int axis = 0; axis < node->shape.rank; axis++) v->count *= (size_t)node->shape.dims[axis];
  for (int i = 0; i < node->operand_count; i++)
    v->node.operands[i] = &p->values[node->operands[i]->index].node;
  v->elements = calloc(v->count, sizeof *v->elements);
  v->stored = calloc(v->count, tn_type_size(node->type));
  bool is_taken = node->type == TN_TYPE_F16 || node->type == TN_TYPE_I8;
  return is_taken && v->elements && v->stored &&
         (!node->data || tn_convert(TN_TYPE_F32, v->elements, node->type, node->data, v->count) == TN_OK);
}

static bool compile(void *unit, const tn_unit_graph *graph, void **handle, tn_unit_text *error) {
  if (((const settings *)unit)->fails_compile) return refuse(error, "it was told to fail as it compiles");
  program *p = *handle = calloc(1, sizeof *p + graph->node_count * sizeof *p->values);
  if (!p) return refuse(error, "no memory");
  p->unit = unit;
  p->input_count = graph->input_count;
  p->output_count = graph->output_count;
  p->outputs = calloc(graph->output_count + 1, sizeof *p->outputs);
  bool is_whole = p->outputs != NULL;
  for (size_t i = 0; is_whole && i < graph->output_count; i++) p->outputs[i] = graph->outputs[i]->index;
  for (size_t i = 0; is_whole && i < graph->node_count; i++) is_whole = copy_node(p, &graph->nodes[i]);
  if (!is_whole) destroy(p);
  return is_whole || refuse(error, "it has no memory, or was given a type that it does not take");
}

// Of an operand that broadcasts to `shape`.
static float element_at(const value *operand, const tn_shape *shape, size_t at) {
  size_t offset = 0, stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; at /= (size_t)shape->dims[axis--]) {
    if (operand->node.shape.dims[axis] > 1) offset += at % (size_t)shape->dims[axis] * stride;
    stride *= (size_t)operand->node.shape.dims[axis];
  }
  return operand->elements[offset];
}

static float compute_element(const value *v, size_t at) {
  const value *left = (const value *)v->node.operands[0], *right = (const value *)v->node.operands[1];
  if (v->node.primitive == TN_PRIMITIVE_RESHAPE) return left->elements[at];
  if (v->node.primitive == TN_PRIMITIVE_MAP) {
    float x = element_at(left, &v->node.shape, at), y = element_at(right, &v->node.shape, at);
    return strcmp(v->operation, "add") == 0 ? x + y : strcmp(v->operation, "mul") == 0 ? x * y : fmaxf(x, y);
  }
  size_t depth = (size_t)left->node.shape.dims[1], columns = (size_t)v->node.shape.dims[1];
  float sum = 0;
  for (size_t k = 0; k < depth; k++)
    sum += left->elements[at / columns * depth + k] * right->elements[k * columns + at % columns];
  return sum;
}

static bool run(void *handle, const void *const *inputs, void *const *outputs, tn_unit_text *error) {
  program *p = handle;
  if (p->unit->fails_run) return refuse(error, "it was told to fail as it runs");
  for (size_t i = 0; i < p->count; i++) {
    value *v = &p->values[i];
    if (v->node.primitive == TN_PRIMITIVE_CONSTANT) continue;
    for (size_t at = 0; i >= p->input_count && at < v->count; at++) v->elements[at] = compute_element(v, at);
    if (i >= p->input_count) tn_convert(v->node.type, v->stored, TN_TYPE_F32, v->elements, v->count);
    tn_convert(TN_TYPE_F32, v->elements, v->node.type, i < p->input_count ? inputs[i] : v->stored, v->count);
  }
  for (size_t i = 0; i < p->output_count; i++) {
    const value *v = &p->values[p->outputs[i]];
    tn_convert(v->node.type, outputs[i], TN_TYPE_F32, v->elements, v->count);
  }
  int delay_ms = p->unit->delay_ms;
  if (delay_ms) nanosleep(&(struct timespec){delay_ms / 1000, delay_ms % 1000 * 1000000L}, NULL);
  return true;
}

const tn_unit_interface *tn_unit_entry(void) {
  static const tn_unit_interface calls = {CLAIMED_VERSION, "test",  open_unit, free,
                                          takes,           compile, run,       destroy};
  return &calls;
}
