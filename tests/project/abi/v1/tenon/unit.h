// The first release's <tenon/unit.h>, without comments. Don't change it.
#pragma once

#include <tenon/tenon.h>
#define TN_UNIT_VERSION 1
#define TN_UNIT_MAX_OPERANDS 8
#if defined(_WIN32)
#define TN_UNIT_EXPORT __declspec(dllexport)
#else
#define TN_UNIT_EXPORT __attribute__((visibility("default")))
#endif
typedef enum tn_primitive {
  TN_PRIMITIVE_INPUT = 0,
  TN_PRIMITIVE_CONSTANT,
  TN_PRIMITIVE_MAP,
  TN_PRIMITIVE_RESHAPE,
  TN_PRIMITIVE_TRANSPOSE,
  TN_PRIMITIVE_SLICE,
  TN_PRIMITIVE_BROADCAST,
  TN_PRIMITIVE_PAD,
  TN_PRIMITIVE_CONCAT,
  TN_PRIMITIVE_GATHER,
  TN_PRIMITIVE_MATMUL,
  TN_PRIMITIVE_CONV,
  TN_PRIMITIVE_STENCIL,
  TN_PRIMITIVE_REDUCE,
  TN_PRIMITIVE_SOFTMAX,
  TN_PRIMITIVE_NORMALIZE,
  TN_PRIMITIVE_ATTENTION,
} tn_primitive;
typedef struct tn_unit_node {
  tn_primitive primitive;
  const char *operation;
  const char *layer;
  size_t index;
  tn_type type;
  tn_shape shape;
  const struct tn_unit_node *operands[TN_UNIT_MAX_OPERANDS];
  int32_t operand_count;
  int32_t axis;
  uint32_t axes;
  int64_t groups;
  double number;
  int64_t order[TN_MAX_RANK], start[TN_MAX_RANK], before[TN_MAX_RANK], after[TN_MAX_RANK];
  int64_t window[TN_MAX_RANK], stride[TN_MAX_RANK], dilation[TN_MAX_RANK];
  const void *data;
} tn_unit_node;
typedef struct tn_unit_graph {
  const tn_unit_node *nodes;
  size_t node_count, input_count;
  const tn_unit_node *const *outputs;
  size_t output_count;
  tn_precision precision;
} tn_unit_graph;
typedef struct tn_unit_text {
  char chars[512];
} tn_unit_text;
typedef struct tn_unit_info {
  tn_unit_text device;
  uint32_t primitives;
  uint32_t types;
} tn_unit_info;
typedef struct tn_unit_interface {
  uint32_t version;
  const char *name;
  bool (*open)(const char *options, tn_unit_info *info, void **unit, tn_unit_text *error);
  void (*close)(void *unit);
  bool (*takes)(void *unit, const tn_unit_node *node, tn_unit_text *error);
  bool (*compile)(void *unit, const tn_unit_graph *graph, void **program, tn_unit_text *error);
  bool (*run)(void *program, const void *const *inputs, void *const *outputs, tn_unit_text *error);
  void (*destroy)(void *program);
} tn_unit_interface;
TN_UNIT_EXPORT const tn_unit_interface *tn_unit_entry(void);
