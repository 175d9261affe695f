// Inputs, outputs, constants, random numbers and names.
#include "base/type.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/soundness.h"

#include <math.h>

typedef struct naming {
  tn_graph *graph;
  const char *name;
  tn_value value;
  const tn_port *port;
} naming;

static tn_status infer_nothing(call_ports *ports) {
  (void)ports;
  return TN_OK;
}

const call_kind input_call = {"input", NULL, infer_nothing};

static tn_status check_input(const tn_port *port) {
  if (!port) return fail(TN_ERROR_ARGUMENT, "the port is NULL");
  tn_shape least = port->shape.rank == -1 ? (tn_shape){0} : port->shape;
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    if (least.dims[axis] == TN_OPEN) least.dims[axis] = 1;
  uint64_t bytes;
  return tensor_bytes(port->type, &least, &bytes);
}

static tn_status add_input(void *context) {
  naming *n = context;
  draft *d = n->graph->draft;
  arena *memory = &d->record->memory;
  value_id id;
  TRY(check_input(n->port));
  TRY(draft_check_name(d, n->port->name));
  TRY(draft_add(d, &(call_desc){&input_call, "tn_input"}, &id));
  value_facts *facts = draft_facts(d, id);
  facts->block = 0;
  facts->port = (tn_port){NULL, n->port->type, n->port->shape};
  for (int axis = 0; axis < n->port->shape.rank; axis++)
    if (n->port->shape.dims[axis] == TN_OPEN && n->port->dim_names[axis])
      facts->port.dim_names[axis] = arena_string(memory, n->port->dim_names[axis]);
  draft_set_name(d, id, n->port->name);
  ARRAY_PUSH(memory, d->inputs, id);
  n->graph->info.input_count++;
  n->value = draft_value(d, id);
  return TN_OK;
}

tn_value tn_input_like(tn_graph *g, const tn_port *port) {
  naming n = {g, .port = port};
  record_try(g, "tn_input", add_input, &n);
  return n.value;
}

tn_value tn_input(tn_graph *g, const char *name, tn_type type, const tn_shape *shape) {
  return tn_input_like(g, &(tn_port){name, type, shape_or_scalar(shape)});
}

static tn_status add_output(void *context) {
  const naming *n = context;
  draft *d = n->graph->draft;
  arena *memory = &d->record->memory;
  value_id id;
  TRY(draft_resolve(d, n->value, "the output", &id));
  if (draft_facts(d, id)->block)
    return fail(TN_ERROR_ARGUMENT, "the output is inside a block. Make it a result of that block.");
  if (!n->name || draft_find(d, n->name) != id) TRY(draft_check_name(d, n->name));
  hash128 as_output = hash_string(hash_string((hash128){0}, n->name), "output");
  if (hash_table_get(&d->names, as_output))
    return fail(TN_ERROR_ARGUMENT, "the graph already has an output named \"%s\"", n->name);
  tn_port *port = arena_copy(memory, &draft_facts(d, id)->port, sizeof *port);
  port->name = arena_string(memory, n->name);
  hash_table_set(&d->names, as_output, id);
  hash_table_set(&d->names, hash_string((hash128){0}, n->name), id);
  ARRAY_PUSH(memory, d->outputs, id);
  ARRAY_PUSH(memory, d->output_ports, port);
  n->graph->info.output_count++;
  return TN_OK;
}

void tn_output(tn_graph *g, const char *name, tn_value x) {
  record_try(g, __func__, add_output, &(naming){g, name, x});
}

static tn_status name_value(void *context) {
  const naming *n = context;
  draft *d = n->graph->draft;
  value_id id;
  TRY(draft_resolve(d, n->value, "the value", &id));
  TRY(draft_check_name(d, n->name));
  const tn_port *port = &draft_facts(d, id)->port;
  if (port->name) return fail(TN_ERROR_ARGUMENT, "the value is already named \"%s\"", port->name);
  draft_set_name(d, id, n->name);
  draft_call(d, id)->name = port->name;
  return TN_OK;
}

tn_value tn_name(tn_graph *g, tn_value x, const char *name) {
  return record_try(g, __func__, name_value, &(naming){g, name, x}) ? x : TN_NO_VALUE;
}

tn_value tn_find(const tn_graph *g, const char *name) {
  value_id id = g && g->draft && name ? draft_find(g->draft, name) : 0;
  if (id) return draft_value(g->draft, id);
  fail(TN_ERROR_ARGUMENT, "the graph has no value named \"%s\"", name ? name : "");
  return TN_NO_VALUE;
}

const tn_port *tn_value_port(const tn_graph *g, tn_value x) {
  const draft *d = g ? g->draft : NULL;
  if (d && x >> 32 == d->tag && (value_id)x && (value_id)x < d->values.count) return &draft_facts(d, x)->port;
  fail(TN_ERROR_ARGUMENT, "that is not a value of this graph");
  return NULL;
}

// A constant belongs to no block.
static tn_value outside_blocks(tn_graph *g, tn_value x) {
  if (x) draft_facts(g->draft, x)->block = 0;
  return x;
}

