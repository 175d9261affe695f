// Saves and loads a graph's variables.
#include "base/file.h"
#include "base/type.h"
#include "formats/safetensors.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/trial.h"
#include "runtime/objects/device.h"
#include "runtime/objects/variable.h"

#include <string.h>

typedef struct checkpoint {
  tn_device *device;
  const tn_graph *graph;
  const char *path;
  bool is_partial;
  readable_file file;
  byte_span memory;         // in place of a file
  tn_sequence *copies;      // in place of writes
  arena scratch, converted; // the second holds one tensor at a time
} checkpoint;

static tn_status save(void *context) {
  checkpoint *c = context;
  host_tensors tensors = {0};
  ARRAY(graph_variable *) order = {0};
  size_t bytes = 0;
  // The widest types come first, so that every tensor is aligned with no gap before it.
  for (size_t size = sizeof(uint64_t); size; size /= 2) {
    for (size_t i = 0; i < c->graph->variable_count; i++) {
      graph_variable *v = c->graph->variables[i];
      if (tn_type_size(v->port.type) != size) continue;
      if (strcmp(v->port.name, SAFETENSORS_METADATA) == 0)
        return fail(TN_ERROR_ARGUMENT, "the format keeps the name \"%s\" for itself. Rename that variable.",
                    v->port.name);
      ARRAY_PUSH(&c->scratch, tensors, (tn_host_tensor){v->port.name, v->port.type, v->port.shape});
      ARRAY_PUSH(&c->scratch, order, v);
      bytes += v->bytes;
    }
  }
  byte_span head;
  TRY(safetensors_head(&tensors, &c->scratch, &head));
  uint8_t *file = arena_alloc(&c->scratch, head.bytes + bytes, 1), *at = file + head.bytes;
  memcpy(file, head.data, head.bytes);
  for (size_t i = 0; i < order.count; at += order.items[i++]->bytes) {
    tn_tensor *tensor;
    TRY(variable_tensor(order.items[i], c->device, &tensor));
    TRY(tn_tensor_read(tensor, NULL, at, order.items[i]->bytes));
  }
  return file_write(c->path, file, head.bytes + bytes);
}

static tn_status check_fit(const graph_variable *v, const tn_host_tensor *from) {
  bool converts =
      from->type == v->port.type || (from->type && type_is_float(from->type) && type_is_float(v->port.type));
  if (converts && shape_equal(&from->shape, &v->port.shape)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "variable \"%s\" is %s, but the file has %s%s", v->port.name,
              port_describe(&v->port).chars, port_describe(&(tn_port){NULL, from->type, from->shape}).chars,
              from->type ? "" : " of another type");
}

static tn_status read_entries(checkpoint *c, safetensors_entries *entries) {
  file_start start;
  uint64_t head_bytes = 0;
  byte_span head;
  if (!c->path) {
    TRY(safetensors_measure_head(c->memory.data, c->memory.bytes, &head_bytes));
    return safetensors_read((byte_span){c->memory.data, head_bytes}, c->memory.bytes, &c->scratch, entries);
  }
  TRY(file_open(c->path, &c->file));
  TRY(file_read_start(&c->file, &start));
  TRY(safetensors_measure_head(start.data, c->file.version.bytes, &head_bytes));
  TRY(file_read(&c->file, 0, head_bytes, &c->scratch, &head));
  return safetensors_read(head, c->file.version.bytes, &c->scratch, entries);
}

static tn_status read_elements(checkpoint *c, safetensors_entry *entry) {
  size_t bytes = (size_t)shape_elements(&entry->tensor.shape) * tn_type_size(entry->tensor.type);
  uint8_t *data = arena_alloc(&c->scratch, bytes, 1);
  if (c->path)
    TRY(file_read_into(&c->file, entry->offset, bytes, data));
  else
    memcpy(data, c->memory.data + entry->offset, bytes);
  for (size_t i = 0; entry->tensor.type == TN_TYPE_BOOL && i < bytes; i++) data[i] = data[i] != 0;
  entry->tensor.data = data;
  return TN_OK;
}

