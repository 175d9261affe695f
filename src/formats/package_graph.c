// docs/packages.md gives the layout.
#include "formats/package_graph.h"

#include "formats/package_encoding.h"
#include "formats/package_format1.h"
#include "formats/package_soundness.h"
#include "frontend/builder/calls/excerpt.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/train/calls.h"
#include "frontend/onnx/image.h"

#include <string.h>

#define VERSION 2
#define LEAST_PORT_BYTES (3 * sizeof(int64_t))

DECLARE_KIND(kernel_node)
DECLARE_KIND(preprocess)

#define KIND_ROW(name) &name##_call,
static const call_kind *const stored_kinds[] = {BUILDER_KINDS(KIND_ROW) TRAINING_KINDS(KIND_ROW)
                                                    KIND_ROW(kernel_node) KIND_ROW(preprocess)};

static const call_kind *kind_named(const char *name) {
  for (size_t i = 0; i < COUNT_OF(stored_kinds); i++)
    if (strcmp(stored_kinds[i]->name, name) == 0) return stored_kinds[i];
  return NULL;
}

static void pack_port(packer *out, const tn_port *port) {
  pack_string(out, port->name);
  pack_int(out, port->type);
  pack_shape(out, &port->shape);
  for (int axis = 0; axis < port->shape.rank; axis++) pack_string(out, port->dim_names[axis]);
}

static void pack_variable(packer *out, const graph_variable *v) {
  int64_t fill;
  memcpy(&fill, &v->fill, sizeof fill);
  pack_port(out, &v->port);
  pack_int(out, fill);
  pack_bytes(out, v->data, v->data ? v->bytes : 0);
}

static void pack_values(packer *out, value_list list) {
  pack_int(out, (int64_t)list.count);
  for (size_t i = 0; i < list.count; i++) pack_int(out, list.items[i]);
}

// The image starts at the first aligned place among the bytes. It is the whole model, so the outputs that the
// call takes follow it.
static void pack_model(packer *out, const tn_graph *model) {
  onnx_image image = onnx_make_image(model->model, out->memory);
  pack_bytes(out, NULL, image.bytes + RECORD_ALIGNMENT);
  size_t at = (out->bytes - image.bytes - 1) / RECORD_ALIGNMENT * RECORD_ALIGNMENT;
  for (size_t i = 0; i < image.count; at += image.pieces[i++].bytes)
    if (image.pieces[i].bytes) memcpy(out->data + at, image.pieces[i].data, image.pieces[i].bytes);
  pack_int(out, (int64_t)model->info.output_count);
  for (size_t i = 0; i < model->info.output_count; i++)
    pack_string(out, model->ports[model->info.input_count + i].name);
}

static tn_status pack_call(packer *out, const call *c) {
  if (kind_named(c->kind->name) != c->kind)
    return fail(TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s) can't be stored in a package", c->name, c->function);
  const tn_graph *model = c->kind == &model_call ? c->attachment : NULL;
  if (model ? model->extension != NULL : c->attachment != NULL)
    return fail(TN_ERROR_UNSUPPORTED,
                "layer \"%s\" (%s) uses code of this program, which a package can't hold", c->name,
                c->function);
  pack_string(out, c->kind->name);
  pack_string(out, c->function);
  pack_string(out, c->name);
  pack_values(out, c->operands);
  pack_int(out, (int64_t)c->watched_count);
  pack_int(out, c->result_count);
  pack_fields(out, c->fields);
  if (model) pack_model(out, model);
  return TN_OK;
}

tn_status graph_save_record(const tn_graph *graph, arena *memory, const void **data, size_t *bytes) {
  if (graph->lower != excerpt_replay)
    return fail(TN_ERROR_UNSUPPORTED, "this graph can't be stored in a package");
  const excerpt *e = graph->context;
  packer out = {memory};
  pack_int(&out, VERSION);
  pack_int(&out, (int64_t)graph->variable_count);
  for (size_t i = 0; i < graph->variable_count; i++) pack_variable(&out, graph->variables[i]);
  pack_int(&out, (int64_t)e->input_count);
  pack_int(&out, (int64_t)e->outputs.count);
  for (size_t i = 0; i < e->input_count + e->outputs.count; i++) pack_port(&out, &e->ports[i]);
  pack_int(&out, (int64_t)e->calls.count);
  for (size_t i = 0; i < e->calls.count; i++) TRY(pack_call(&out, &e->calls.items[i]));
  pack_values(&out, e->outputs);
  *data = out.data;
  *bytes = out.bytes;
  return TN_OK;
}

typedef struct loading {
  unpacker in;
  void *keeps;
  excerpt *excerpt;
  tn_graph *model; // the last that was opened
  int64_t version;
  arena scratch;
} loading;

static tn_port unpack_port(unpacker *in) {
  tn_port port = {unpack_string(in)};
  port.type = (tn_type)unpack_between(in, 0, INT32_MAX);
  port.shape = unpack_shape(in);
  for (int axis = 0; axis < port.shape.rank; axis++) {
    const char *name = unpack_string(in);
    port.dim_names[axis] = name[0] ? name : NULL;
  }
  return port;
}

static tn_status unpack_variable(unpacker *in, record *r) {
  tn_port port = unpack_port(in);
  variable_desc desc = {port.name, port.type, &port.shape, .is_borrowed = true};
  desc.fill = unpack_float(in);
  size_t bytes;
  const void *data = unpack_bytes(in, &bytes);
  desc.data = bytes ? data : NULL;
  if (bytes) unpack_check_tensor(in, &(tn_host_tensor){NULL, port.type, port.shape, data}, bytes);
  in->has_failed |= tensor_bytes(port.type, &port.shape, &(uint64_t){0}) != TN_OK;
  return in->has_failed ? TN_OK : record_add_variable(r, &desc);
}

