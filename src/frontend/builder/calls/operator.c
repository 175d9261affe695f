#include "frontend/builder/calls/operator.h"

#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/soundness.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/registry.h"

#include <string.h>

static const attribute_type attribute_types[] = {
    [TN_ATTRIBUTE_INT] = ATTRIBUTE_INT,       [TN_ATTRIBUTE_FLOAT] = ATTRIBUTE_FLOAT,
    [TN_ATTRIBUTE_STRING] = ATTRIBUTE_STRING, [TN_ATTRIBUTE_INTS] = ATTRIBUTE_INTS,
    [TN_ATTRIBUTE_FLOATS] = ATTRIBUTE_FLOATS, [TN_ATTRIBUTE_STRINGS] = ATTRIBUTE_STRINGS,
    [TN_ATTRIBUTE_TENSOR] = ATTRIBUTE_TENSOR};

static bool is_text(attribute_type type) { return type == ATTRIBUTE_STRING || type == ATTRIBUTE_STRINGS; }
static bool is_list(attribute_type type) { return type >= ATTRIBUTE_FLOATS; }

static tn_status pack_tensor(packer *out, const tn_host_tensor *tensor) {
  uint64_t bytes;
  TRY(tensor_bytes(tensor->type, &tensor->shape, &bytes));
  if (bytes && !tensor->data) return fail(TN_ERROR_ARGUMENT, "its data is NULL");
  if (!elements_are_sound(tensor->type, tensor->data, bytes)) return fail(TN_ERROR_ARGUMENT, NOT_BOOLS);
  pack_int(out, tensor->type);
  pack_shape(out, &tensor->shape);
  pack_bytes(out, tensor->data, bytes);
  return TN_OK;
}

static tn_status pack_attribute(packer *out, const tn_attribute *attribute) {
  if ((unsigned)attribute->kind >= COUNT_OF(attribute_types))
    return fail(TN_ERROR_ARGUMENT, "%d is not a kind of attribute", (int)attribute->kind);
  attribute_type type = attribute_types[attribute->kind];
  if ((attribute->count && !attribute->items) || attribute->count > INT32_MAX ||
      (!is_list(type) && attribute->count != 1))
    return fail(TN_ERROR_ARGUMENT, "it can't have %zu items%s", attribute->count,
                attribute->items ? "" : " at NULL");
  pack_string(out, attribute->name);
  pack_int(out, attribute->kind);
  pack_int(out, (int64_t)attribute->count);
  if (type == ATTRIBUTE_TENSOR) return pack_tensor(out, attribute->items);
  if (!is_text(type)) pack_bytes(out, attribute->items, attribute->count * sizeof(int64_t));
  for (size_t i = 0; is_text(type) && i < attribute->count; i++)
    pack_string(out, ((const char *const *)attribute->items)[i]);
  return TN_OK;
}

// A record names its opset, so that it means the same to a release that knows a newer one.
static int64_t newest_opset_of(const char *kind) {
  int64_t opset = ONNX_NEWEST_OPSET;
  for (bool is_known; opset > 0 && !onnx_find_operator(kind, opset, &is_known);) opset--;
  return opset;
}

tn_status operator_pack(const tn_operator_desc *desc, packer *out, size_t *output_count) {
  tn_operator_desc d;
  TRY(DESC_READ(tn_operator_desc, desc, &d));
  if (!d.name) return fail(TN_ERROR_ARGUMENT, "the operator's name is NULL");
  if (d.attribute_count && !d.attributes)
    return fail(TN_ERROR_ARGUMENT, "the list of attributes is NULL, but its count is not 0");
  if (d.output_count > UINT16_MAX)
    return fail(TN_ERROR_ARGUMENT, "an operator can't have %zu outputs", d.output_count);
  *output_count = d.output_count ? d.output_count : 1;
  bool has_domain = d.domain && d.domain[0] && strcmp(d.domain, "ai.onnx") != 0;
  const char *kind = has_domain ? arena_format(out->memory, "%s.%s", d.domain, d.name) : d.name;
  pack_string(out, kind);
  pack_int(out, d.opset ? d.opset : newest_opset_of(kind));
  pack_int(out, (int64_t)d.attribute_count);
  for (size_t i = 0; i < d.attribute_count; i++) {
    if (!d.attributes[i].name) return fail(TN_ERROR_ARGUMENT, "the name of attribute %zu is NULL", i);
    TRY(fail_context(pack_attribute(out, &d.attributes[i]), "attribute \"%s\"", d.attributes[i].name));
  }
  return TN_OK;
}

