// The interface of a plug-in: a shared library that provides the npu unit.
//
// A plug-in exports tn_unit_entry. Tenon asks it which primitives and types it takes, hands it whole
// subgraphs of those to compile, and runs them on host memory. It need not link Tenon. Calls on one unit and
// its programs come one at a time, from any thread. A call that fails returns false, and says why in `error`.
#ifndef TENON_UNIT_H
#define TENON_UNIT_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

// Changes whenever anything below does, but for a new primitive. Tenon refuses a plug-in with another.
#define TN_UNIT_VERSION 1
#define TN_UNIT_MAX_OPERANDS 8

#if defined(_WIN32)
#define TN_UNIT_EXPORT __declspec(dllexport)
#else
#define TN_UNIT_EXPORT __attribute__((visibility("default")))
#endif

// Tensors are dense and row-major. "Broadcast" means: equal ranks, and each dimension is the result's or 1.
// The fields in backquotes are the node's, and its arrays have an entry for each axis of the result.
typedef enum tn_primitive {
  TN_PRIMITIVE_INPUT = 0, // every plug-in takes these two
  TN_PRIMITIVE_CONSTANT,
  // `operation` on each element of broadcast operands: "add", "max", "erf", "cast", "select" and the others
  // that `tenon explain --passes` prints.
  TN_PRIMITIVE_MAP,
  TN_PRIMITIVE_RESHAPE,
  TN_PRIMITIVE_TRANSPOSE, // the result's axis i is the operand's axis `order[i]`
  TN_PRIMITIVE_SLICE,     // result[i] = operand[`start` + i * `stride`]; a stride may be negative
  TN_PRIMITIVE_BROADCAST,
  // (x, scalar): `before` and `after` elements around x, where a negative count crops. `operation` is "fill",
  // "clamp", "reflect" or "wrap".
  TN_PRIMITIVE_PAD,
  TN_PRIMITIVE_CONCAT, // along `axis`
  // (data, indices): result[.., i, ..] = data[.., indices[.., i, ..], ..] along `axis`, and the other axes
  // broadcast. A negative index counts from the end. One out of range must fail the run.
  TN_PRIMITIVE_GATHER,
  TN_PRIMITIVE_MATMUL, // [.., M, K] x [.., K, N]; the leading axes broadcast
  // [N, C, spatial..] with [O, C / `groups`, window..], by `stride` and `dilation`, with zeros `before` and
  // `after`. A negative count crops.
  TN_PRIMITIVE_CONV,
  // The `operation`, "sum", "product", "min" or "max", over a `window` with `stride` and `dilation`.
  TN_PRIMITIVE_STENCIL,
  TN_PRIMITIVE_REDUCE,  // one of those, "arg_min" or "arg_max" over `axes`, which stay as 1
  TN_PRIMITIVE_SOFTMAX, // along `axis`; `operation` is "softmax" or "log_softmax"
  // Over `axes`. "centered" is (x - mean) / sqrt(variance + `number`), and "rms" is x / sqrt(mean(x^2) +
  // `number`).
  TN_PRIMITIVE_NORMALIZE,
  // (q [.., S, D], k [.., T, D], v [.., T, E], optional bias [.., S, T]): softmax(`number` * q k' + bias) v,
  // where all but D and E broadcast. For a row of -infinity, "plain" gives NaN and "zero_masked" gives 0.
  TN_PRIMITIVE_ATTENTION,
} tn_primitive;

typedef struct tn_unit_node {
  tn_primitive primitive;
  const char *operation; // never NULL
  const char *layer;     // the name in the model, which is any text
  size_t index;          // among its graph's nodes
  tn_type type;
  tn_shape shape;
  const struct tn_unit_node *operands[TN_UNIT_MAX_OPERANDS];
  int32_t operand_count;
  int32_t axis;
  uint32_t axes; // bit i stands for axis i
  int64_t groups;
  double number;
  int64_t order[TN_MAX_RANK], start[TN_MAX_RANK], before[TN_MAX_RANK], after[TN_MAX_RANK];
  int64_t window[TN_MAX_RANK], stride[TN_MAX_RANK], dilation[TN_MAX_RANK];
  const void *data; // a constant's elements
} tn_unit_node;

typedef struct tn_unit_graph {
  const tn_unit_node *nodes; // the inputs in their order, and then each node after its operands
  size_t node_count, input_count;
  const tn_unit_node *const *outputs; // any of the nodes, and one may be there twice
  size_t output_count;
  tn_precision precision; // with TN_PRECISION_FP16 or TN_PRECISION_INT8, fp32 nodes may be computed in fp16
} tn_unit_graph;

typedef struct tn_unit_text {
  char chars[512];
} tn_unit_text;

typedef struct tn_unit_info {
  tn_unit_text device; // what it drives, with the driver's version; measured times are cached under this
  uint32_t primitives; // bit `1 << primitive` for each that it takes
  // Bit `1 << type` for each. If it has fp16 but not fp32, and the precision allows it, Tenon gives it fp32
  // nodes as fp16, and converts the inputs and outputs.
  uint32_t types;
} tn_unit_info;

typedef struct tn_unit_interface {
  uint32_t version; // TN_UNIT_VERSION. It is the first field in every version.
  const char *name;
  // `options` is never NULL.
  bool (*open)(const char *options, tn_unit_info *info, void **unit, tn_unit_text *error);
  void (*close)(void *unit); // after each of its programs has been destroyed
  // May be NULL. Asked of each node of a primitive and types that it takes, to refuse an operation or a
  // shape. The operands have only a type and a shape, and are constants or inputs. `error` follows the
  // layer's name, as in "pads by wrapping, which this unit can't".
  bool (*takes)(void *unit, const tn_unit_node *node, tn_unit_text *error);
  // The graph and its constants live only during the call.
  bool (*compile)(void *unit, const tn_unit_graph *graph, void **program, tn_unit_text *error);
  // Returns when the outputs are written. They overlap nothing, and all tensors are aligned for their types.
  bool (*run)(void *program, const void *const *inputs, void *const *outputs, tn_unit_text *error);
  void (*destroy)(void *program);
} tn_unit_interface;

// The plug-in defines this.
TN_UNIT_EXPORT const tn_unit_interface *tn_unit_entry(void);

#ifdef __cplusplus
}
#endif

#endif
