// Non-maximum suppression of boxes that are already in order.
#include "units/cpu/portable/task.h"

typedef struct box {
  float low_y, low_x, high_y, high_x;
} box;

static float shared_length(float low_a, float high_a, float low_b, float high_b) {
  return (high_a < high_b ? high_a : high_b) - (low_a > low_b ? low_a : low_b);
}

static float area(box b) { return (b.high_y - b.low_y) * (b.high_x - b.low_x); }

static bool overlaps(box a, box b, float limit) {
  float height = shared_length(a.low_y, a.high_y, b.low_y, b.high_y);
  float width = shared_length(a.low_x, a.high_x, b.low_x, b.high_x);
  float shared = height * width;
  return height > 0 && width > 0 && shared / (area(a) + area(b) - shared) > limit;
}

static void suppress_batches(const void *context, int64_t begin, int64_t end, void *buffer) {
  const cpu_task *task = context;
  const box *boxes = task->in[0].data;
  const uint8_t *candidates = task->in[1].data;
  float limit = *(const float *)task->in[2].data;
  int64_t count = task->node->shape.dims[1];
  box *kept = buffer;
  for (int64_t batch = begin; batch < end; batch++) {
    int64_t kept_count = 0;
    for (int64_t i = batch * count; i < (batch + 1) * count; i++) {
      bool stays = candidates[i] && kept_count < task->node->suppress.most;
      for (int64_t k = 0; stays && k < kept_count; k++) stays = !overlaps(kept[k], boxes[i], limit);
      if (stays && i - batch * count < task->node->suppress.strikers) kept[kept_count++] = boxes[i];
      ((uint8_t *)task->out)[i] = stays;
    }
  }
}

tn_status cpu_suppress(const cpu_task *task) {
  const int64_t *dims = task->node->shape.dims;
  cpu_parallel(task,
               (cpu_loop){dims[0], 16 * dims[1], (size_t)dims[1] * sizeof(box), suppress_batches, task});
  return TN_OK;
}
