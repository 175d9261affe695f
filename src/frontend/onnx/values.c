// Finds the tensors in a serialised SequenceProto or OptionalProto.
#include "frontend/onnx/model.h"
#include "frontend/onnx/wire.h"

// The two messages number these alike.
enum { VALUE_TENSOR = 3, VALUE_SEQUENCE = 5, VALUE_LAST = 7 };

static tn_status check_content(wire_span message, uint32_t expected) {
  TRY(wire_check(message));
  wire_span rest = message;
  for (wire_field field; wire_take_field(&rest, &field);) {
    bool is_foreign = field.number > VALUE_LAST || (field.number == 1 && field.encoding != WIRE_WITH_LENGTH);
    if (is_foreign || (field.number >= VALUE_TENSOR && field.number != expected))
      return fail(TN_ERROR_MODEL, "it does not hold the kind of value that the model declares");
  }
  return TN_OK;
}

tn_status onnx_split_value(const void *data, size_t bytes, tn_port_kind kind, tn_onnx_tensor_bytes *tensors,
                           size_t capacity, int64_t *length) {
  wire_span message = {data, bytes};
  *length = TN_ABSENT;
  if (kind & TN_PORT_OPTIONAL) {
    uint32_t held = kind & TN_PORT_SEQUENCE ? VALUE_SEQUENCE : VALUE_TENSOR;
    TRY(check_content(message, held));
    if (wire_count(message, held) > 1)
      return fail(TN_ERROR_MODEL, "it holds several values, not an optional one");
    if (!wire_count(message, held)) return TN_OK;
    if (kind & TN_PORT_SEQUENCE) message = wire_last(message, held);
  }
  TRY(check_content(message, VALUE_TENSOR));
  size_t count = 0;
  for (wire_span tensor; wire_next(&message, VALUE_TENSOR, &tensor); count++)
    if (count < capacity) tensors[count] = (tn_onnx_tensor_bytes){tensor.data, tensor.bytes};
  *length = (int64_t)count;
  return TN_OK;
}