static void lower_constant(call_site *site) {
  ir_graph *g = site->graph;
  const tensor_head *head = site->data;
  uint64_t bytes = 0;
  if (g->status == TN_OK) g->status = tensor_bytes((tn_type)head->type, &head->shape, &bytes);
  if (bytes > site->bytes - sizeof *head) ir_fail(g, TN_ERROR_MODEL, "its elements are missing");
  site->results[0] = ir_constant_borrowed(g, (tn_type)head->type, &head->shape, head + 1);
}

const call_kind constant_call = {"constant", lower_constant, .data_bytes = sizeof(tensor_head)};

tn_value tn_constant(tn_graph *g, tn_type type, const tn_shape *shape, const void *data) {
  tensor_head head = {shape_or_scalar(shape), type};
  uint64_t bytes = 0;
  if (!record_is_open(g)) return TN_NO_VALUE;
  tn_status status = tensor_bytes(type, &head.shape, &bytes);
  if (status != TN_OK) return record_fail_with(g, __func__, status);
  if (bytes && !data) return record_fail(g, __func__, "the data is NULL");
  if (!elements_are_sound(type, data, bytes)) return record_fail(g, __func__, NOT_BOOLS);
  shape_clear_unused(&head.shape);
  return outside_blocks(
      g, RECORD(g, constant, .data = &head, .bytes = sizeof head, .tail = data, .tail_bytes = bytes));
}

static ir_value fill(ir_graph *g, tn_type type, const tn_shape *shape, double number) {
  if (type_is_integer(type) && (!isfinite(number) || number != floor(number)))
    return ir_fail(g, TN_ERROR_ARGUMENT, "%s can't hold %g", tn_type_name(type), number);
  return ir_full(g, type, shape, number);
}

static void lower_full(call_site *site) {
  const settings *s = settings_of(site);
  ir_graph *g = site->graph;
  tn_type type = site->operand_count ? ir_type(g, site->operands[0]) : (tn_type)s->ints[0];
  site->results[0] = fill(g, type, checked_list(g, &s->list), s->number);
}

// So that a number beside a value of unknown shape is still known to be a scalar.
static tn_status agree_full(call_ports *ports) {
  if (ports->operand_count) ports->operands[0].shape = (tn_shape){0};
  return TN_OK;
}

const call_kind full_call = {"full", lower_full, NULL, agree_full, sizeof(settings)};

tn_value tn_full(tn_graph *g, tn_type type, const tn_shape *shape, double number) {
  return outside_blocks(g, RECORD(g, full, NULL, 0, SETTINGS({type}, number, shape_or_scalar(shape))));
}

tn_value tn_scalar(tn_graph *g, tn_type type, double number) {
  return outside_blocks(g, RECORD(g, full, NULL, 0, SETTINGS({type}, number)));
}

tn_value tn_scalar_like(tn_graph *g, tn_value x, double number) {
  return RECORD(g, full, CALL_OPERANDS(x), SETTINGS(.number = number));
}

static void lower_full_like(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  site->results[0] = fill(g, ir_type(g, x), ir_shape(g, x), settings_of(site)->number);
}

const call_kind full_like_call = {"full_like", lower_full_like, .data_bytes = sizeof(settings)};

tn_value tn_full_like(tn_graph *g, tn_value x, double number) {
  return RECORD(g, full_like, CALL_OPERANDS(x), SETTINGS(.number = number));
}

static void lower_positions(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape *shape = ir_shape(g, site->operands[0]);
  int axis = ir_resolve_axis(g, settings_of(site)->ints[0], shape->rank);
  site->results[0] = ir_broadcast(g, ir_along(g, ir_iota(g, shape->dims[axis]), axis, shape->rank), shape);
}

const call_kind positions_call = {"positions", lower_positions, .data_bytes = sizeof(settings)};

tn_value tn_positions(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, positions, CALL_OPERANDS(x), SETTINGS({axis}));
}

static void lower_size(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape *shape = ir_shape(g, site->operands[0]);
  site->results[0] =
      ir_integer(g, TN_TYPE_I64, shape->dims[ir_resolve_axis(g, settings_of(site)->ints[0], shape->rank)]);
}

const call_kind size_call = {"size", lower_size, .data_bytes = sizeof(settings)};

tn_value tn_size(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, size, CALL_OPERANDS(x), SETTINGS({axis}));
}

tn_value tn_random_uniform(tn_graph *g, tn_value like, double low, double high) {
  const tn_attribute range[] = {TN_FLOAT_ATTRIBUTE("low", low), TN_FLOAT_ATTRIBUTE("high", high)};
  return record_operator(g, __func__,
                         TN_DESC(tn_operator_desc, .name = "RandomUniformLike", .attributes = range,
                                 .attribute_count = COUNT_OF(range)),
                         &like, 1, NULL);
}

tn_value tn_random_normal(tn_graph *g, tn_value like, double mean, double deviation) {
  const tn_attribute moments[] = {TN_FLOAT_ATTRIBUTE("mean", mean), TN_FLOAT_ATTRIBUTE("scale", deviation)};
  return record_operator(g, __func__,
                         TN_DESC(tn_operator_desc, .name = "RandomNormalLike", .attributes = moments,
                                 .attribute_count = COUNT_OF(moments)),
                         &like, 1, NULL);
}
