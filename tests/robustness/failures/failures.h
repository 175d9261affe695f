// A scene uses a part of the API and checks its answers. The sweep plays it once for each allocation and each
// Vulkan call that it makes, and fails that one.
#pragma once

#include "api.h"

typedef enum fault {
  FAULT_NONE,
  FAULT_ONE_ALLOCATION,
  FAULT_ALL_ALLOCATIONS, // from the chosen one on, until the call has returned
  FAULT_ONE_CALL,        // of Vulkan, for want of memory
  FAULT_LOSS,            // of the device
} fault;

// host.c. Faults are counted from 0.
void fault_arm(fault kind, long number);
void fault_heal(void);
bool fault_strikes(fault kind);
bool fault_has_struck(void);
long fault_chances(void); // since it was armed
// Allocations of the library's that are yet to be freed.
long host_blocks(void);

// driver.c stands between the library and Vulkan.
extern atomic_bool device_is_lost;
long driver_objects(void);
// It keeps the pipelines of `gpu_device`, which would take most of the time to make again.
void driver_release_pipelines(void);

typedef struct scene {
  tn_device *device;
  tn_units units;
  struct {
    void *self;
    void (*release)(void *self);
  } held[64];
  int held_count;
} scene;

// Checks a failure, and heals its cause. False if the device is lost, so that the scene must end.
bool recover(tn_status status, const char *call);
// A call that fails is made again, and must then work: the failure has spoilt none of its objects.
#define STEP(call)                                        \
  do {                                                    \
    tn_status step_status = (call);                       \
    if (step_status == TN_OK) break;                      \
    if (!recover(step_status, #call)) return step_status; \
    OK(call);                                             \
  } while (0)

// The scene's end releases it.
void hold(scene *s, void *self, void (*release)(void *self));
#define HOLD(kind, self) hold(s, (self), (void (*)(void *))tn_##kind##_release)
// Declares `name`, for a call that makes it.
// NOLINTBEGIN(bugprone-macro-parentheses): a declaration can't have them
#define MAKE(kind, name, call) \
  tn_##kind *name = NULL;      \
  STEP(call);                  \
  HOLD(kind, name)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct scene_entry {
  const char *name;
  tn_status (*play)(scene *s);
  enum { ON_CPU = 1, ON_GPU = 2, ON_BOTH = 3, ON_ITS_OWN = 4 } devices;
  // It repeats a pass hundreds of times, so its faults are sampled, and it is played only for a PATTERN.
  bool is_long;
} scene_entry;

// scenes.c. The list ends with zeros.
extern const scene_entry scenes[];
void scenes_prepare(void);
void scenes_release(void);
