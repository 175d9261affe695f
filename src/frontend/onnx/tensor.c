#include "frontend/onnx/tensor.h"

#include "base/common/onnx_fields.h"
#include "base/limit.h"
#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"

#include <inttypes.h>
#include <schema.pb-c.h>
#include <string.h>

// A smaller tensor stays in its message when the model is stored.
#define MIN_STORED_BYTES 1024

tn_status tensor_check_elements(const tn_shape *shape) {
  return limit_check(LIMIT_ELEMENTS, shape_widest_span(shape), "its shape spans");
}

// The limit on elements keeps every count of bits in range.
static tn_status read_shape(const int64_t *dims, size_t rank, tn_shape *shape) {
  TRY(limit_check(LIMIT_RANK, rank, "it has"));
  *shape = (tn_shape){.rank = (int32_t)rank};
  for (size_t i = 0; i < rank; i++) shape->dims[i] = dims[i];
  for (size_t i = 0; i < rank; i++)
    if (dims[i] < 0) return fail(TN_ERROR_MODEL, "its shape %s is negative", shape_describe(shape).chars);
  return tensor_check_elements(shape);
}

static size_t element_count(const onnx_tensor *tensor) { return (size_t)shape_elements(&tensor->shape); }

static size_t packed_bytes(const onnx_tensor *tensor) {
  return (size_t)divide_up(shape_elements(&tensor->shape) * onnx_element_describe(tensor->element)->bits, 8);
}

static tn_status check_amount(const onnx_tensor *tensor, uint64_t found, uint64_t needed, const char *unit) {
  if (found == needed) return TN_OK;
  return fail(TN_ERROR_MODEL, "it has %" PRIu64 " %s, but %s %s needs %" PRIu64, found, unit,
              onnx_element_describe(tensor->element)->name, shape_describe(&tensor->shape).chars, needed);
}

// Takes the elements from bytes that are laid out as raw_data is.
static void take_packed(tensor_reader *reader, const uint8_t *packed, bool may_borrow, onnx_tensor *tensor) {
  const onnx_element_info *info = onnx_element_describe(tensor->element);
  size_t count = element_count(tensor), size = tn_type_size(info->type);
  tensor->bytes = count * size;
  if (may_borrow && count && !info->widened && info->type != TN_TYPE_BOOL && (uintptr_t)packed % size == 0) {
    tensor->data = packed;
    return;
  }
  void *copy = arena_alloc(reader->memory, count, size);
  tensor->data = copy;
  if (info->widened) {
    onnx_element_widen(tensor->element, packed, count, copy);
  } else if (info->type == TN_TYPE_BOOL) {
    type_convert(TN_TYPE_BOOL, copy, TN_TYPE_U8, packed, count);
  } else if (count) {
    memcpy(copy, packed, tensor->bytes);
  }
}

static const char *external_entry(const Tenon__Tensor *proto, const char *key) {
  for (size_t i = 0; i < proto->n_external_data; i++) {
    const Tenon__Entry *entry = proto->external_data[i];
    if (entry->key && strcmp(entry->key, key) == 0) return entry->value;
  }
  return NULL;
}

// Leaves `number` alone if the entry is absent.
static tn_status external_number(const Tenon__Tensor *proto, const char *key, uint64_t *number) {
  const char *digits = external_entry(proto, key);
  if (!digits) return TN_OK;
  size_t length = strspn(digits, "0123456789");
  if (length == 0 || length > 18 || digits[length]) {
    return fail(TN_ERROR_MODEL, "the %s \"%s\" is not a count of bytes", key, digits);
  }
  *number = 0;
  for (size_t i = 0; i < length; i++) *number = *number * 10 + (uint64_t)(digits[i] - '0');
  return TN_OK;
}

static tn_status read_side_file(tensor_reader *reader, const Tenon__Tensor *proto, const char *location,
                                onnx_tensor *tensor) {
  uint64_t offset = 0, length = packed_bytes(tensor);
  TRY(external_number(proto, "offset", &offset));
  TRY(external_number(proto, "length", &length));
  TRY(check_amount(tensor, length, packed_bytes(tensor), "bytes"));
  const uint8_t *data = NULL;
  TRY(side_files_read(reader->side_files, location, offset, length, &data));
  reader->in_side_file = (wire_span){length ? data : NULL, length};
  take_packed(reader, reader->in_side_file.data, true, tensor);
  return TN_OK;
}

