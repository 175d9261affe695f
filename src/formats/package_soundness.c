#include "formats/package_soundness.h"

#include "frontend/builder/train/calls.h"
#include "ir/block.h"

#include <string.h>

static bool is_attribute(const call *c, const tn_attribute *field) {
  return c->kind == &operator_call && field->name[0] == ATTRIBUTE_MARK; // which its lowering checks
}

static bool word_is(const char *word, const char *ends, const char *wanted) {
  return strcspn(word, ends) == strlen(wanted) && strncmp(word, wanted, strlen(wanted)) == 0;
}

// What follows "NAME:" in the kind's list, or NULL.
static const char *declared_type(const call_kind *kind, const char *name) {
  for (const char *word = kind->fields; word; word = strchr(word, ' ')) {
    word += *word == ' ';
    if (word_is(word, ":", name)) return word + strlen(name) + 1;
  }
  return NULL;
}

tn_status call_check_field_names(const call *c) {
  for (size_t i = 0; i < c->fields.count; i++) {
    const tn_attribute *field = &c->fields.items[i];
    if (!is_attribute(c, field) && !declared_type(c->kind, field->name))
      return fail(
          TN_ERROR_UNSUPPORTED,
          "layer \"%s\" (%s) has the field \"%s\", which is newer than Tenon %s can read. Update Tenon.",
          c->name, c->function, field->name, tn_version());
  }
  return TN_OK;
}

// It comes once, and has its type.
static bool field_is_sound(const call *c, const tn_attribute *field) {
  static const char *const types[] = {[TN_ATTRIBUTE_INT] = "int",       [TN_ATTRIBUTE_FLOAT] = "float",
                                      [TN_ATTRIBUTE_STRING] = "text",   [TN_ATTRIBUTE_INTS] = "ints",
                                      [TN_ATTRIBUTE_FLOATS] = "floats", [TN_ATTRIBUTE_STRINGS] = "texts",
                                      [TN_ATTRIBUTE_TENSOR] = "tensor"};
  if (is_attribute(c, field)) return true;
  const char *type = declared_type(c->kind, field->name);
  if (!type || field_named(c->fields, field->name) != field) return false;
  if (word_is(type, " ", "axes")) return field->kind == TN_ATTRIBUTE_INTS && field->count <= TN_MAX_RANK;
  return word_is(type, " ", types[field->kind]);
}

static bool takes_name(hash_table *names, const char *name) {
  return *name && hash_table_add(names, hash_name(name), 1);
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
  for (size_t i = 0; i < e->record->variables.count; i++)
    if (!takes_name(&names, e->record->variables.items[i]->port.name)) return false;
  return true;
}

static bool variable_is_sound(const excerpt *e, call_fields fields) {
  uint64_t index = (uint64_t)field_int(fields, "index");
  tn_shape shape = field_shape(fields, "shape");
  const tn_port *port = index < e->record->variables.count ? &e->record->variables.items[index]->port : NULL;
  return port && field_int(fields, "type") == port->type && shape_equal(&port->shape, &shape);
}

// Replaying gives each call room for a few operands and results that it lacks.
static bool call_is_sound(const excerpt *e, const call *c) {
  bool is_gradient = c->kind == &gradient_call;
  for (size_t i = 0; i < c->fields.count; i++)
    if (!field_is_sound(c, &c->fields.items[i])) return false;
  if (c->watched_count != (is_gradient ? c->result_count : 0)) return false;
  if (is_gradient) return c->operands.count == c->result_count + 2;
  if (c->kind == &assign_call) return c->operands.count == 2;
  if (c->kind == &loop_call) return c->operands.count == c->result_count + 1;
  if (c->kind == &end_loop_call) return c->operands.count == c->result_count;
  if (c->kind == &end_if_call) return c->operands.count == c->result_count - 1;
  if (c->kind == &variable_call) return variable_is_sound(e, c->fields);
  return c->kind != &constant_call || field_named(c->fields, "value")->count;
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
