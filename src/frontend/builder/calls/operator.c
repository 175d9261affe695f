#include "frontend/builder/calls/operator.h"

#include "base/number.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/registry.h"

#include <string.h>

static const attribute_type attribute_types[] = {
    [TN_ATTRIBUTE_INT] = ATTRIBUTE_INT,       [TN_ATTRIBUTE_FLOAT] = ATTRIBUTE_FLOAT,
    [TN_ATTRIBUTE_STRING] = ATTRIBUTE_STRING, [TN_ATTRIBUTE_INTS] = ATTRIBUTE_INTS,
    [TN_ATTRIBUTE_FLOATS] = ATTRIBUTE_FLOATS, [TN_ATTRIBUTE_STRINGS] = ATTRIBUTE_STRINGS,
    [TN_ATTRIBUTE_TENSOR] = ATTRIBUTE_TENSOR};

// A record names its opset, so that it means the same to a release that knows a newer one.
static int64_t newest_opset_of(const char *kind) {
  int64_t opset = ONNX_NEWEST_OPSET;
  for (bool is_known; opset > 0 && !onnx_find_operator(kind, opset, &is_known);) opset--;
  return opset;
}

tn_status operator_fields(const tn_operator_desc *desc, arena *memory, call_fields *fields,
                          size_t *output_count) {
  tn_operator_desc d;
  TRY(DESC_READ(tn_operator_desc, desc, &d));
  if (!d.name) return fail(TN_ERROR_ARGUMENT, "the operator's name is NULL");
  if (d.attribute_count && !d.attributes)
    return fail(TN_ERROR_ARGUMENT, "the list of attributes is NULL, but its count is not 0");
  if (d.output_count > UINT16_MAX)
    return fail(TN_ERROR_ARGUMENT, "an operator can't have %zu outputs", d.output_count);
  *output_count = d.output_count ? d.output_count : 1;
  bool has_domain = d.domain && d.domain[0] && strcmp(d.domain, "ai.onnx") != 0;
  const char *kind = has_domain ? arena_format(memory, "%s.%s", d.domain, d.name) : d.name;
  call_fields own =
      FIELDS(TEXT_FIELD("name", kind), INT_FIELD("opset", d.opset ? d.opset : newest_opset_of(kind)));
  tn_attribute *all = ARENA_NEW(memory, tn_attribute, saturating_add(own.count, d.attribute_count));
  memcpy(all, fields_copy(own, memory).items, own.count * sizeof *all);
  for (size_t i = 0; i < d.attribute_count; i++) {
    const char *name = d.attributes[i].name;
    if (!name) return fail(TN_ERROR_ARGUMENT, "the name of attribute %zu is NULL", i);
    TRY(fail_context(field_check(&d.attributes[i]), "attribute \"%s\"", name));
    all[own.count + i] = d.attributes[i];
    all[own.count + i].name = arena_format(memory, "%c%s", ATTRIBUTE_MARK, name);
  }
  *fields = (call_fields){all, own.count + d.attribute_count};
  return TN_OK;
}

static void lower_operator(call_site *site) {
  ir_graph *g = site->graph;
  onnx_attribute *attributes = ARENA_NEW(g->memory, onnx_attribute, site->fields.count);
  onnx_operation operation = {
      field_text(site->fields, "name"),   field_int(site->fields, "opset"),  site->operands, attributes,
      .input_count = site->operand_count, .output_count = site->result_count};
  for (size_t i = 0; i < site->fields.count; i++) {
    const tn_attribute *field = &site->fields.items[i];
    if (field->name[0] == ATTRIBUTE_MARK)
      attributes[operation.attribute_count++] =
          (onnx_attribute){field->name + 1, attribute_types[field->kind], field->count, .ints = field->items};
  }
  onnx_lower_operation(g, &operation, site->results);
  fail_context(g->status, "%s", operation.kind);
}

const call_kind operator_call = {"operator", lower_operator, .fields = "name:text opset:int",
                                 .hides_sizes = true};

typedef struct operator_step {
  const tn_operator_desc *desc;
  arena scratch;
  call_fields fields;
  size_t output_count;
} operator_step;

static tn_status describe_step(void *context) {
  operator_step *s = context;
  return operator_fields(s->desc, &s->scratch, &s->fields, &s->output_count);
}

tn_value record_operator(tn_graph *g, const char *function, const tn_operator_desc *desc,
                         const tn_value *inputs, size_t count, tn_value *outputs) {
  operator_step s = {desc};
  record_try(g, function, describe_step, &s);
  tn_value first = record_call(
      g, &(call_desc){&operator_call, function, inputs, count, s.fields, (uint32_t)s.output_count, count},
      outputs);
  arena_free(&s.scratch);
  return first;
}

tn_value tn_operator(tn_graph *g, const tn_operator_desc *desc, const tn_value *inputs, size_t count,
                     tn_value *outputs) {
  return record_operator(g, __func__, desc, inputs, count, outputs);
}
