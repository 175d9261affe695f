// Inputs, outputs, constants, random numbers and names.
#include "base/type.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"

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
  hash128 as_output = hash_string(hash_name(n->name), "output");
  if (hash_table_get(&d->names, as_output))
    return fail(TN_ERROR_ARGUMENT, "the graph already has an output named \"%s\"", n->name);
  tn_port *port = arena_copy(memory, &draft_facts(d, id)->port, sizeof *port);
  port->name = arena_string(memory, n->name);
  hash_table_set(&d->names, as_output, id);
  hash_table_set(&d->names, hash_name(n->name), id);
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
  const tn_host_tensor *value = field_tensor(site->fields, "value");
  site->results[0] = ir_constant_borrowed(site->graph, value->type, &value->shape, value->data);
}

const call_kind constant_call = {"constant", lower_constant, .fields = "value:tensor"};

tn_value tn_constant(tn_graph *g, tn_type type, const tn_shape *shape, const void *data) {
  tn_host_tensor value = {NULL, type, shape_or_scalar(shape), data};
  if (!record_is_open(g)) return TN_NO_VALUE;
  tn_status status = host_tensor_check(&value);
  if (status != TN_OK) return record_fail_with(g, __func__, status);
  return outside_blocks(g, RECORD(g, constant, .fields = FIELDS({"value", TN_ATTRIBUTE_TENSOR, &value, 1})));
}

static ir_value fill(ir_graph *g, tn_type type, const tn_shape *shape, double number) {
  if (type_is_integer(type) && (!isfinite(number) || number != floor(number)))
    return ir_fail(g, TN_ERROR_ARGUMENT, "%s can't hold %g", tn_type_name(type), number);
  return ir_full(g, type, shape, number);
}

static void lower_full(call_site *site) {
  tn_shape shape = field_shape(site->fields, "shape");
  ir_graph *g = site->graph;
  tn_type type =
      site->operand_count ? ir_type(g, site->operands[0]) : (tn_type)field_int(site->fields, "type");
  site->results[0] = fill(g, type, &shape, field_float(site->fields, "number"));
}

// So that a number beside a value of unknown shape is still known to be a scalar.
static tn_status agree_full(call_ports *ports) {
  if (ports->operand_count) ports->operands[0].shape = (tn_shape){0};
  return TN_OK;
}

const call_kind full_call = {"full", lower_full, .agree = agree_full,
                             .fields = "type:int number:float shape:axes"};

tn_value tn_full(tn_graph *g, tn_type type, const tn_shape *shape, double number) {
  return outside_blocks(g, RECORD(g, full,
                                  .fields = FIELDS(INT_FIELD("type", type), FLOAT_FIELD("number", number),
                                                   shape_field(g, __func__, "shape", shape))));
}

tn_value tn_scalar(tn_graph *g, tn_type type, double number) {
  return outside_blocks(
      g, RECORD(g, full, .fields = FIELDS(INT_FIELD("type", type), FLOAT_FIELD("number", number))));
}

tn_value tn_scalar_like(tn_graph *g, tn_value x, double number) {
  return RECORD(g, full, CALL_OPERANDS(x), FIELDS(FLOAT_FIELD("number", number)));
}

static void lower_full_like(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  site->results[0] = fill(g, ir_type(g, x), ir_shape(g, x), field_float(site->fields, "number"));
}

const call_kind full_like_call = {"full_like", lower_full_like, .fields = "number:float"};

tn_value tn_full_like(tn_graph *g, tn_value x, double number) {
  return RECORD(g, full_like, CALL_OPERANDS(x), FIELDS(FLOAT_FIELD("number", number)));
}

static void lower_positions(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape *shape = ir_shape(g, site->operands[0]);
  int axis = axis_from(site, shape->rank);
  site->results[0] = ir_broadcast(g, ir_along(g, ir_iota(g, shape->dims[axis]), axis, shape->rank), shape);
}

const call_kind positions_call = {"positions", lower_positions, .fields = "axis:int"};

tn_value tn_positions(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, positions, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis)));
}

static void lower_size(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape *shape = ir_shape(g, site->operands[0]);
  site->results[0] = ir_integer(g, TN_TYPE_I64, shape->dims[axis_from(site, shape->rank)]);
}

const call_kind size_call = {"size", lower_size, .fields = "axis:int"};

tn_value tn_size(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, size, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis)));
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
