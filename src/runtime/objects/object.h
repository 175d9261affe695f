// What all handles have in common: counted references, and checks of what callers pass.
#pragma once

#include "base/status.h"

#include <stdatomic.h>
#include <tenon/device.h>

// The first member of each handle's struct.
typedef struct object {
  atomic_size_t references;
  void (*clear)(void *self); // frees what it holds, also when it is only partly made
  tn_device *device;         // NULL, or one whose struct stays until this object has gone
  uint32_t process;          // the only one that may use it, or 0 if a fork's child may too
} object;

// Zeroed, with one reference. Returns NULL, and sets the message, when memory runs out.
void *object_create(size_t bytes, void (*clear)(void *self), tn_device *device);
// Both take NULL.
void *object_retain(void *self);
void object_release(void *self);

// From the parent of a fork, without the threads and the driver that it needs. It is never freed.
bool object_is_inherited(const void *self);

// Fails for NULL, for an inherited one, and once its device has been destroyed. `noun` is for the message.
tn_status object_check(const void *self, const char *noun);
// Also fails if it belongs to another device.
tn_status object_check_on(const void *self, const char *noun, const tn_device *device);

// Hands a new object to the caller if `status` is TN_OK, and releases it otherwise.
#define OBJECT_FINISH(status, made, result) \
  ((status) == TN_OK ? (*(result) = (made), TN_OK) : (object_release(made), (status)))

// Starts each call that gives a handle.
#define CLEAR_RESULT(result)                                                                     \
  do {                                                                                           \
    if (!(result))                                                                               \
      return fail(TN_ERROR_ARGUMENT, "%s: the pointer that takes the result is NULL", __func__); \
    *(result) = NULL;                                                                            \
  } while (0)

// Copies a description that may come from an older or newer header. NULL gives the defaults. Only the size
// tells them apart, so no description ends in padding.
tn_status desc_read(const void *given, void *copy, size_t bytes, const char *name);
#define DESC_READ(type, given, copy) desc_read((const type *){given}, (type *){copy}, sizeof(type), #type)
#define END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))
// A field that was added in the padding at a description's end would not change its size, and would be read
// from whatever an older program had left there.
#define ENDS_WITH(type, field) _Static_assert(sizeof(type) == END_OF(type, field), #type " ends in padding")

// Checks a type and a shape from a caller.
tn_status tensor_bytes(tn_type type, const tn_shape *shape, uint64_t *bytes);
tn_status index_check(size_t index, size_t count, const char *noun);

// Text for a message. It needs no memory, and is cut short where it doesn't fit.
typedef struct phrase {
  char chars[1024];
} phrase;

void phrase_add(phrase *out, const char *before, const char *word, const char *after);