static tn_status read_external(tensor_reader *reader, const Tenon__Tensor *proto, onnx_tensor *tensor) {
  const char *location = external_entry(proto, "location");
  if (!location || !*location) return fail(TN_ERROR_MODEL, "its data is in a side file that it doesn't name");
  return fail_context(read_side_file(reader, proto, location, tensor), "side file \"%s\"", location);
}

typedef struct typed_field {
  const void *items;
  size_t count, size;
} typed_field;

static typed_field field_for(const Tenon__Tensor *proto, onnx_element element) {
  switch (element) {
  case ONNX_FLOAT: return (typed_field){proto->float_data, proto->n_float_data, 4};
  case ONNX_DOUBLE: return (typed_field){proto->double_data, proto->n_double_data, 8};
  case ONNX_INT64: return (typed_field){proto->int64_data, proto->n_int64_data, 8};
  case ONNX_UINT32:
  case ONNX_UINT64: return (typed_field){proto->uint64_data, proto->n_uint64_data, 8};
  default: return (typed_field){proto->int32_data, proto->n_int32_data, 4};
  }
}

// An item holds one element in its low bits, or one byte of 2- or 4-bit elements.
static tn_status read_typed(tensor_reader *reader, const Tenon__Tensor *proto, onnx_tensor *tensor) {
  typed_field field = field_for(proto, tensor->element);
  size_t bits = (size_t)onnx_element_describe(tensor->element)->bits;
  bool in_bytes = bits <= 4;
  TRY(check_amount(tensor, field.count, in_bytes ? packed_bytes(tensor) : element_count(tensor), "values"));
  const uint8_t *items = field.items;
  if (bits == 8 * field.size) {
    take_packed(reader, items, false, tensor);
    return TN_OK;
  }
  uint8_t *packed = arena_alloc(reader->scratch, packed_bytes(tensor) + 1, 1);
  size_t bytes = in_bytes ? 1 : bits / 8;
  for (size_t i = 0; i < field.count; i++) {
    if (bits == 6) {
      unsigned code = (items[i * field.size] & 0x3fu) << (i * 6 % 8);
      packed[i * 6 / 8] |= (uint8_t)code;
      packed[i * 6 / 8 + 1] |= (uint8_t)(code >> 8);
    } else {
      memcpy(packed + i * bytes, items + i * field.size, bytes);
    }
  }
  take_packed(reader, packed, false, tensor);
  return TN_OK;
}

static bool is_worth_storing(onnx_element element, size_t bytes) {
  return bytes >= MIN_STORED_BYTES && !onnx_element_describe(element)->widened;
}

// Protobuf aligns nothing, and a copy would hold most weights twice. A stored tensor's message is not read
// again, so its elements can move over its other fields, which leave room enough for that.
static const uint8_t *align_within(wire_span message, wire_span raw, size_t size) {
  size_t skipped = -(uintptr_t)message.data % size;
  if ((uintptr_t)raw.data % size == 0 || skipped + raw.bytes > message.bytes) return raw.data;
  return memmove((uint8_t *)message.data + skipped, raw.data, raw.bytes);
}

static tn_status read_elements(tensor_reader *reader, const Tenon__Tensor *proto, wire_span message,
                               onnx_tensor *tensor) {
  TRY(read_shape(proto->dims, proto->n_dims, &tensor->shape));
  if (proto->data_type <= ONNX_UNDEFINED || proto->data_type >= ONNX_ELEMENT_COUNT) {
    return fail(TN_ERROR_MODEL, "it has the unknown type %d", (int)proto->data_type);
  }
  tensor->element = (onnx_element)proto->data_type;
  // The node that reads it is refused, and the model can still be inspected.
  if (!onnx_element_describe(tensor->element)->type) return TN_OK;
  if (proto->has_segment) return fail(TN_ERROR_UNSUPPORTED, "tensors stored in segments are not supported");
  reader->bytes_read += packed_bytes(tensor);
  if (proto->data_location == LOCATION_EXTERNAL) return read_external(reader, proto, tensor);
  wire_span raw = wire_last(message, TENSOR_RAW_DATA);
  if (!raw.bytes) return read_typed(reader, proto, tensor);
  TRY(check_amount(tensor, raw.bytes, packed_bytes(tensor), "bytes"));
  if (reader->may_overwrite && is_worth_storing(tensor->element, raw.bytes))
    raw.data = align_within(message, raw, tn_type_size(onnx_element_describe(tensor->element)->type));
  take_packed(reader, raw.data, reader->may_borrow, tensor);
  return TN_OK;
}

