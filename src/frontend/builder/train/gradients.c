// Gradients as calls of a built graph.
#include "frontend/builder/train/calls.h"
#include "ir/gradient/gradient.h"

#include <stdlib.h>
#include <string.h>

#include "base/type.h"

enum { OUTPUT, UPSTREAM, FIRST_SOURCE };

// Only GRADIENT_OF_LISTED has them.
static const char *listed_name(const call_site *site, size_t source) {
  const tn_attribute *names = field_named(site->fields, "names");
  return source < names->count ? ((const char *const *)names->items)[source] : "";
}

static void require_flow(const call_site *site, gradient_use use) {
  bool any_flows = false;
  for (size_t i = 0; i < site->result_count && site->graph->status == TN_OK; i++) {
    any_flows |= site->results[i] != IR_NONE;
    if (use == GRADIENT_OF_LISTED && site->results[i] == IR_NONE)
      ir_fail(site->graph, TN_ERROR_MODEL,
              "no gradient flows from the loss to the variable \"%s\". Leave it out of the list.",
              listed_name(site, i));
  }
  if (!any_flows)
    ir_fail(site->graph, TN_ERROR_MODEL,
            "no gradient flows from the loss to any variable: it uses none, or only through steps such as "
            "rounding, comparing or tn_stop_gradient");
}

static void lower_gradients(call_site *site) {
  ir_graph *g = site->graph;
  if (!check_choice(g, field_int(site->fields, "use"), GRADIENT_OF_LISTED, "a use of gradients")) return;
  gradient_use use = (gradient_use)field_int(site->fields, "use");
  ir_value y = site->operands[OUTPUT], upstream = site->operands[UPSTREAM];
  const ir_value *sources = site->operands + FIRST_SOURCE;
  bool is_scaled = use != GRADIENT_OF_ANY && upstream != IR_NONE;
  if (use != GRADIENT_OF_ANY && ir_elements(g, y) != 1)
    ir_fail(g, TN_ERROR_MODEL, "the loss must have one element, but is %s. Take its mean.",
            shape_describe(ir_shape(g, y)).chars);
  if (is_scaled) upstream = ir_reshape(g, ir_cast(g, upstream, ir_type(g, y)), ir_shape(g, y));
  if (upstream == IR_NONE) upstream = ir_full(g, ir_type(g, y), ir_shape(g, y), 1);
  ir_gradients(g,
               &(ir_gradient_request){&y, &upstream, 1, sources, site->result_count,
                                      is_scaled || use == GRADIENT_OF_ANY ? IR_LAYER_SCALED : IR_LAYER_WIDE},
               site->results);
  if (use != GRADIENT_OF_ANY) require_flow(site, use);
  for (size_t i = 0; i < site->result_count; i++)
    site->results[i] = ir_gradient_or_zeros(g, site->results[i], sources[i]);
}

static bool may_agree(const tn_shape *a, const tn_shape *b) {
  if (a->rank < 0 || b->rank < 0) return true;
  bool agrees = a->rank == b->rank;
  for (int axis = 0; agrees && axis < a->rank; axis++)
    agrees = a->dims[axis] == b->dims[axis] || a->dims[axis] == TN_OPEN || b->dims[axis] == TN_OPEN;
  return agrees;
}

static tn_status check_output(const tn_port *y, const tn_port *upstream, gradient_use use) {
  for (int axis = 0; use != GRADIENT_OF_ANY && axis < y->shape.rank; axis++)
    if (y->shape.dims[axis] != 1 && y->shape.dims[axis] != TN_OPEN)
      return fail(TN_ERROR_MODEL, "the loss must have one element, but is %s. Take its mean.",
                  shape_describe(&y->shape).chars);
  if (use != GRADIENT_OF_ANY || upstream->type == TN_TYPE_NONE || y->type == TN_TYPE_NONE) return TN_OK;
  if (upstream->type == y->type && may_agree(&upstream->shape, &y->shape)) return TN_OK;
  return fail(TN_ERROR_MODEL, "`upstream` is %s%s, but y is %s%s", tn_type_name(upstream->type),
              shape_describe(&upstream->shape).chars, tn_type_name(y->type), shape_describe(&y->shape).chars);
}

