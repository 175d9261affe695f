// The operators that can be lowered. A family is a file in operators/ with one table, and a line in
// operators/families.h.
#pragma once

#include "frontend/onnx/node.h"

// The newest version of the default domain that the lowerings were written against.
#define ONNX_NEWEST_OPSET 29
#define ONNX_ANY_COUNT INT32_MAX

enum {
  ONNX_MOVES_ELEMENTS = 1, // its results hold elements of its first input, so a widened type passes through
  ONNX_KEEPS_PADDING = 2,  // a padded first input gives a padded result with the same count
};

// An operator may have several rows, for different opsets.
typedef struct onnx_operator {
  const char *name; // "Relu"; outside the default domain, "com.microsoft.Gelu"
  void (*lower)(onnx_node *node);
  int first_opset;        // the oldest version of its domain in which the operator means what `lower` does
  int max_inputs;         // a node with more is refused
  const char *attributes; // all that it knows, separated by spaces, or NULL; a node with another is refused
  int variant;            // for a lowering that serves several rows
  int last_opset;         // 0 means the newest that is known: ONNX_NEWEST_OPSET, or 1 in another domain
  unsigned traits;
} onnx_operator;

typedef struct onnx_family {
  const onnx_operator *operators;
  size_t count;
} onnx_family;

// Ends a family's file: ONNX_DEFINE_FAMILY(pool, operators);
#define ONNX_DEFINE_FAMILY(name, table) const onnx_family onnx_##name##_family = {(table), COUNT_OF(table)}

#define ONNX_FAMILY(name) extern const onnx_family onnx_##name##_family;
#include "frontend/onnx/operators/families.h"
#undef ONNX_FAMILY

// NULL if no row serves the opset. `other_opsets` then tells whether the operator has any row.
const onnx_operator *onnx_find_operator(const char *name, int64_t opset, bool *other_opsets);

// The place of `word` in a list that spaces separate, or -1. Takes NULL for an empty list.
int onnx_word_index(const char *words, const char *word);
