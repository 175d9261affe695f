// What the files of this folder share.
//
// Every element of a value becomes a float variable, a literal or a weight, and has a number. A value is then
// an int32 constant of such numbers, in the same graph. So a view is only the same view of that constant.
#pragma once

#include "ir/compose.h"
#include "ir/constant.h"
#include "units/vulkan/inline/network.h"

// The weights buffer is addressed in words of this size.
#define WORD_BYTES 16

typedef struct writer {
  ir_graph *g;
  const tn_glsl_desc *desc;
  const char *name, *macro_name; // the second is in capitals

  ARRAY(uint32_t) weights;
  hash_table weight_places; // the word at which something starts, plus 1
  uint32_t helpers;         // a bit for each that is used
  int64_t row_words;        // of shared memory, for each invocation

  // Of the function in hand.
  bool is_cooperative;
  text body;
  ARRAY(const char *) elements;
  hash_table numbers; // of each value, by key
  int64_t multiply_adds, variables;
} writer;

// Failures are the graph's.
ir_value writer_refuse(writer *w, const char *why);
// The constant that numbers a value's elements. Writes the code for it the first time.
ir_value writer_numbers(writer *w, ir_value v);
// NULL once the graph has failed.
const char **writer_elements(writer *w, ir_value numbers);
// Numbers them.
ir_value writer_adopt(writer *w, const tn_shape *shape, const char *const *elements);
// A name for a new variable.
const char *writer_variable(writer *w);
// Adds bytes to the weights, unless that was done under the same key, and returns their first word.
int64_t writer_store(writer *w, hash128 key, const void *data, size_t bytes);
// NULL once the graph has failed.
const float *writer_floats(writer *w, ir_value constant);
// The lane of a vec4.
const char *writer_lane(writer *w, const char *vector, int64_t lane);

// scalars.c: in `form`, "$" is the name, "%" the macros' name, and "@0" to "@9" are the operands.
void writer_fill(const writer *w, text *out, const char *form, const char *const *operands);
// NULL for an operation that has no form.
const char *scalar_form(writer *w, const ir_node *node, const char *const *operands);
void scalar_write_helpers(const writer *w, text *out);

// expand.c: the same value from maps, views, reductions and dense layers. Gives `v` if it is one of those.
ir_value expand_node(writer *w, ir_value v);

// dense.c: a matmul by one constant matrix.
ir_value dense_write(writer *w, ir_value v);
