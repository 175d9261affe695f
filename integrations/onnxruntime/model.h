// Some of ONNX Runtime's nodes as a model of their own.
#pragma once

#include "task.h"

#include <tenon/graph.h>

typedef struct excerpt {
  const OrtGraph *graph; // for the versions of its operator sets
  node_list nodes;
  value_list inputs, outputs; // a constant that is not among the inputs becomes an initializer
} excerpt;

// The caller releases it. NULL after a failure.
tn_graph *excerpt_load(task *t, const excerpt *part);
