// The npu unit on OpenVINO's C API. Its option is "device=NAME", any of OpenVINO's; the default is NPU.
#include "model.h"

#include <openvino/c/openvino.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICE_OPTION "device="

typedef struct unit {
  ov_core_t *core;
  char device[256];
  bool has_fp32;
} unit;

typedef struct port {
  tn_type type;
  tn_shape shape;
  char name[32];
} port;

typedef struct program {
  writer source; // the compiled model may read the constants in it
  ov_tensor_t *weights;
  ov_model_t *model;
  ov_compiled_model_t *compiled;
  ov_infer_request_t *request;
  size_t input_count, port_count;
  port ports[];
} program;

static bool refuse(tn_unit_text *error, const char *why) {
  snprintf(error->chars, sizeof error->chars, "%.*s", (int)sizeof error->chars - 1, why);
  return false;
}

// OpenVINO's messages have a line for each place that they passed, and the cause last.
static bool succeeds(ov_status_e status, tn_unit_text *error) {
  if (status == OK) return true;
  char *message = (char *)ov_get_last_err_msg();
  size_t end = message ? strlen(message) : 0;
  while (end && message[end - 1] == '\n') end--;
  size_t start = end;
  while (start && message[start - 1] != '\n') start--;
  refuse(error, end ? words_of("OpenVINO: %.*s", (int)(end - start), message + start).chars
                    : ov_get_error_info(status));
  ov_free(message);
  return false;
}

static void close_unit(void *handle) {
  unit *u = handle;
  if (u->core) ov_core_free(u->core);
  free(u);
}

static bool describe_member(unit *u, const char *device, tn_unit_text *names, tn_unit_text *error) {
  char *name = NULL, *abilities = NULL;
  bool is_known =
      succeeds(ov_core_get_property(u->core, device, ov_property_key_device_full_name, &name), error) &&
      succeeds(ov_core_get_property(u->core, device, ov_property_key_device_capabilities, &abilities), error);
  if (is_known) {
    size_t length = strlen(names->chars);
    snprintf(names->chars + length, sizeof names->chars - length, "%s%s", length ? ", " : "", name);
    u->has_fp32 &= strstr(abilities, "FP32") != NULL;
  }
  ov_free(name);
  ov_free(abilities);
  return is_known;
}

// "AUTO:NPU,-GPU" or "BATCH:GPU(4)" has no properties, but the devices that it lists have.
static bool describe_members(unit *u, tn_unit_text *names, tn_unit_text *error) {
  int head = (int)strcspn(u->device, ":");
  for (const char *member = u->device + head; *member++; member += strcspn(member, ","))
    if (*member != '-' &&
        !describe_member(u, words_of("%.*s", (int)strcspn(member, ",("), member).chars, names, error))
      return false;
  return names->chars[0] || describe_member(u, words_of("%.*s", head, u->device).chars, names, error);
}

// A device without fp32, as an NPU is, takes a model of floats only where the caller has allowed fp16.
static bool describe(unit *u, tn_unit_info *info, tn_unit_text *error) {
  tn_unit_text names = {""};
  ov_version_t version = {0};
  u->has_fp32 = true;
  if (!describe_members(u, &names, error) || !succeeds(ov_get_openvino_version(&version), error))
    return refuse(error, words_of("it can't use the device %s. Name another with device=NAME. %s", u->device,
                                  error->chars)
                             .chars);
  snprintf(info->device.chars, sizeof info->device.chars, "%s (%.160s), OpenVINO %s", u->device, names.chars,
           version.buildNumber);
  info->primitives = model_primitives();
  info->types = 1U << TN_TYPE_F16 | 1U << TN_TYPE_BOOL | (u->has_fp32 ? 1U << TN_TYPE_F32 : 0);
  ov_version_free(&version);
  return true;
}

static bool open_unit(const char *options, tn_unit_info *info, void **handle, tn_unit_text *error) {
  bool names_device = strncmp(options, DEVICE_OPTION, strlen(DEVICE_OPTION)) == 0;
  if (*options && !names_device) return refuse(error, "its only option is device=NAME, as in device=CPU");
  unit *u = *handle = calloc(1, sizeof *u);
  if (!u) return refuse(error, "the host has no memory left");
  snprintf(u->device, sizeof u->device, "%s", names_device ? options + strlen(DEVICE_OPTION) : "NPU");
  bool is_open = succeeds(ov_core_create(&u->core), error) && describe(u, info, error);
  if (!is_open) close_unit(u);
  return is_open;
}

static bool takes(void *handle, const tn_unit_node *node, tn_unit_text *error) {
  (void)handle;
  const char *why = model_refusal(node);
  return !why || refuse(error, words_of("%s (%s)", why, node->operation).chars);
}

