#include "command.h"
#include "support/attempt.h"
#include "support/bounds.h"

void fuzz_attempt(void (*work)(void *context), void *context) {
  bounds_adopt(
      TN_DESC(tn_limits, .fields = 400, .elements = 1 << 16, .pixels = 1 << 14, .host_bytes = 1 << 20));
  const char *message = attempt(work, context);
  HOLDS(!message || *message);
  release_kept();
}

void check_array(const array *values) {
  size_t bytes = 0;
  HOLDS(tn_type_size(values->type) && values->shape.rank >= 0 && values->shape.rank <= TN_MAX_RANK);
  HOLDS(shape_bytes(&values->shape, tn_type_size(values->type), &bytes));
  fuzz_touch(values->data, bytes);
  for (size_t i = 0; values->type == TN_TYPE_BOOL && i < bytes; i++) HOLDS(((uint8_t *)values->data)[i] <= 1);
}