static value_list unpack_values(unpacker *in, excerpt *e) {
  size_t count = unpack_count(in);
  value_id *items = ARENA_NEW(&e->memory, value_id, count);
  for (size_t i = 0; i < count; i++) {
    uint64_t id = (uint64_t)unpack_int(in);
    in->has_failed |= id >= e->value_count;
    items[i] = (value_id)id;
  }
  return (value_list){items, count};
}

static tn_status unpack_outputs(loading *l, call *c) {
  tn_graph *model = c->attachment;
  size_t count = unpack_count(&l->in);
  const char **names = ARENA_NEW(&l->excerpt->memory, const char *, count);
  bool is_whole = count == model->info.output_count;
  for (size_t i = 0; i < count; i++) {
    names[i] = unpack_string(&l->in);
    is_whole = is_whole && strcmp(names[i], model->ports[model->info.input_count + i].name) == 0;
  }
  if (!is_whole && !l->in.has_failed) TRY(model_cut(l->excerpt->record, names, count, &model));
  c->attachment = model;
  return TN_OK;
}

static tn_status unpack_model(loading *l, call *c) {
  size_t bytes;
  const uint8_t *room = unpack_bytes(&l->in, &bytes);
  l->in.has_failed |= bytes < RECORD_ALIGNMENT;
  if (l->in.has_failed) return TN_OK;
  onnx_model *model;
  TRY(onnx_load_image(room + (0 - (uintptr_t)room) % RECORD_ALIGNMENT, bytes - RECORD_ALIGNMENT, &model));
  tn_graph_release(l->model);
  l->model = NULL;
  TRY(graph_from_onnx(model, l->keeps, &l->model));
  record_attach(l->excerpt->record, c->attachment = l->model);
  return unpack_outputs(l, c);
}

static call_fields unpack_call_fields(loading *l, const char *kind) {
  if (l->version > 1) return unpack_fields(&l->in, &l->excerpt->memory);
  unpacker data = {0};
  data.data = unpack_bytes(&l->in, &data.bytes);
  if (l->in.has_failed) return (call_fields){0};
  call_fields fields = format1_fields(kind, &data, &l->excerpt->memory);
  l->in.has_failed = data.has_failed;
  return fields;
}

static tn_status unpack_call(loading *l) {
  unpacker *in = &l->in;
  excerpt *e = l->excerpt;
  const char *kind = unpack_string(in);
  call c = {kind_named(kind), unpack_string(in), .first = (value_id)e->value_count};
  c.name = unpack_string(in);
  c.operands = unpack_values(in, e);
  c.watched_count = (size_t)unpack_between(in, 0, UINT16_MAX);
  c.result_count = (uint32_t)unpack_between(in, 1, UINT16_MAX);
  c.fields = unpack_call_fields(l, kind);
  if (in->has_failed) return TN_OK;
  if (!c.kind)
    return fail(TN_ERROR_UNSUPPORTED, "it uses %s, which this release lacks. Update the library.",
                c.function);
  TRY(call_check_field_names(&c));
  if (c.kind == &model_call) TRY(unpack_model(l, &c));
  e->value_count += c.result_count;
  in->has_failed |= e->value_count > INT32_MAX;
  ARRAY_PUSH(&e->memory, e->calls, c);
  return TN_OK;
}

static tn_status load(void *context) {
  loading *l = context;
  unpacker *in = &l->in;
  excerpt *e = l->excerpt;
  record_attach(e->record, l->keeps);
  l->version = unpack_between(in, 1, INT64_MAX);
  if (l->version > VERSION)
    return fail(TN_ERROR_UNSUPPORTED, "its graph is from a later release. Update the library.");
  for (size_t left = unpack_count(in); left && !in->has_failed; left--) TRY(unpack_variable(in, e->record));
  e->input_count = unpack_count(in);
  size_t output_count = unpack_count(in);
  e->value_count = 1 + e->input_count;
  in->has_failed |= e->input_count + output_count > in->bytes / LEAST_PORT_BYTES;
  e->ports = ARENA_NEW(&e->memory, tn_port, in->has_failed ? 0 : e->input_count + output_count);
  for (size_t i = 0; i < e->input_count + output_count && !in->has_failed; i++) e->ports[i] = unpack_port(in);
  for (size_t left = unpack_count(in); left && !in->has_failed; left--) TRY(unpack_call(l));
  e->outputs = unpack_values(in, e);
  bool is_whole = !in->has_failed && in->at == in->bytes && e->outputs.count == output_count;
  if (is_whole && excerpt_is_sound(e, &l->scratch)) return TN_OK;
  return fail(TN_ERROR_MODEL,
              "the package is damaged: its graph breaks the format's rules. Compile it again.");
}

tn_status graph_load_record(const void *data, size_t bytes, void *keeps, tn_graph **graph) {
  record *r;
  tn_status status = record_create(&r);
  loading l = {{data, bytes}, keeps, status == TN_OK ? excerpt_create(r) : NULL};
  status = l.excerpt ? arena_guard(load, &l) : TN_ERROR_MEMORY;
  if (status == TN_OK) status = excerpt_to_graph(l.excerpt, graph);
  arena_free(&l.scratch);
  tn_graph_release(l.model);
  object_release(l.excerpt);
  object_release(r);
  return status;
}