static void destroy(void *handle) {
  program *p = handle;
  if (p->request) ov_infer_request_free(p->request);
  if (p->compiled) ov_compiled_model_free(p->compiled);
  if (p->model) ov_model_free(p->model);
  if (p->weights) ov_tensor_free(p->weights);
  writer_free(&p->source);
  free(p);
}

// Only in fp32 can a quotient be made exact.
static bool computes_fp32(const unit *u, const tn_unit_graph *graph) {
  bool needs_fp32 = false;
  for (size_t i = 0; i < graph->node_count; i++)
    needs_fp32 |= graph->nodes[i].type == TN_TYPE_F32 || does(&graph->nodes[i], "div");
  bool narrows = graph->precision == TN_PRECISION_FP16 || graph->precision == TN_PRECISION_INT8;
  return u->has_fp32 && needs_fp32 && !narrows;
}

// On a processor with 16 vector registers, the CPU device may fuse more maps than it can then compile.
static bool compile_model(const unit *u, program *p, tn_unit_text *error) {
  // Left to itself, OpenVINO computes in bf16 on some processors.
  const char *key = ov_property_key_hint_inference_precision, *type = p->source.computes_fp32 ? "f32" : "f16";
  return succeeds(ov_core_compile_model(u->core, p->model, u->device, 2, &p->compiled, key, type), error) ||
         (strstr(error->chars, "snippet") &&
          succeeds(ov_core_compile_model(u->core, p->model, u->device, 4, &p->compiled, key, type,
                                         "SNIPPETS_MODE", "DISABLE"),
                   error));
}

static bool build(const unit *u, const tn_unit_graph *graph, program *p, tn_unit_text *error) {
  p->source.computes_fp32 = computes_fp32(u, graph);
  if (!model_write(&p->source, graph)) return refuse(error, "the host has no memory left");
  const buffer *xml = &p->source.layers, *weights = &p->source.weights;
  ov_shape_t shape = {1, &(int64_t){(int64_t)weights->count}};
  return succeeds(ov_tensor_create_from_host_ptr(U8, shape, weights->bytes, &p->weights), error) &&
         succeeds(
             ov_core_read_model_from_memory_buffer(u->core, xml->bytes, xml->count, p->weights, &p->model),
             error) &&
         compile_model(u, p, error) &&
         succeeds(ov_compiled_model_create_infer_request(p->compiled, &p->request), error);
}

static bool compile(void *handle, const tn_unit_graph *graph, void **made, tn_unit_text *error) {
  size_t count = graph->input_count + graph->output_count;
  program *p = *made = calloc(1, sizeof *p + count * sizeof *p->ports);
  if (!p) return refuse(error, "the host has no memory left");
  p->input_count = graph->input_count;
  p->port_count = count;
  for (size_t i = 0; i < count; i++) {
    bool is_input = i < graph->input_count;
    size_t index = is_input ? i : i - graph->input_count;
    const tn_unit_node *node = is_input ? &graph->nodes[index] : graph->outputs[index];
    p->ports[i] = (port){node->type, node->shape};
    snprintf(p->ports[i].name, sizeof p->ports[i].name, "%s_%zu", is_input ? "input" : "output", index);
  }
  bool is_built = build(handle, graph, p, error);
  if (!is_built) destroy(p);
  return is_built;
}

static bool bind_port(const program *p, port *to, const void *data, tn_unit_text *error) {
  ov_element_type_e type = to->type == TN_TYPE_F32 ? F32 : to->type == TN_TYPE_F16 ? F16 : BOOLEAN;
  ov_tensor_t *tensor = NULL;
  bool is_bound = succeeds(ov_tensor_create_from_host_ptr(type, (ov_shape_t){to->shape.rank, to->shape.dims},
                                                          (void *)data, &tensor),
                           error) &&
                  succeeds(ov_infer_request_set_tensor(p->request, to->name, tensor), error);
  if (tensor) ov_tensor_free(tensor);
  return is_bound;
}

static bool run(void *handle, const void *const *inputs, void *const *outputs, tn_unit_text *error) {
  static const bool truth = true;
  program *p = handle;
  if (p->source.has_truth && !bind_port(p, &(port){TN_TYPE_BOOL, {0}, UNKNOWN_TRUTH}, &truth, error))
    return false;
  for (size_t i = 0; i < p->port_count; i++)
    if (!bind_port(p, &p->ports[i], i < p->input_count ? inputs[i] : outputs[i - p->input_count], error))
      return false;
  return succeeds(ov_infer_request_infer(p->request), error);
}

const tn_unit_interface *tn_unit_entry(void) {
  static const tn_unit_interface calls = {TN_UNIT_VERSION, "openvino", open_unit, close_unit,
                                          takes,           compile,    run,       destroy};
  return &calls;
}
