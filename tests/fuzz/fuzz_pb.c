// The readers of ONNX's tensors, sequences and optional values, as the command uses them on a .pb file.
#include "command.h"
#include "formats/input_file.h"

#include <stdlib.h>
#include <tenon/ports.h>

static void read_as_command(void *path) {
  array values = read_tensor_file(path);
  check_array(&values);
  array_free(&values);
}

static void read_tensor(const void *data, size_t size) {
  tn_result *result = NULL;
  if (SUCCEEDS(tn_result_from_onnx_tensor(data, size, &result))) {
    array values = array_view(tn_result_output(result, 0));
    HOLDS(tn_result_output(result, 0)->name);
    check_array(&values);
  } else {
    HOLDS(!result);
  }
  tn_result_release(result);
}

static void read_value(const uint8_t *data, size_t size, tn_port_kind kind) {
  int64_t length, again;
  if (!SUCCEEDS(tn_split_onnx_value(data, size, kind, NULL, 0, &length))) return;
  HOLDS(length >= TN_ABSENT && length <= (int64_t)size + 1);
  size_t count = length > 0 ? (size_t)length : 0;
  tn_onnx_tensor_bytes *tensors = allocate(count, sizeof *tensors);
  HOLDS(tn_split_onnx_value(data, size, kind, tensors, count, &again) == TN_OK && again == length);
  for (size_t i = 0; i < count; i++) {
    fuzz_touch(tensors[i].data, tensors[i].bytes);
    if (i < 4) read_tensor(tensors[i].data, tensors[i].bytes);
  }
  free(tensors);
}

void fuzz_one(const uint8_t *data, size_t size) {
  read_tensor(data, size);
  read_value(data, size, TN_PORT_SEQUENCE);
  read_value(data, size, TN_PORT_OPTIONAL);
  read_value(data, size, TN_PORT_OPTIONAL | TN_PORT_SEQUENCE);
  fuzz_attempt(read_as_command, (void *)fuzz_file(data, size));
}
