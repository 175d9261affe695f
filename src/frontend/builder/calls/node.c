// The user's kernels inside graphs: nodes of built ones, and operators of loaded ones.
#include "frontend/builder/calls/call.h"
#include "frontend/onnx/call.h"
#include "ir/block.h"
#include "ir/shape.h"
#include "runtime/objects/kernel.h"

#include <string.h>

ENDS_WITH(tn_node_desc, user);

// A tn_node_desc as fields, and the function that goes with them. For an operator, it leads the graph's list
// of them.
typedef struct node_definition {
  object base;
  arena memory;
  call_fields fields;
  size_t output_count;
  tn_node_fn adapt;
  void *user;
  const char *operator_name; // the graph's
  struct node_definition *next;
  onnx_extension extension;
} node_definition;

static void clear_definition(void *self) {
  node_definition *definition = self;
  object_release(definition->next);
  arena_free(&definition->memory);
}

static tn_status check_desc(const tn_node_desc *desc) {
  const shader_facts *facts = &desc->kernel->facts;
  if (desc->output_count > facts->binding_count)
    return fail(TN_ERROR_ARGUMENT, "it has %u bindings, too few for %zu outputs", facts->binding_count,
                desc->output_count);
  for (size_t i = 0; i < facts->binding_count; i++) {
    bool is_output = i >= facts->binding_count - desc->output_count;
    if (facts->bindings[i].is_written != is_output)
      return fail(TN_ERROR_ARGUMENT,
                  "it %s binding %u, which is an %s. A node's bindings are its inputs, then its outputs.",
                  is_output ? "never writes" : "writes", facts->bindings[i].binding,
                  is_output ? "output" : "input");
  }
  if (!desc->push && desc->adapt && !desc->push_bytes) return TN_OK;
  if (!desc->push && !desc->adapt && desc->push_bytes)
    return fail(TN_ERROR_ARGUMENT, "the push constants are NULL");
  return kernel_check_push(facts, desc->push_bytes);
}

typedef struct defining {
  const tn_node_desc *desc;
  node_definition *definition;
} defining;

// "outputs" has each output's type, rank and sizes.
static tn_status write_fields(void *context) {
  const tn_node_desc *desc = ((const defining *)context)->desc;
  node_definition *definition = ((const defining *)context)->definition;
  const tn_kernel *kernel = desc->kernel;
  int64_t outputs[TN_MAX_KERNEL_BINDINGS * (2 + TN_MAX_RANK)], *end = outputs;
  for (size_t i = 0; i < desc->output_count; i++) {
    tn_node_tensor output = desc->outputs ? desc->outputs[i] : (tn_node_tensor){.shape.rank = -1};
    *end++ = output.type;
    *end++ = output.shape.rank;
    for (int axis = 0; axis < output.shape.rank && axis < TN_MAX_RANK; axis++)
      *end++ = output.shape.dims[axis];
  }
  uint8_t *padded = arena_alloc(&definition->memory, kernel->facts.padded_push_bytes, 1);
  if (desc->push) memcpy(padded, desc->push, kernel->facts.push_bytes);
  tn_host_tensor push = {NULL, TN_TYPE_U8, {1, {kernel->facts.padded_push_bytes}}, padded};
  tn_host_tensor spirv = {NULL, TN_TYPE_U32, {1, {(int64_t)kernel->word_count}}, kernel->words};
  call_fields fields =
      FIELDS(TEXT_FIELD("name", kernel->name),
             TN_INTS_ATTRIBUTE("groups", desc->groups[0], desc->groups[1], desc->groups[2]),
             {"outputs", TN_ATTRIBUTE_INTS, outputs, (size_t)(end - outputs)},
             {"push", TN_ATTRIBUTE_TENSOR, &push, 1}, {"spirv", TN_ATTRIBUTE_TENSOR, &spirv, 1});
  definition->fields = fields_copy(fields, &definition->memory);
  definition->output_count = desc->output_count;
  return TN_OK;
}

static tn_status define(const tn_node_desc *given, node_definition **definition) {
  tn_node_desc desc;
  TRY(DESC_READ(tn_node_desc, given, &desc));
  TRY(object_check(desc.kernel, "kernel"));
  if (!desc.output_count) desc.output_count = 1;
  TRY(fail_context(check_desc(&desc), "%s", desc.kernel->name));
  node_definition *made = object_create(sizeof *made, clear_definition, NULL);
  if (!made) return TN_ERROR_MEMORY;
  made->adapt = desc.adapt;
  made->user = desc.user;
  tn_status status = arena_guard(write_fields, &(defining){&desc, made});
  return OBJECT_FINISH(status, made, definition);
}

// One use of a kernel, on its way into a graph.
typedef struct node_use {
  ir_graph *graph;
  call_fields fields;
  const node_definition *adapter; // may be NULL
  const ir_value *operands;
  kernel_call call;
  shader_facts facts;
  tn_node node;
} node_use;

