// Some of ONNX Runtime's nodes as a model of their own.
#pragma once

#include "task.h"

#include "base/common/protobuf.h"

#include <tenon/graph.h>

// All of a model but what its nodes read from outside. It outlives ONNX Runtime's graph.
typedef struct outline {
  wire_writer versions, nodes;
} outline;

// `graph` gives the versions of the operator sets. The caller frees the outline, also after a failure.
outline outline_write(task *t, const OrtGraph *graph, node_list nodes, value_list outputs);
void outline_free(outline *gone);

// What the nodes read from outside: an input, or with `content` an initializer.
typedef struct operand {
  const char *name;
  int element; // as value_describe gives it
  tn_shape shape;
  const OrtValue *content;
} operand;

operand operand_of(task *t, const OrtValueInfo *value, bool is_constant);

// The caller releases it. NULL after a failure.
tn_graph *outline_load(task *t, const outline *model, const operand *operands, size_t count);
