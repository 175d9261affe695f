// A call is lowered alone, on inputs like its operands. Open sizes are tried with several stand-ins: a size
// of a result that changes with them is open too.
#include "frontend/builder/calls/trial.h"

#include "base/type.h"
#include "ir/constant.h"
#include "units/cpu/portable/cpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// Enough for a shape, or the pads of one.
#define MOST_KEPT_ELEMENTS ((int64_t)2 * TN_MAX_RANK)

#define MOST_TRIED_RANK 4

// The first two have many divisors. The last finds sizes that are clamped, and is allowed to fail.
static const int64_t stand_ins[] = {240, 480, 1};

typedef struct trial {
  const draft *draft;
  const call *call;
  value_facts *results;
  call_ports ports;
  arena scratch;
} trial;

// One lowering of the call.
typedef struct attempt {
  ir_graph *graph;
  ir_value *results;
} attempt;

// `rank` stands in for one that is open.
static attempt lower_with(trial *t, int64_t stand_in, int rank) {
  static const onnx_request request = {0};
  const call *c = t->call;
  ir_graph *g = ir_graph_create(&t->scratch, cpu_folder(NULL));
  ir_value *operands = ARENA_NEW(&t->scratch, ir_value, c->operands.count);
  for (size_t i = 0; i < c->operands.count; i++) {
    if (!c->operands.items[i]) continue;
    tn_port port = t->ports.operands[i];
    for (int axis = 0; t->ports.operands[i].shape.rank < 0 && axis < rank; axis++)
      port.shape.dims[axis] = TN_OPEN;
    if (port.shape.rank < 0) port.shape.rank = rank;
    for (int axis = 0; axis < port.shape.rank; axis++)
      if (port.shape.dims[axis] < 0) port.shape.dims[axis] = stand_in;
    const void *elements = draft_facts(t->draft, c->operands.items[i])->elements;
    operands[i] = elements ? ir_constant_borrowed(g, port.type, &port.shape, elements)
                           : ir_input(g, "operand", port.type, &port.shape);
  }
  call_site site = {g,
                    &request,
                    operands,
                    ARENA_NEW(&t->scratch, ir_value, c->operands.count),
                    c->operands.count,
                    c->fields,
                    c->attachment,
                    ARENA_NEW(&t->scratch, ir_value, c->result_count),
                    c->result_count};
  if (g->status == TN_OK) c->kind->lower(&site);
  return (attempt){g, site.results};
}

static void take_results(trial *t, attempt a) {
  for (size_t i = 0; i < t->ports.result_count; i++)
    t->ports.results[i] = (tn_port){NULL, ir_type(a.graph, a.results[i]), *ir_shape(a.graph, a.results[i])};
}

// Opens the sizes that differ in this attempt, and those of 0, which a larger size might fill.
static void widen_results(trial *t, attempt a) {
  for (size_t i = 0; i < t->ports.result_count; i++) {
    tn_shape *shape = &t->ports.results[i].shape;
    const tn_shape *other = ir_shape(a.graph, a.results[i]);
    if (shape->rank != other->rank) *shape = (tn_shape){.rank = -1};
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] != other->dims[axis] || !other->dims[axis]) shape->dims[axis] = TN_OPEN;
  }
}

static bool is_in_call(const call *c, const void *data) {
  for (size_t i = 0; i < c->fields.count; i++) {
    const tn_attribute *field = &c->fields.items[i];
    const tn_host_tensor *tensor = field->kind == TN_ATTRIBUTE_TENSOR ? field->items : NULL;
    if (data == (tensor ? tensor->data : field->items)) return true;
  }
  return false;
}

static const void *known_elements(trial *t, ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_CONSTANT && is_in_call(t->call, node->data)) return node->data;
  bool is_cheap = node->op == IR_CONSTANT || type_is_integer(node->type);
  if (!node->is_constant || !is_cheap || ir_elements(g, v) > MOST_KEPT_ELEMENTS) return NULL;
  const void *data = ir_constant_data(g, v);
  size_t bytes = (size_t)ir_elements(g, v) * tn_type_size(node->type);
  return data ? arena_copy(&t->draft->record->memory, data, bytes) : NULL;
}

static tn_status try_fixed(trial *t) {
  attempt a = lower_with(t, 0, 0);
  if (a.graph->question) return TN_OK;
  TRY(a.graph->status);
  take_results(t, a);
  for (size_t i = 0; i < t->ports.result_count; i++)
    t->results[i].elements = known_elements(t, a.graph, a.results[i]);
  return TN_OK;
}

// A failure may be the stand-ins' fault, and is then left to the run. It is not if its message is the same
// for them all.
static tn_status try_open(trial *t) {
  attempt attempts[COUNT_OF(stand_ins)];
  const char *message = NULL;
  size_t equal_failures = 0;
  for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
    attempts[i] = lower_with(t, stand_ins[i], 0);
    if (attempts[i].graph->question) return TN_OK;
    if (attempts[i].graph->status == TN_OK) continue;
    if (!message) message = arena_string(&t->scratch, tn_last_error());
    equal_failures += strcmp(message, tn_last_error()) == 0;
  }
  tn_status status = attempts[0].graph->status;
  bool is_proof = !t->call->kind->hides_sizes || status == TN_ERROR_UNSUPPORTED || status == TN_ERROR_LIMIT;
  if (equal_failures == COUNT_OF(stand_ins) && is_proof) return status;
  if (status != TN_OK || attempts[1].graph->status != TN_OK) return TN_OK;
  take_results(t, attempts[0]);
  for (size_t i = 1; i < COUNT_OF(stand_ins); i++)
    if (attempts[i].graph->status == TN_OK) widen_results(t, attempts[i]);
  return TN_OK;
}