static tn_status add_copy(tn_sequence *copies, tn_tensor *to, const void *data) {
  tn_tensor *staged;
  TRY(tensor_stage(to->base.device,
                   &(tn_tensor_desc){.type = to->info.type, .shape = to->info.shape, .data = data}, &staged));
  tn_sequence_copy(copies, to, staged);
  tn_tensor_release(staged);
  return tn_sequence_check(copies);
}

static tn_status set_variable(checkpoint *c, graph_variable *v, const tn_host_tensor *from) {
  const void *data = from->data;
  if (from->type != v->port.type) {
    void *converted = arena_alloc(&c->converted, v->bytes, 1);
    type_convert(v->port.type, converted, from->type, data, (size_t)shape_elements(&from->shape));
    data = converted;
  }
  tn_tensor *tensor;
  TRY(variable_tensor(v, c->device, &tensor));
  TRY(c->copies ? add_copy(c->copies, tensor, data) : tn_tensor_write(tensor, NULL, data, v->bytes));
  arena_free(&c->converted);
  return TN_OK;
}

// All is read before anything is set, so that a file that is written meanwhile changes no variable.
static tn_status load(void *context) {
  checkpoint *c = context;
  const tn_graph *g = c->graph;
  safetensors_entries entries = {0};
  TRY(read_entries(c, &entries));
  hash_table places = {.memory = &c->scratch};
  for (size_t i = 0; i < entries.count; i++)
    if (!hash_table_add(&places, hash_name(entries.items[i].tensor.name), i + 1))
      return fail(TN_ERROR_MODEL, "it has two tensors named \"%s\"", entries.items[i].tensor.name);
  size_t *place_of = ARENA_NEW(&c->scratch, size_t, g->variable_count);
  for (size_t i = 0; i < g->variable_count; i++) {
    place_of[i] = hash_table_get(&places, hash_name(g->variables[i]->port.name));
    if (place_of[i])
      TRY(check_fit(g->variables[i], &entries.items[place_of[i] - 1].tensor));
    else if (!c->is_partial)
      return fail(TN_ERROR_ARGUMENT, "it has no tensor for variable \"%s\"", g->variables[i]->port.name);
  }
  for (size_t i = 0; i < g->variable_count; i++)
    if (place_of[i]) TRY(read_elements(c, &entries.items[place_of[i] - 1]));
  if (c->path) TRY(file_check_unwritten(&c->file));
  for (size_t i = 0; i < g->variable_count; i++)
    if (place_of[i]) TRY(set_variable(c, g->variables[i], &entries.items[place_of[i] - 1].tensor));
  return TN_OK;
}

static tn_status run(tn_status (*work)(void *context), checkpoint c) {
  TRY(device_check(c.device));
  TRY(object_check(c.graph, "graph"));
  if (!c.path && !c.memory.data) return fail(TN_ERROR_ARGUMENT, "the %s is NULL", c.copies ? "data" : "path");
  tn_status status = fail_context(arena_guard(work, &c), "%s", c.path ? c.path : "the checkpoint");
  file_close(&c.file);
  arena_free(&c.converted);
  arena_free(&c.scratch);
  return status;
}

tn_status tn_variables_save(tn_device *device, tn_graph *g, const char *path) {
  return run(save, (checkpoint){device, g, path});
}

static tn_status load_with(checkpoint c, uint32_t flags) {
  if (flags & ~(uint32_t)TN_VARIABLES_PARTIAL)
    return fail(TN_ERROR_ARGUMENT, "%u has bits that are no tn_variables_flag", (unsigned)flags);
  c.is_partial = flags & TN_VARIABLES_PARTIAL;
  return run(load, c);
}

tn_status tn_variables_load(tn_device *device, tn_graph *g, const char *path, uint32_t flags) {
  return load_with((checkpoint){device, g, path}, flags);
}

tn_status tn_variables_stage(tn_device *device, tn_graph *g, const void *data, size_t bytes, uint32_t flags,
                             tn_sequence **sequence) {
  CLEAR_RESULT(sequence);
  tn_sequence *made;
  TRY(tn_sequence_create(device, &made));
  tn_status status = load_with((checkpoint){device, g, .memory = {data, bytes}, .copies = made}, flags);
  return OBJECT_FINISH(status, made, sequence);
}