static tn_status complete_output(const tn_node *node, tn_node_tensor *output) {
  const tn_node_tensor *first = node->input_count ? node->inputs : &(tn_node_tensor){0};
  if (output->type == TN_TYPE_NONE) output->type = first->type;
  if (output->shape.rank == -1) output->shape = first->shape;
  for (int axis = 0; axis < output->shape.rank && axis < first->shape.rank; axis++)
    if (output->shape.dims[axis] == TN_OPEN) output->shape.dims[axis] = first->shape.dims[axis];
  uint64_t bytes;
  return tensor_bytes(output->type, &output->shape, &bytes);
}

static tn_status shape_node(node_use *use) {
  tn_node *node = &use->node;
  // The function may fill in what the description leaves out, so only the second round counts.
  if (use->adapter && use->adapter->adapt) {
    for (size_t i = 0; i < node->output_count; i++) (void)complete_output(node, &node->outputs[i]);
    tn_node shown = *node;
    const char *reason = use->adapter->adapt(use->adapter->user, &shown);
    if (reason) return fail(TN_ERROR_UNSUPPORTED, "%s", reason);
    memcpy(node->groups, shown.groups, sizeof node->groups);
  }
  for (size_t i = 0; i < node->output_count; i++)
    TRY(fail_context(complete_output(node, &node->outputs[i]), "output %zu", i));
  return kernel_choose_groups(&use->facts, &node->outputs[0].shape, node->groups);
}

// The fields may come from a package. False if they could not have been written.
static bool read_fields(node_use *use) {
  call_fields fields = use->fields;
  tn_node *node = &use->node;
  const tn_host_tensor *push = field_tensor(fields, "push"), *spirv = field_tensor(fields, "spirv");
  if (push->type != TN_TYPE_U8 || spirv->type != TN_TYPE_U32) return false;
  node->push_bytes = host_tensor_bytes(push);
  node->push = arena_copy(use->graph->memory, push->data, node->push_bytes);
  use->call = (kernel_call){spirv->data, host_tensor_bytes(spirv) / sizeof(uint32_t), .push = node->push};
  for (size_t i = 0; i < COUNT_OF(node->groups); i++)
    node->groups[i] = (uint32_t)field_int_at(fields, "groups", i);
  size_t at = 0;
  for (tn_node_tensor *output = node->outputs; output < node->outputs + node->output_count; output++) {
    output->type = (tn_type)field_int_at(fields, "outputs", at++);
    output->shape.rank = (int32_t)field_int_at(fields, "outputs", at++);
    for (int axis = 0; axis < output->shape.rank && axis < TN_MAX_RANK; axis++)
      output->shape.dims[axis] = field_int_at(fields, "outputs", at++);
  }
  return at == field_named(fields, "outputs")->count && node->push_bytes % 4 == 0;
}

static tn_status describe_node(node_use *use) {
  arena *memory = use->graph->memory;
  tn_node *node = &use->node;
  node->outputs = ARENA_NEW(memory, tn_node_tensor, node->output_count);
  if (!read_fields(use)) return fail(TN_ERROR_MODEL, "a kernel's record is damaged");
  TRY(shader_reflect(use->call.words, use->call.word_count, &use->facts));
  TRY(kernel_check_push(&use->facts, node->push_bytes));
  if (node->input_count + node->output_count != use->facts.binding_count)
    return fail(TN_ERROR_ARGUMENT, "it has %u bindings, and the node has %zu inputs and %zu outputs",
                use->facts.binding_count, node->input_count, node->output_count);
  tn_node_tensor *inputs = ARENA_NEW(memory, tn_node_tensor, node->input_count);
  for (size_t i = 0; i < node->input_count; i++) {
    if (use->operands[i] == IR_NONE) return fail(TN_ERROR_ARGUMENT, "input %zu is left out", i);
    const ir_node *operand = ir_at(use->graph, use->operands[i]);
    inputs[i] = (tn_node_tensor){operand->type, operand->shape};
  }
  node->inputs = inputs;
  return shape_node(use);
}

static void add_custom(const node_use *use, ir_value *results) {
  const tn_node *node = &use->node;
  arena *memory = use->graph->memory;
  kernel_call call = use->call;
  memcpy(call.groups, node->groups, sizeof call.groups);
  hash128 key = hash_bytes((hash128){0}, call.words, call.word_count * sizeof *call.words);
  key = hash_bytes(hash_bytes(key, call.groups, sizeof call.groups), call.push, node->push_bytes);
  ir_custom_result *shapes = ARENA_NEW(memory, ir_custom_result, node->output_count);
  for (size_t i = 0; i < node->output_count; i++) {
    shapes[i] = (ir_custom_result){node->outputs[i].type, node->outputs[i].shape};
    key = hash_string(hash_string(key, tn_type_name(shapes[i].type)), shape_describe(&shapes[i].shape).chars);
  }
  ir_custom_call(use->graph,
                 &(ir_custom){.name = field_text(use->fields, "name"),
                              .key = key,
                              .payload = arena_copy(memory, &call, sizeof call),
                              .units = TN_UNIT_GPU,
                              .operands = use->operands,
                              .operand_count = node->input_count,
                              .results = shapes,
                              .result_count = node->output_count},
                 results);
}