// Types don't depend on shapes, so any attempt that succeeds tells them.
static tn_status try_for_types(trial *t) {
  for (int rank = 0; rank <= MOST_TRIED_RANK; rank++) {
    attempt a = lower_with(t, 1, rank);
    if (a.graph->status != TN_OK) continue;
    for (size_t i = 0; i < t->ports.result_count; i++)
      t->ports.results[i].type = ir_type(a.graph, a.results[i]);
    break;
  }
  return TN_OK;
}

static tn_status find_results(trial *t) {
  const call *c = t->call;
  if (c->kind->infer) return c->kind->infer(&t->ports);
  if (c->kind->agree) TRY(c->kind->agree(&t->ports));
  bool is_open = false, has_open_rank = false;
  for (size_t i = 0; i < c->operands.count; i++) {
    const tn_port *port = &t->ports.operands[i];
    if (!c->operands.items[i]) continue;
    if (!port->type) return TN_OK;
    has_open_rank |= port->shape.rank < 0;
    for (int axis = 0; axis < port->shape.rank; axis++) is_open |= port->shape.dims[axis] < 0;
  }
  if (has_open_rank) return try_for_types(t);
  return is_open ? try_open(t) : try_fixed(t);
}

static tn_status run_trial(void *context) {
  trial *t = context;
  const call *c = t->call;
  t->ports = (call_ports){
      ARENA_NEW(&t->scratch, tn_port, c->operands.count), c->operands.count, c->fields, c->attachment,
      ARENA_NEW(&t->scratch, tn_port, c->result_count),   c->result_count};
  for (size_t i = 0; i < c->operands.count; i++)
    t->ports.operands[i] = draft_facts(t->draft, c->operands.items[i])->port;
  for (size_t i = 0; i < c->result_count; i++) t->ports.results[i].shape.rank = -1;
  TRY(find_results(t));
  for (size_t i = 0; i < c->result_count; i++)
    t->results[i].port = (tn_port){NULL, t->ports.results[i].type, t->ports.results[i].shape};
  return TN_OK;
}

tn_status trial_run(const draft *d, const call *c, value_facts *results) {
  trial t = {d, c, results};
  tn_status status = arena_guard(run_trial, &t);
  arena_free(&t.scratch);
  return status;
}

phrase port_describe(const tn_port *port) {
  phrase out = {""};
  if (port->type) phrase_add(&out, "", tn_type_name(port->type), " ");
  for (int axis = 0; axis < port->shape.rank; axis++) {
    char size[24] = "?";
    if (port->shape.dims[axis] >= 0) snprintf(size, sizeof size, "%" PRId64, port->shape.dims[axis]);
    phrase_add(&out, axis ? ", " : "[", size, "");
  }
  phrase_add(&out, "", port->shape.rank < 0 ? "[...]" : port->shape.rank ? "]" : "[]", "");
  return out;
}

tn_status ports_mismatch(const tn_port *a, const tn_port *b, const char *why) {
  return fail(TN_ERROR_ARGUMENT, "can't take %s with %s: %s", port_describe(a).chars, port_describe(b).chars,
              why);
}

bool sizes_agree(int64_t *a, int64_t *b) {
  if (*a < 0) *a = *b;
  if (*b < 0) *b = *a;
  return *a == *b;
}

bool ports_agree(tn_port *a, tn_port *b) {
  tn_port x = *a, y = *b;
  if (!x.type) x.type = y.type;
  if (!y.type) y.type = x.type;
  if (x.shape.rank < 0) x.shape = y.shape;
  if (y.shape.rank < 0) y.shape = x.shape;
  if (x.type != y.type || x.shape.rank != y.shape.rank) return false;
  for (int axis = 0; axis < x.shape.rank; axis++)
    if (!sizes_agree(&x.shape.dims[axis], &y.shape.dims[axis])) return false;
  *a = x;
  *b = y;
  return true;
}

bool shapes_broadcast(tn_shape *a, tn_shape *b, int skipped) {
  tn_shape x = *a, y = *b;
  for (int i = x.rank - 1 - skipped, j = y.rank - 1 - skipped; i >= 0 && j >= 0; i--, j--)
    if (x.dims[i] != 1 && y.dims[j] != 1 && !sizes_agree(&x.dims[i], &y.dims[j])) return false;
  *a = x;
  *b = y;
  return true;
}

tn_status agree_by_broadcast(call_ports *ports) {
  tn_port *operands = ports->operands;
  for (size_t i = 0; i < ports->operand_count; i++)
    for (size_t j = i + 1; j < ports->operand_count; j++)
      if (!shapes_broadcast(&operands[i].shape, &operands[j].shape, 0))
        return ports_mismatch(&operands[i], &operands[j], "they don't broadcast");
  return TN_OK;
}

tn_status infer_like_first(call_ports *ports) {
  ports->results[0] = ports->operands[0];
  return TN_OK;
}
