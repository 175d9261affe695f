// ONNX operators and whole models, as parts of a graph or alone. See <tenon/build.h>.
#ifndef TENON_OPERATOR_H
#define TENON_OPERATOR_H

#include <tenon/run.h>
#include <tenon/tensor.h>
#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_attribute_kind {
  TN_ATTRIBUTE_INT = 0,
  TN_ATTRIBUTE_FLOAT,
  TN_ATTRIBUTE_STRING,
  TN_ATTRIBUTE_INTS,
  TN_ATTRIBUTE_FLOATS,
  TN_ATTRIBUTE_STRINGS,
  TN_ATTRIBUTE_TENSOR,
} tn_attribute_kind;

typedef struct tn_attribute {
  const char *name;
  tn_attribute_kind kind;
  // `count` of int64_t, double, `const char *` or tn_host_tensor. The kinds that are not lists have one.
  const void *items;
  size_t count;
} tn_attribute;

// For C: an attribute in a list's initialiser.
#define TN_INT_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_INT, (const int64_t[]){(value)}, 1}
#define TN_FLOAT_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_FLOAT, (const double[]){(value)}, 1}
#define TN_STRING_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_STRING, (const char *const[]){(value)}, 1}
#define TN_INTS_ATTRIBUTE(name, ...) {(name), TN_ATTRIBUTE_INTS, TN_INTS(__VA_ARGS__)}

typedef struct tn_operator_desc {
  size_t struct_size;
  const char *name;   // "Conv"
  const char *domain; // NULL means the default one
  int64_t opset;      // 0 means the newest
  const tn_attribute *attributes;
  size_t attribute_count;
  size_t output_count; // 0 means 1
} tn_operator_desc;

// Adds an operator. An optional input that is left out is TN_NO_VALUE. Returns the first output; `outputs`
// takes them all, and may be NULL.
TN_API tn_value tn_operator(tn_graph *g, const tn_operator_desc *desc, const tn_value *inputs, size_t count,
                            tn_value *outputs);

typedef struct tn_operator_run_desc {
  size_t struct_size;
  const tn_operator_desc *op;
  // The inputs: one of these two lists. One that is left out is NULL, or has the type TN_TYPE_NONE.
  const tn_host_tensor *inputs;
  tn_tensor *const *tensors;
  size_t input_count;
  tn_units units; // as in tn_compile_desc
  tn_precision precision;
} tn_operator_run_desc;

// These run one operator with no model. The device keeps what it compiles, for the 64 signatures (operator,
// attributes, types and options) that were used last, and for each of their shapes.

// From host memory to host memory.
TN_API tn_status tn_operator_run(tn_device *device, const tn_operator_run_desc *desc, tn_result **result);
// From tensors to new tensors, one for each output. It returns when they are computed.
TN_API tn_status tn_operator_run_tensors(tn_device *device, const tn_operator_run_desc *desc,
                                         tn_tensor **outputs);

typedef struct tn_call_desc {
  size_t struct_size;
  // One for each of the model's inputs. NULL adds placeholders like the model's own, which extends it.
  const tn_value *inputs;
  size_t input_count;
  // The tensors that are wanted, which may be any in the model. NULL means its first `output_count` outputs.
  const char *const *output_names;
  size_t output_count; // 0 means 1
  // The initializers that become variables, named "<prefix><name>". A variable of that name is shared if the
  // graph has one.
  const char *const *variables;
  size_t variable_count;
  bool all_variables; // in place of that list: every float initializer that training would change
  const char *prefix;
} tn_call_desc;

// Adds a loaded model, which `g` keeps alive. Returns the first output; `outputs` takes them all, and may be
// NULL, as may `desc`.
TN_API tn_value tn_call(tn_graph *g, tn_graph *model, const tn_call_desc *desc, tn_value *outputs);

#ifdef __cplusplus
}
#endif

#endif