static bool may_be_float(const tn_port *port) {
  return port->type == TN_TYPE_NONE || type_is_float(port->type);
}

static tn_status infer_gradients(call_ports *ports) {
  const tn_port *y = &ports->operands[OUTPUT];
  if (!may_be_float(y))
    return fail(TN_ERROR_MODEL, "y is %s, and only floats have gradients", tn_type_name(y->type));
  for (size_t i = 0; i < ports->result_count; i++) {
    ports->results[i] = ports->operands[FIRST_SOURCE + i];
    ports->results[i].name = NULL;
    if (!may_be_float(&ports->results[i]))
      return fail(TN_ERROR_MODEL, "source %zu is %s, and only floats have gradients", i,
                  tn_type_name(ports->results[i].type));
  }
  return check_output(y, &ports->operands[UPSTREAM], (gradient_use)field_int(ports->fields, "use"));
}

const call_kind gradient_call = {"gradient", lower_gradients, infer_gradients,
                                 .fields = "use:int names:texts"};

tn_value record_gradients(tn_graph *g, const char *function, gradient_use use, tn_value y, tn_value upstream,
                          const tn_value *sources, size_t count, tn_value *gradients) {
  size_t named = use == GRADIENT_OF_LISTED ? count : 0;
  const char **names = (const char **)calloc(1 + named, sizeof *names);
  tn_value *operands = calloc(FIRST_SOURCE + count, sizeof *operands), first = TN_NO_VALUE;
  if (names && operands) {
    for (size_t i = 0; i < named; i++) names[i] = tn_value_port(g, sources[i])->name;
    call_fields fields =
        FIELDS(INT_FIELD("use", use), {"names", TN_ATTRIBUTE_STRINGS, (const void *)names, named});
    operands[OUTPUT] = y;
    operands[UPSTREAM] = upstream;
    memcpy(operands + FIRST_SOURCE, sources, count * sizeof *sources);
    first = record_call(g,
                        &(call_desc){&gradient_call, function, operands, FIRST_SOURCE + count, fields,
                                     (uint32_t)count, .optional_count = 1 + count, .watched_count = count},
                        gradients);
  } else {
    record_fail_with(g, function, fail(TN_ERROR_MEMORY, "the host has no memory left for a graph"));
  }
  free(operands);
  free((void *)names);
  return first;
}

tn_value tn_gradients(tn_graph *g, tn_value y, tn_value upstream, const tn_value *sources, size_t count,
                      tn_value *gradients) {
  tn_value first = TN_NO_VALUE;
  if (!sources || count == 0 || count > UINT16_MAX)
    return record_fail(g, __func__, "it needs a list of 1 to %d sources", UINT16_MAX);
  for (size_t i = 0; i < count; i++)
    if (sources[i] == TN_NO_VALUE) record_fail(g, __func__, "source %zu is TN_NO_VALUE", i);
  if (record_is_open(g))
    first = record_gradients(g, __func__, GRADIENT_OF_ANY, y, upstream, sources, count, gradients);
  for (size_t i = 0; !first && gradients && i < count; i++) gradients[i] = TN_NO_VALUE;
  return first;
}

static void lower_stop_gradient(call_site *site) {
  site->results[0] = ir_unary(site->graph, IR_DETACH, site->operands[0]);
}

const call_kind stop_gradient_call = {"stop_gradient", lower_stop_gradient};

tn_value tn_stop_gradient(tn_graph *g, tn_value x) {
  return record_call(g, &(call_desc){&stop_gradient_call, __func__, CALL_OPERANDS(x)}, NULL);
}
