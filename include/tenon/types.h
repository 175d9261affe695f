// Statuses, element types and units: the words that every other header uses.
#ifndef TENON_TYPES_H
#define TENON_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TN_API __attribute__((visibility("default")))
#else
#define TN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define TN_MAX_RANK 16

// A timeout that never ends.
#define TN_FOREVER UINT64_MAX

// A pointer to a description with its size filled in. A field that is left out takes its default.
#define TN_DESC(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

// "MAJOR.MINOR.PATCH".
TN_API const char *tn_version(void);

typedef enum tn_status {
  TN_OK = 0,
  TN_ERROR_ARGUMENT,    // a name, type, shape, size or index that the caller gave is wrong
  TN_ERROR_FILE,        // a file is missing or can't be read
  TN_ERROR_MODEL,       // the model is damaged or breaks its format's rules
  TN_ERROR_UNSUPPORTED, // the model is sound, but the allowed units can't compute it
  TN_ERROR_MEMORY,      // the host or the device has no memory left
  TN_ERROR_DEVICE,      // the driver or the system failed
  TN_ERROR_TIMEOUT,     // the work had not finished in time; it may still finish
  TN_ERROR_LIMIT,       // the input is past a limit that an option can raise; the message names it
  TN_ERROR_INTERRUPTED, // the work was given up: by tn_set_interrupt, or at the timeout of a stream's job
  TN_ERROR_RANGE, // fp16 did not serve a layer, in a pass that Tenon can't repeat: see tn_pipeline_repair
} tn_status;

// The message of this thread's last failure. It lives until this thread's next failure.
TN_API const char *tn_last_error(void);

typedef enum tn_type {
  TN_TYPE_NONE = 0,
  TN_TYPE_F32,
  TN_TYPE_F16,
  TN_TYPE_BF16,
  TN_TYPE_F64,
  TN_TYPE_BOOL, // one byte, 0 or 1
  TN_TYPE_I8,
  TN_TYPE_I16,
  TN_TYPE_I32,
  TN_TYPE_I64,
  TN_TYPE_U8,
  TN_TYPE_U16,
  TN_TYPE_U32,
  TN_TYPE_U64,
} tn_type;

// "fp32", "int64", "bool" and so on; "none" for a value that is no type.
TN_API const char *tn_type_name(tn_type type);
// Bytes an element; 0 for a value that is no type.
TN_API size_t tn_type_size(tn_type type);
// Converts `count` elements between arrays that don't overlap. Floats round to nearest even, a float becomes
// an integer by truncation, and integers wrap.
TN_API tn_status tn_convert(tn_type to_type, void *to, tn_type from_type, const void *from, size_t count);

typedef struct tn_shape {
  int32_t rank;
  int64_t dims[TN_MAX_RANK];
} tn_shape;

typedef enum tn_unit {
  TN_UNIT_CPU = 1,    // the host's cores
  TN_UNIT_GPU = 2,    // a Vulkan device's shader cores
  TN_UNIT_MATRIX = 4, // the same device's tensor cores
  TN_UNIT_NPU = 8,    // a plug-in: see <tenon/unit.h>
} tn_unit;

// A set of tn_unit bits.
typedef uint32_t tn_units;

// "cpu", "gpu", "matrix" or "npu"; "none" for a value that is not one unit.
TN_API const char *tn_unit_name(tn_unit unit);

typedef enum tn_precision {
  TN_PRECISION_MODEL = 0, // the types that the model declares
  TN_PRECISION_FP32,      // half-precision tensors between the bindings are widened
  TN_PRECISION_FP16,      // fp32 tensors between the bindings are stored as fp16; sums stay in fp32
  TN_PRECISION_INT8,      // a quantised model's products run on integer kernels; the rest is as with FP16
} tn_precision;

// Takes text that lives only during the call. It must not call Tenon.
typedef void (*tn_message_fn)(void *user, const char *message);

#ifdef __cplusplus
}
#endif

#endif
