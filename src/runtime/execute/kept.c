#include "runtime/execute/kept.h"

#include "ir/shape.h"

typedef struct loan {
  tn_tensor *tensor;
  bool is_out;
} loan;

struct kept_memory {
  object base;
  arena memory;
  ARRAY(loan) loans;
};

static void clear_kept(void *self) {
  kept_memory *kept = self;
  for (size_t i = 0; i < kept->loans.count; i++) object_release(kept->loans.items[i].tensor);
  arena_free(&kept->memory);
}

tn_status kept_reset(tn_device *device, kept_memory **kept) {
  if (!*kept) *kept = object_create(sizeof **kept, clear_kept, device);
  if (!*kept) return TN_ERROR_MEMORY;
  for (size_t i = 0; i < (*kept)->loans.count; i++) (*kept)->loans.items[i].is_out = false;
  return TN_OK;
}

// One that is more than half empty would be missed by a larger value.
static loan *find_spare(const kept_memory *kept, bool on_device, uint64_t bytes) {
  loan *best = NULL;
  for (size_t i = 0; i < kept->loans.count; i++) {
    loan *each = &kept->loans.items[i];
    if (each->is_out) continue;
    const region *room = &each->tensor->memory;
    bool fits = !room->host == on_device && room->bytes >= bytes && room->bytes / 2 <= bytes;
    if (fits && (!best || room->bytes < best->tensor->memory.bytes)) best = each;
  }
  return best;
}

static void free_spares(kept_memory *kept) {
  size_t count = 0;
  for (size_t i = 0; i < kept->loans.count; i++) {
    if (kept->loans.items[i].is_out)
      kept->loans.items[count++] = kept->loans.items[i];
    else
      object_release(kept->loans.items[i].tensor);
  }
  kept->loans.count = count;
}

static tn_status create_tensor(tn_device *device, bool on_device, uint64_t bytes, tn_tensor **tensor) {
  tn_tensor *made;
  TRY(tensor_create_empty(device, &(tn_tensor_desc){.type = TN_TYPE_U8, .shape = *SHAPE((int64_t)bytes)},
                          &made));
  tn_status status = region_create(device, on_device, bytes, &made->memory);
  return OBJECT_FINISH(status, made, tensor);
}

tn_status kept_take(kept_memory *kept, bool on_device, uint64_t bytes, tn_tensor **tensor) {
  loan *spare = find_spare(kept, on_device, bytes);
  if (spare) {
    spare->is_out = true;
    *tensor = spare->tensor;
    return TN_OK;
  }
  // So it grows only while all that it has is in use.
  free_spares(kept);
  kept->loans.items =
      array_reserve(&kept->memory, kept->loans.items, kept->loans.count, &kept->loans.capacity, sizeof(loan));
  TRY(create_tensor(kept->base.device, on_device, bytes, tensor));
  kept->loans.items[kept->loans.count++] = (loan){*tensor, true};
  return TN_OK;
}

void kept_return(kept_memory *kept, const tn_tensor *tensor) {
  for (size_t i = 0; i < kept->loans.count; i++)
    if (kept->loans.items[i].tensor == tensor) kept->loans.items[i].is_out = false;
}

tn_status kept_move_to_host(kept_memory *kept, tn_tensor **tensor) {
  tn_tensor *source = *tensor;
  if (source->memory.host) return TN_OK;
  TRY(kept_take(kept, false, source->memory.bytes, tensor));
  TRY(tn_tensor_read(source, NULL, (*tensor)->memory.host, source->memory.bytes));
  kept_return(kept, source);
  return TN_OK;
}
