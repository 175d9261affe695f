#include "base/type.h"

typedef struct type_row {
  const char *name;
  size_t size;
  bool is_float, is_integer, is_signed;
} type_row;

static const type_row types[TYPE_COUNT] = {
    [TN_TYPE_NONE] = {"none"},
    [TN_TYPE_F32] = {"fp32", 4, .is_float = true, .is_signed = true},
    [TN_TYPE_F16] = {"fp16", 2, .is_float = true, .is_signed = true},
    [TN_TYPE_BF16] = {"bf16", 2, .is_float = true, .is_signed = true},
    [TN_TYPE_F64] = {"fp64", 8, .is_float = true, .is_signed = true},
    [TN_TYPE_BOOL] = {"bool", 1},
    [TN_TYPE_I8] = {"int8", 1, .is_integer = true, .is_signed = true},
    [TN_TYPE_I16] = {"int16", 2, .is_integer = true, .is_signed = true},
    [TN_TYPE_I32] = {"int32", 4, .is_integer = true, .is_signed = true},
    [TN_TYPE_I64] = {"int64", 8, .is_integer = true, .is_signed = true},
    [TN_TYPE_U8] = {"uint8", 1, .is_integer = true},
    [TN_TYPE_U16] = {"uint16", 2, .is_integer = true},
    [TN_TYPE_U32] = {"uint32", 4, .is_integer = true},
    [TN_TYPE_U64] = {"uint64", 8, .is_integer = true},
};

static const type_row *row_of(tn_type type) {
  return &types[(unsigned)type < TYPE_COUNT ? type : TN_TYPE_NONE];
}

const char *tn_type_name(tn_type type) { return row_of(type)->name; }
size_t tn_type_size(tn_type type) { return row_of(type)->size; }
bool type_is_float(tn_type type) { return row_of(type)->is_float; }
bool type_is_integer(tn_type type) { return row_of(type)->is_integer; }
bool type_is_signed(tn_type type) { return row_of(type)->is_signed; }

const char *tn_unit_name(tn_unit unit) {
  switch (unit) {
  case TN_UNIT_CPU: return "cpu";
  case TN_UNIT_GPU: return "gpu";
  case TN_UNIT_MATRIX: return "matrix";
  case TN_UNIT_NPU: return "npu";
  }
  return "none";
}

double type_read_double(tn_type type, const void *data, size_t index) {
  double number = 0;
  type_convert(TN_TYPE_F64, &number, type, (const char *)data + index * tn_type_size(type), 1);
  return number;
}

int64_t type_read_int(tn_type type, const void *data, size_t index) {
  int64_t number = 0;
  type_convert(TN_TYPE_I64, &number, type, (const char *)data + index * tn_type_size(type), 1);
  return number;
}
