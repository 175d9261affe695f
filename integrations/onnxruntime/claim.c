// Finds the nodes that Tenon can run, and gathers them into as few parts as their order allows.
#include "model.h"
#include "provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <tenon/build.h>

// A larger constant is a weight, whose values don't matter to a trial.
#define LARGEST_TRIED_CONSTANT 4096

// A part's inputs and outputs must be tensors that a binding holds, and any node may come to lie at its edge.
static void check_type(task *t, const provider *self, const OrtValueInfo *value) {
  tn_port port;
  value_describe(t, value, &port);
  task_require(t, port.type != TN_TYPE_NONE, "it has a value that is not a tensor of one of Tenon's types");
  bool may_use_cpu = !self->options.units || self->options.units & TN_UNIT_CPU;
  task_require(t, may_use_cpu || tn_device_get_info(self->device)->gpu_types >> port.type & 1,
               "it has a type that the gpu unit lacks");
}

static double element_count(const tn_shape *shape) {
  double elements = 1;
  for (int axis = 0; axis < shape->rank; axis++) elements *= (double)shape->dims[axis];
  return elements;
}

static bool is_kept_constant(task *t, const OrtValueInfo *value) {
  bool is_constant = false;
  if (!ORT(t, ValueInfo_IsConstantInitializer, value, &is_constant) || !is_constant) return false;
  tn_port port;
  value_describe(t, value, &port);
  return port.type == TN_TYPE_NONE || element_count(&port.shape) <= LARGEST_TRIED_CONSTANT;
}

// A session may replace any initializer, and shows a part only the replacements of those that it reads from
// outside. Its subgraphs' nodes can form parts of their own.
static void refuse_inner_constants(task *t, const OrtNode *node) {
  subgraph_list subgraphs = node_subgraphs(t, node);
  for (size_t i = 0; i < subgraphs.count; i++) {
    value_list initializers;
    node_list nodes;
    ORT_LIST(t, initializers, subgraphs.items[i], Graph, Initializers);
    task_require(
        t, !initializers.count,
        "a subgraph has constants that the session may replace. If it does not, set the option \"frozen\"");
    ORT_LIST(t, nodes, subgraphs.items[i], Graph, Nodes);
    for (size_t n = 0; n < nodes.count; n++) refuse_inner_constants(t, nodes.items[n]);
  }
}

static tn_graph *load_alone(task *t, const provider *self, const OrtGraph *graph, const OrtNode *node) {
  value_list reads = node_reads(t, node), outputs = node_outputs(t, node);
  operand *operands = task_alloc(t, reads.count, sizeof *operands);
  size_t count = 0;
  for (size_t i = 0; operands && i < reads.count; i++) {
    const OrtValueInfo *value = reads.items[i];
    size_t earlier = 0;
    while (reads.items[earlier] != value) earlier++;
    if (!value || earlier < i) continue;
    bool is_constant = is_kept_constant(t, value);
    if (!is_constant) check_type(t, self, value);
    operands[count++] = operand_of(t, value, is_constant);
  }
  for (size_t i = 0; i < outputs.count; i++)
    if (outputs.items[i]) check_type(t, self, outputs.items[i]);
  outline alone = outline_write(t, graph, (node_list){&node, 1}, outputs);
  tn_graph *model = outline_load(t, &alone, operands, count);
  outline_free(&alone);
  if (!self->has_frozen_bodies) refuse_inner_constants(t, node);
  size_t captured = 0;
  if (!runtime_is_at_least(27) && ORT(t, Node_GetNumImplicitInputs, node, &captured))
    task_require(t, !captured,
                 "before version 1.27, a part is not given what its subgraphs read from outside");
  return model;
}

static bool is_listed(const char *list, const char *word) {
  for (size_t length; *list; list += length + strspn(list + length, ", ")) {
    length = strcspn(list, ", ");
    if (length == strlen(word) && strncmp(list, word, length) == 0) return true;
  }
  return false;
}

// Calling a model from a built graph lowers it, with stand-ins for open sizes, and compiles nothing.
static void try_lowering(task *t, const provider *self, tn_graph *model) {
  const tn_graph_info *info = tn_graph_get_info(model);
  task_check(t, tn_graph_check(model));
  for (size_t i = 0; i < info->operator_count; i++) {
    const tn_operator_use *use = tn_graph_operator(model, i);
    const char *dot = strrchr(use->name, '.');
    task_require(t, use->supported, "a subgraph has an operator that Tenon lacks");
    task_require(t, !is_listed(self->excluded, dot ? dot + 1 : use->name),
                 "the option \"exclude\" names it, or an operator within it");
  }
  tn_graph *caller;
  if (t->status || !task_check(t, tn_graph_create(&caller))) return;
  tn_call(caller, model, TN_DESC(tn_call_desc, .output_count = info->output_count), NULL);
  task_check(t, tn_graph_check(caller));
  tn_graph_release(caller);
}

