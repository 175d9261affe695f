#include "frontend/builder/calls/soundness.h"

#include "frontend/builder/train/calls.h"
#include "ir/block.h"

bool elements_are_sound(int64_t type, const void *data, size_t bytes) {
  for (size_t i = 0; type == TN_TYPE_BOOL && i < bytes; i++)
    if (((const uint8_t *)data)[i] > 1) return false;
  return true;
}

static bool takes_name(hash_table *names, const char *name) {
  hash128 key = hash_string((hash128){0}, name);
  bool is_new = !hash_table_get(names, key);
  hash_table_set(names, key, 1);
  return is_new && *name;
}

// An output's type and sizes may be unknown.
static bool port_is_sound(const tn_port *port, bool is_input) {
  tn_shape least = port->shape.rank < 0 ? (tn_shape){0} : port->shape;
  for (int axis = 0; axis < least.rank; axis++) {
    if (least.dims[axis] == TN_OPEN)
      least.dims[axis] = 1;
    else if (port->dim_names[axis] && is_input)
      return false;
  }
  uint64_t bytes;
  return *port->name &&
         tensor_bytes(port->type || is_input ? port->type : TN_TYPE_U8, &least, &bytes) == TN_OK;
}

static bool names_are_sound(const excerpt *e, arena *scratch) {
  hash_table names = {.memory = scratch};
  for (size_t i = 0; i < e->input_count + e->outputs.count; i++)
    if (!port_is_sound(&e->ports[i], i < e->input_count) ||
        (i < e->input_count && !takes_name(&names, e->ports[i].name)))
      return false;
  for (size_t i = 0; i < e->record->variables.count; i++) {
    const graph_variable *v = e->record->variables.items[i];
    if (!takes_name(&names, v->port.name) ||
        (v->data && !elements_are_sound(v->port.type, v->data, v->bytes)))
      return false;
  }
  return true;
}

static bool variable_is_sound(const excerpt *e, const variable_head *head) {
  const tn_port *port =
      head->id < e->record->variables.count ? &e->record->variables.items[head->id]->port : NULL;
  return port && head->tensor.type == port->type && shape_equal(&port->shape, &head->tensor.shape);
}

// Replaying gives each call room for a few operands and results that it lacks.
static bool call_is_sound(const excerpt *e, const call *c) {
  bool is_gradient = c->kind == &gradient_call;
  if (c->bytes < c->kind->data_bytes || c->watched_count != (is_gradient ? c->result_count : 0)) return false;
  if (is_gradient) return c->operands.count == c->result_count + 2;
  if (c->kind == &assign_call) return c->operands.count == 2;
  if (c->kind == &loop_call) return c->operands.count == c->result_count + 1;
  if (c->kind == &end_loop_call) return c->operands.count == c->result_count;
  if (c->kind == &end_if_call) return c->operands.count == c->result_count - 1;
  if (c->kind == &variable_call) return variable_is_sound(e, c->data);
  if (c->kind != &constant_call) return true;
  const tensor_head *head = c->data;
  return elements_are_sound((tn_type)head->type, head + 1, c->bytes - sizeof *head);
}

// Each block ends, inside the one in which it began, and a loop with as many values as it began with.
static bool blocks_are_sound(const excerpt *e) {
  const call *heads[IR_MAX_NESTING + 1] = {NULL};
  int depth = 0;
  for (size_t i = 0; i < e->calls.count; i++) {
    const call *c = &e->calls.items[i];
    const call_kind *open = depth ? heads[depth]->kind : NULL;
    if (c->kind == &if_call || c->kind == &loop_call) {
      if (depth == IR_MAX_NESTING) return false;
      heads[++depth] = c;
    } else if (c->kind == &else_call) {
      if (open != &if_call) return false;
      heads[depth] = c;
    } else if (c->kind == &end_if_call) {
      if (open != &else_call) return false;
      depth--;
    } else if (c->kind == &end_loop_call) {
      if (open != &loop_call || heads[depth]->result_count != c->result_count) return false;
      depth--;
    }
  }
  return depth == 0;
}

bool excerpt_is_sound(const excerpt *e, arena *scratch) {
  for (size_t i = 0; i < e->calls.count; i++)
    if (!call_is_sound(e, &e->calls.items[i])) return false;
  return blocks_are_sound(e) && names_are_sound(e, scratch);
}