static tn_status name_failure(tn_status status, const onnx_tensor *tensor) {
  return *tensor->name ? fail_context(status, "tensor \"%s\"", tensor->name) : status;
}

tn_status tensor_read(tensor_reader *reader, wire_span message, onnx_tensor *tensor) {
  void *decoded;
  TRY(wire_decode(message, &tenon__tensor__descriptor, reader->scratch, &decoded));
  const Tenon__Tensor *proto = decoded;
  *tensor = (onnx_tensor){.name = arena_string(reader->memory, proto->name ? proto->name : "")};
  wire_span label = stored_label(message, reader->scratch);
  TRY(name_failure(read_elements(reader, proto, message, tensor), tensor));
  // Any number of tensors may name the same bytes of a side file.
  TRY(limit_check(LIMIT_FILE_BYTES, reader->bytes_read, "the model's tensors have at least"));
  bool is_external = tensor->data && proto->data_location == LOCATION_EXTERNAL;
  if (!is_external && !is_worth_storing(tensor->element, tensor->bytes)) return TN_OK;
  label.data = arena_copy(reader->memory, label.data, label.bytes);
  wire_span elements = is_external ? reader->in_side_file : (wire_span){tensor->data, tensor->bytes};
  ARRAY_PUSH(reader->memory, reader->stored, (stored_tensor){message.data, label, elements});
  return TN_OK;
}

// `indices` has an offset or a row of coordinates for each value. Gives -1 for one out of range.
static int64_t sparse_offset(const onnx_tensor *indices, size_t i, const tn_shape *shape) {
  tn_type type = onnx_element_describe(indices->element)->type;
  if (indices->shape.rank == 1) {
    int64_t offset = type_read_int(type, indices->data, i);
    return offset < shape_elements(shape) ? offset : -1;
  }
  int64_t offset = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t coordinate = type_read_int(type, indices->data, i * (size_t)shape->rank + (size_t)axis);
    if (coordinate < 0 || coordinate >= shape->dims[axis]) return -1;
    offset = offset * shape->dims[axis] + coordinate;
  }
  return offset;
}

static tn_status densify(tensor_reader *reader, const onnx_tensor *values, const onnx_tensor *indices,
                         onnx_tensor *tensor) {
  if (!values->data) return TN_OK;
  int64_t count = shape_elements(&values->shape);
  bool fits = shape_equal(&indices->shape, SHAPE(count)) ||
              shape_equal(&indices->shape, SHAPE(count, tensor->shape.rank));
  if (count && (!fits || !type_is_integer(onnx_element_describe(indices->element)->type))) {
    return fail(TN_ERROR_MODEL, "its sparse indices don't match its %" PRId64 " values", count);
  }
  size_t size = tn_type_size(onnx_element_describe(tensor->element)->type);
  TRY(limit_check_folding(element_count(tensor) * size, values->bytes, "made dense, it grows by"));
  uint8_t *dense = arena_alloc(reader->memory, element_count(tensor), size);
  hash_table filled = {.memory = reader->scratch};
  for (size_t i = 0; i < (size_t)count; i++) {
    int64_t offset = sparse_offset(indices, i, &tensor->shape);
    if (offset < 0) return fail(TN_ERROR_MODEL, "its sparse index %zu is out of range", i);
    if (!hash_table_add(&filled, (hash128){(uint64_t)offset}, 1))
      return fail(TN_ERROR_MODEL, "its sparse index %zu repeats an earlier one", i);
    memcpy(dense + (size_t)offset * size, (const uint8_t *)values->data + i * size, size);
  }
  tensor->data = dense;
  tensor->bytes = element_count(tensor) * size;
  return TN_OK;
}

tn_status tensor_read_sparse(tensor_reader *reader, wire_span message, onnx_tensor *tensor) {
  void *decoded;
  TRY(wire_decode(message, &tenon__sparse_tensor__descriptor, reader->scratch, &decoded));
  const Tenon__SparseTensor *proto = decoded;
  onnx_tensor values, indices = {0};
  TRY(tensor_read(reader, wire_last(message, SPARSE_VALUES), &values));
  wire_span index_message = wire_last(message, SPARSE_INDICES);
  if (index_message.bytes) TRY(name_failure(tensor_read(reader, index_message, &indices), &values));
  *tensor = (onnx_tensor){.name = values.name, .element = values.element};
  TRY(name_failure(read_shape(proto->dims, proto->n_dims, &tensor->shape), tensor));
  return name_failure(densify(reader, &values, &indices, tensor), tensor);
}