static void lower_use(node_use *use, ir_value *results) {
  if (use->graph->status != TN_OK) return;
  tn_status status = describe_node(use);
  if (status == TN_OK)
    add_custom(use, results);
  else
    ir_fail(use->graph, status, "%s: %s", field_text(use->fields, "name"), tn_last_error());
}

static void lower_kernel_call(call_site *site) {
  node_use use = {site->graph, site->fields, site->attachment, site->operands,
                  .node = {.input_count = site->operand_count, .output_count = site->result_count}};
  lower_use(&use, site->results);
}

const call_kind kernel_node_call = {"kernel", lower_kernel_call,
                                    .fields = "name:text groups:ints outputs:ints push:tensor spirv:tensor"};

tn_value tn_kernel_node(tn_graph *g, const tn_node_desc *desc, const tn_value *inputs, size_t count,
                        tn_value *outputs) {
  node_definition *definition = NULL;
  if (!record_is_open(g)) return TN_NO_VALUE;
  tn_status status = define(desc, &definition);
  if (status != TN_OK) return record_fail_with(g, __func__, status);
  call_desc call = {&kernel_node_call,
                    __func__,
                    inputs,
                    count,
                    definition->fields,
                    (uint32_t)definition->output_count,
                    .attachment = definition->adapt ? definition : NULL};
  tn_value first = record_call(g, &call, outputs);
  object_release(definition);
  return first;
}

static node_definition *find_definition(node_definition *definition, const char *name) {
  while (definition && strcmp(definition->operator_name, name) != 0) definition = definition->next;
  return definition;
}

static bool takes_operator(void *context, const char *kind) { return find_definition(context, kind) != NULL; }

static tn_attribute show_attribute(const onnx_attribute *attribute) {
  static const tn_attribute_kind kinds[] = {
      [ATTRIBUTE_FLOAT] = TN_ATTRIBUTE_FLOAT,     [ATTRIBUTE_INT] = TN_ATTRIBUTE_INT,
      [ATTRIBUTE_STRING] = TN_ATTRIBUTE_STRING,   [ATTRIBUTE_TENSOR] = TN_ATTRIBUTE_TENSOR,
      [ATTRIBUTE_FLOATS] = TN_ATTRIBUTE_FLOATS,   [ATTRIBUTE_INTS] = TN_ATTRIBUTE_INTS,
      [ATTRIBUTE_STRINGS] = TN_ATTRIBUTE_STRINGS, [ATTRIBUTE_SPARSE_TENSOR] = TN_ATTRIBUTE_TENSOR};
  tn_attribute_kind kind = kinds[attribute->type];
  return (tn_attribute){attribute->name, kind, attribute->ints,
                        kind == TN_ATTRIBUTE_TENSOR ? 1 : attribute->count};
}

static void lower_operator(void *context, ir_graph *g, const onnx_operation *operation, ir_value *outputs) {
  const node_definition *definition = find_definition(context, operation->kind);
  if (operation->output_count > definition->output_count) {
    ir_fail(g, TN_ERROR_ARGUMENT, "it has %zu outputs, and %s was given %zu", operation->output_count,
            field_text(definition->fields, "name"), definition->output_count);
    return;
  }
  tn_attribute *attributes = ARENA_NEW(g->memory, tn_attribute, operation->attribute_count);
  for (size_t i = 0; i < operation->attribute_count; i++)
    attributes[i] = show_attribute(&operation->attributes[i]);
  node_use use = {g, definition->fields, definition, operation->inputs,
                  .node = {.input_count = operation->input_count,
                           .output_count = definition->output_count,
                           .attributes = attributes,
                           .attribute_count = operation->attribute_count}};
  ir_value results[TN_MAX_KERNEL_BINDINGS] = {IR_NONE};
  lower_use(&use, results);
  for (size_t i = 0; i < operation->output_count; i++) outputs[i] = results[i];
}

tn_status tn_graph_define_operator(tn_graph *graph, const char *name, const tn_node_desc *desc) {
  TRY(object_check(graph, "graph"));
  if (!name) return fail(TN_ERROR_ARGUMENT, "the operator's name is NULL");
  tn_operator_use *use = graph->operators, *end = graph->model ? use + graph->info.operator_count : use;
  while (use < end && strcmp(use->name, name) != 0) use++;
  if (use == end)
    return fail(
        TN_ERROR_ARGUMENT,
        "the graph is no loaded model with an operator \"%s\". A name starts with its domain and a dot.",
        name);
  if (find_definition(graph->definitions, name))
    return fail(TN_ERROR_ARGUMENT, "operator \"%s\" has a kernel already", name);
  node_definition *definition = NULL;
  TRY(define(desc, &definition));
  definition->operator_name = use->name;
  definition->next = graph->definitions;
  definition->extension = (onnx_extension){takes_operator, lower_operator, definition};
  graph->definitions = definition;
  graph->extension = &definition->extension;
  use->supported = true;
  return TN_OK;
}