static bool is_supported(const provider *self, const OrtGraph *graph, const OrtNode *node) {
  task trial = {self->api};
  const char *owner = NULL, *name = "", *kind = "";
  if (ORT(&trial, Node_GetName, node, &name) && ORT(&trial, Node_GetOperatorType, node, &kind) &&
      ORT(&trial, Node_GetEpName, node, &owner))
    task_require(&trial, !owner || !owner[0], "another provider has it");
  tn_graph *model = load_alone(&trial, self, graph, node);
  if (model) try_lowering(&trial, self, model);
  tn_graph_release(model);
  OrtStatus *refusal = task_end(&trial);
  if (!refusal) return true;
  char message[1024];
  snprintf(message, sizeof message, "node \"%s\" (%s) is not claimed. %s", name, kind,
           self->api->GetErrorMessage(refusal));
  provider_log(self, message);
  self->api->ReleaseStatus(refusal);
  return false;
}

static bool reads_outer_value(task *t, node_list nodes) {
  bool is_outer = false;
  for (size_t i = 0; i < nodes.count; i++) {
    value_list reads = node_reads(t, nodes.items[i]);
    for (size_t n = 0; n < reads.count; n++)
      if (reads.items[n] && ORT(t, ValueInfo_IsFromOuterScope, reads.items[n], &is_outer) && is_outer)
        return true;
  }
  return false;
}

// ONNX Runtime asks about a branch or a loop's body before it asks about the node that has it.
static bool is_left_alone(task *t, const provider *self, const OrtGraph *graph, node_list nodes) {
  const OrtNode *parent = NULL;
  if (!ORT(t, Graph_GetParentNode, graph, &parent)) return true;
  if (runtime_is_at_least(26)) return parent && is_supported(self, graph, parent);
  // Older ones give the parts of different graphs equal names, and then fail. 1.23 also tells of no parent.
  return self->has_compiled || parent || reads_outer_value(t, nodes);
}

static size_t id_of(task *t, const OrtNode *node) {
  size_t id = 0;
  return ORT(t, Node_GetId, node, &id) ? id : 0;
}

typedef struct staging {
  size_t *stages; // by a node's id. Tenon's nodes have odd ones, and no node comes before one that it reads.
  size_t id_count;
} staging;

static size_t earliest_stage(task *t, const staging *found, const OrtNode *node) {
  value_list reads = node_reads(t, node);
  size_t stage = 0;
  for (size_t i = 0; i < reads.count; i++) {
    const OrtNode *producer = NULL;
    bool is_outer = false;
    if (!reads.items[i] || !ORT(t, ValueInfo_IsFromOuterScope, reads.items[i], &is_outer) || is_outer ||
        !ORT(t, ValueInfo_GetValueProducer, reads.items[i], &producer, NULL) || !producer)
      continue;
    size_t id = id_of(t, producer);
    if (id < found->id_count && found->stages[id] > stage) stage = found->stages[id];
  }
  return stage;
}

typedef struct claim {
  size_t stage;
  const OrtNode *node;
} claim;

static int compare_claims(const void *first, const void *second) {
  const claim *a = first, *b = second;
  return (a->stage > b->stage) - (a->stage < b->stage);
}

// A path that leaves a stage never comes back to it, so each can be one node.
static size_t fuse_stages(task *t, claim *list, size_t count, OrtEpGraphSupportInfo *claims) {
  // Only a run's inputs show which initializers the session has replaced.
  const OrtNodeFusionOptions options = {API_VERSION, .drop_constant_initializers = false};
  const OrtNode **part = task_alloc(t, count, sizeof(void *));
  qsort(list, count, sizeof *list, compare_claims);
  size_t parts = 0;
  for (size_t i = 0, size = 0; !t->status && i < count; i++) {
    part[size++] = list[i].node;
    if (i + 1 < count && list[i + 1].stage == list[i].stage) continue;
    parts += ORT(t, GetEpApi()->EpGraphSupportInfo_AddNodesToFuse, claims, part, size, &options);
    size = 0;
  }
  return parts;
}

static void claim_from(task *t, const provider *self, const OrtGraph *graph, OrtEpGraphSupportInfo *claims) {
  node_list nodes;
  ORT_LIST(t, nodes, graph, Graph, Nodes);
  if (is_left_alone(t, self, graph, nodes)) return;
  staging found = {0};
  for (size_t i = 0; i < nodes.count; i++)
    if (id_of(t, nodes.items[i]) >= found.id_count) found.id_count = id_of(t, nodes.items[i]) + 1;
  found.stages = task_alloc(t, found.id_count, sizeof *found.stages);
  claim *list = task_alloc(t, nodes.count, sizeof *list);
  if (!found.stages || !list) return;
  size_t count = 0;
  for (size_t i = 0; i < nodes.count; i++) {
    bool is_ours = is_supported(self, graph, nodes.items[i]);
    size_t stage = earliest_stage(t, &found, nodes.items[i]);
    stage += stage % 2 != is_ours;
    found.stages[id_of(t, nodes.items[i])] = stage;
    if (is_ours) list[count++] = (claim){stage, nodes.items[i]};
  }
  char message[128];
  snprintf(message, sizeof message, "Tenon takes %zu of %zu nodes, in %zu parts", count, nodes.count,
           fuse_stages(t, list, count, claims));
  provider_log(self, message);
}

OrtStatus *ORT_API_CALL claim_nodes(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *claims) {
  const provider *self = (const provider *)ep;
  task t = {self->api};
  claim_from(&t, self, graph, claims);
  return task_end(&t);
}
