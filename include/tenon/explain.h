// What a pipeline does, step by step, and how long that takes.
#ifndef TENON_EXPLAIN_H
#define TENON_EXPLAIN_H

#include <tenon/run.h>

#ifdef __cplusplus
extern "C" {
#endif

// A report. It needs neither its pipeline nor its device to stay alive.
typedef struct tn_plan tn_plan;

typedef enum tn_explain_flag {
  // Asks the driver for each step's registers and spills. For that, it may compile the shaders again.
  TN_EXPLAIN_REGISTERS = 1,
} tn_explain_flag;

typedef struct tn_explain_desc {
  size_t struct_size;
  size_t profile; // the one to describe, if there is no `run`
  // The pass is repeated on the device, with its inputs in place, and this many repeats are timed.
  // Each is a whole run, so it assigns to variables as any other does.
  uint32_t timed_runs;
  uint32_t warmup_runs; // repeats before those
  // Also times each step, in repeats of their own with a barrier after every step. So the steps' times may
  // add up to more than the whole.
  bool time_steps;
  // If not NULL, the pipeline is run so, and the report is of that run. Timing needs this, and so does a full
  // report of shapes that are compiled just in time or depend on data.
  const tn_run_desc *run;
  uint64_t flags; // tn_explain_flag bits
} tn_explain_desc;

// `desc` may be NULL.
TN_API tn_status tn_explain(tn_pipeline *pipeline, const tn_explain_desc *desc, tn_plan **report);
TN_API void tn_plan_retain(tn_plan *report);
TN_API void tn_plan_release(tn_plan *report);

// Times are medians, and are negative where nothing was timed.
typedef struct tn_plan_info {
  size_t step_count;
  size_t dispatches, barriers;
  size_t host_waits; // in the middle of a run, for sizes that depend on data and between units
  bool is_partial;   // the steps stop at the first such size, since there was no run to tell it
  tn_units units;    // that the steps run on
  uint64_t heap_bytes, weight_bytes;
  uint64_t flops;
  double gpu_ms;    // between timestamps before and after the pass
  double encode_us; // of the host's time, to record the pass
  size_t layer_count, candidate_count;
  const char *decision; // how the plan was chosen
} tn_plan_info;

typedef struct tn_step {
  tn_unit unit;
  const char *reason;             // why this unit
  const char *kernel;             // the kernel's template and tile, or the primitive on the cpu unit
  const char *const *layers;      // the names of the model's layers that it computes
  const char *const *layer_kinds; // and their operators
  size_t layer_count;
  tn_type type; // of its result, as stored
  tn_shape shape;
  uint32_t dispatches;
  bool barrier;   // it waits for all earlier steps
  bool host_wait; // the host waits for it, to learn a size
  uint64_t flops; // a multiply-add counts as two
  uint64_t bytes; // of the tensors that it reads and writes
  double ms;      // on whichever unit it runs, if steps were timed
  uint32_t depth; // how many branches and loops are around it
  bool is_copy;   // between the host and the device, in a plan that is split; it computes no layer
  // With TN_EXPLAIN_REGISTERS, the most of any of its kernels, as the driver counts them. Each is negative
  // if the driver doesn't say.
  int32_t registers, spills;
} tn_step;

// A layer on one unit.
typedef struct tn_layer_option {
  tn_unit unit;
  double ms;               // its share of the step that it is in; negative if it is ruled out
  bool is_measured;        // else the cost model gave it
  const char *cause, *fix; // what rules it out, as in tn_obstacle; else NULL
} tn_layer_option;

// A layer that computes something as the model runs. Those that were folded into constants or merged into
// others are left out.
typedef struct tn_layer {
  const char *name, *kind;
  tn_unit unit;
  bool is_pinned;
  tn_type type; // of its result; fp16 where its step stores that
  size_t step;  // the layers of one step are fused
  double ms;    // its share of that step's time, if steps were timed; else as in its unit's option
  bool is_measured;
  const tn_layer_option *const *options; // for each unit that the device or the plug-in has
  size_t option_count;
  const size_t *sources; // the layers whose results it reads
  size_t source_count;
  uint32_t needs; // the tn_need bits for which it was widened
} tn_layer;

// A plan that placement considered. Times are from host memory to host memory.
typedef struct tn_candidate {
  tn_units units;
  size_t segment_count;
  double estimated_ms, measured_ms;
  bool is_chosen;
  const char *note; // why it was not timed; else empty
} tn_candidate;

TN_API const tn_plan_info *tn_plan_get_info(const tn_plan *report);
TN_API const tn_step *tn_plan_step(const tn_plan *report, size_t index);
TN_API const tn_layer *tn_plan_layer(const tn_plan *report, size_t index);
// Where sizes depend on data, these are of the last stage.
TN_API const tn_candidate *tn_plan_candidate(const tn_plan *report, size_t index);

#ifdef __cplusplus
}
#endif

#endif