static const tn_host_tensor *unpack_tensor(unpacker *in, arena *memory) {
  tn_host_tensor *tensor = ARENA_NEW(memory, tn_host_tensor, 1);
  size_t given;
  uint64_t bytes;
  tensor->type = (tn_type)unpack_int(in);
  tensor->shape = unpack_shape(in);
  tensor->data = unpack_bytes(in, &given);
  in->has_failed |= tensor_bytes(tensor->type, &tensor->shape, &bytes) != TN_OK || bytes != given ||
                    !elements_are_sound(tensor->type, tensor->data, given);
  return tensor;
}

static onnx_attribute unpack_attribute(unpacker *in, arena *memory) {
  onnx_attribute made = {unpack_string(in)};
  uint64_t kind = (uint64_t)unpack_int(in);
  made.type = attribute_types[kind < COUNT_OF(attribute_types) ? kind : 0];
  made.count = unpack_count(in);
  in->has_failed |= kind >= COUNT_OF(attribute_types) || (!is_list(made.type) && made.count != 1);
  if (made.type == ATTRIBUTE_TENSOR) {
    made.tensor = unpack_tensor(in, memory);
  } else if (is_text(made.type)) {
    const char **strings = ARENA_NEW(memory, const char *, made.count);
    for (size_t i = 0; i < made.count; i++) strings[i] = unpack_string(in);
    made.strings = strings;
  } else {
    size_t bytes;
    made.ints = unpack_bytes(in, &bytes); // or floats, which are as wide
    in->has_failed |= bytes != made.count * sizeof(int64_t);
  }
  return made;
}

static void lower_operator(call_site *site) {
  ir_graph *g = site->graph;
  unpacker in = {site->data, site->bytes};
  onnx_operation operation = {unpack_string(&in), .inputs = site->operands,
                              .input_count = site->operand_count, .output_count = site->result_count};
  operation.opset = unpack_int(&in);
  operation.attribute_count = unpack_count(&in);
  onnx_attribute *attributes = ARENA_NEW(g->memory, onnx_attribute, operation.attribute_count);
  for (size_t i = 0; i < operation.attribute_count && !in.has_failed; i++)
    attributes[i] = unpack_attribute(&in, g->memory);
  operation.attributes = attributes;
  if (in.has_failed)
    ir_fail(g, TN_ERROR_MODEL, "its attributes are damaged");
  else
    onnx_lower_operation(g, &operation, site->results);
  fail_context(g->status, "%s", operation.kind);
}

const call_kind operator_call = {"operator", lower_operator, .hides_sizes = true};

typedef struct operator_step {
  const tn_operator_desc *desc;
  packer data;
  size_t output_count;
} operator_step;

static tn_status pack_step(void *context) {
  operator_step *s = context;
  return operator_pack(s->desc, &s->data, &s->output_count);
}

tn_value record_operator(tn_graph *g, const char *function, const tn_operator_desc *desc,
                         const tn_value *inputs, size_t count, tn_value *outputs) {
  arena scratch = {0};
  operator_step s = {desc, {&scratch}};
  record_try(g, function, pack_step, &s);
  tn_value first = record_call(g,
                               &(call_desc){&operator_call, function, inputs, count, s.data.data,
                                            s.data.bytes, (uint32_t)s.output_count, count},
                               outputs);
  arena_free(&scratch);
  return first;
}

tn_value tn_operator(tn_graph *g, const tn_operator_desc *desc, const tn_value *inputs, size_t count,
                     tn_value *outputs) {
  return record_operator(g, __func__, desc, inputs, count, outputs);
}
