// What the runtime asks of a unit. The device's two, gpu and matrix, answer together, as they share a plan.
#pragma once

#include "base/jobs.h"
#include "base/share.h"
#include "plan/options.h"
#include "plan/plan.h"

#include <tenon/explain.h>

#define NO_TIME (-1.0)

struct size_history;

// What keeps a value off a unit. All zeros is none. The cause follows a layer's name, and the fix is a
// command in lower case.
typedef struct obstacle {
  const char *cause, *fix;
} obstacle;

// A graph, as one unit is asked about it.
typedef struct unit_view {
  const ir_graph *graph;
  const compile_options *options;
  void *processor;                // the vulkan_device, or the loaded_plugin
  const struct vulkan_caps *caps; // what a Vulkan device's kernels may count on
} unit_view;

typedef struct unit_job {
  unit_view view;
  const plan *plan; // NULL unless the unit `takes_plan`
  thread_pool *threads;
  share_table *weights; // where the programs of one model share what they pack themselves
  progress *meter;
  bool tunes;
  struct size_history *history; // NULL if the sizes never change
  bool in_frame;                // the pipeline is in use, so its user's queue should not be held up
  bool is_described;            // its kernels follow from the view's caps, and nothing else
} unit_job;

// The first member of each unit's program. It lies in the graph's arena, and never changes once it is linked.
typedef struct unit_program {
  const struct unit_calls *unit;
  const plan *plan;
  uint64_t heap_bytes;
  bool is_given_weights; // the runtime packs the plan's; else it has `weight_bytes` of its own
  uint64_t weight_bytes;
} unit_program;

typedef struct unit_links {
  const uint64_t *addresses;             // for each value that is a weight or a variable
  const uint32_t *step_codes;            // what each step writes to the fault flag; 0 if it can't
  const struct watch_codes *watch_codes; // the same for each watch
} unit_links;

typedef struct unit_arguments {
  const void *const *inputs;
  void *const *outputs;
  const void *const *weights; // for each of the plan's tensors; only those of weights and variables are read
  void *heap;
  uint32_t seed;
  uint64_t timeout_ns; // a run that is still going after this long fails with TN_ERROR_TIMEOUT; 0 means never
  double *step_seconds; // if not NULL, takes the time of each listed step that the unit can time
} unit_arguments;

typedef struct unit_step {
  tn_step shown; // with no layers, operations or time
  ir_value root;
  plan_values values; // all that it computes; none stands for the root alone
} unit_step;

typedef struct unit_steps {
  ARRAY(unit_step) list;
  size_t barriers;
} unit_steps;

// All but `run` and `destroy` are called under an arena guard.
typedef struct unit_calls {
  bool takes_plan; // else it takes the graph as the passes that all units share have left it
  // For computing a value, or else only for holding it.
  obstacle (*find_obstacle)(const unit_view *view, ir_value v, bool is_computed, arena *memory);

  // A program is made in this order, so that the runtime can check its size before it takes memory, and pack
  // weights while shaders compile. `create` sets `*program` even if it then fails. The others may be NULL.
  tn_status (*create)(const unit_job *job, unit_program **program);
  tn_status (*list_tasks)(unit_program *program, const unit_job *job, size_t *count);
  tn_status (*run_task)(unit_program *program, size_t index); // threads may each take one
  tn_status (*link)(unit_program *program, const unit_links *links);
  void (*destroy)(unit_program *program);

  // From host memory to host memory, on any number of threads. NULL for the device, whose programs the
  // runtime records.
  tn_status (*run)(const unit_program *program, const unit_arguments *arguments);
  unit_steps (*list_steps)(const unit_program *program, arena *memory);
} unit_calls;

extern const unit_calls cpu_unit, vulkan_unit, plugin_unit;

// A `list_steps` for a program that runs its plan's steps as they are.
unit_steps unit_list_plan_steps(const unit_program *program, arena *memory);
// True if no value that the outputs need has an obstacle. Needs an arena guard.
bool unit_takes_graph(const unit_calls *asked, const unit_view *view, arena *scratch);
