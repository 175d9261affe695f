// Chooses a unit for each layer.
//
// A survey finds what each unit can run, and the cost model says how long that would take. From those come a
// few candidate plans: one that favours each unit, and the fastest mixture. Those that the model can't tell
// apart are built and timed, step by step and as a whole. The measured steps give one more mixture, and the
// fastest whole plan is kept.
#pragma once

#include "runtime/pipeline/pipeline.h"

#include <tenon/explain.h>

#define MOST_CANDIDATES (UNIT_COUNT + 2)

// A layer's time on each unit.
typedef struct layer_times {
  double ms[UNIT_COUNT]; // NO_TIME on a unit that can't run it
  tn_units measured;
} layer_times;

typedef struct placed_layer {
  bool is_live, has_product;
  tn_type type;      // of its last value
  const tn_pin *pin; // the unit is read here, and the text only during the compile
  tn_unit pinned_to;
  obstacle obstacles[UNIT_COUNT];
  tn_units units; // that it may take: allowed, able, and as it is pinned
  layer_times times;
  double work;        // the cost model's time on the cpu unit, by which a step's time is shared out
  uint64_t cut_bytes; // of the values that are alive as it starts
  ARRAY(uint32_t) sources;
} placed_layer;

// The price of running a segment away from the host's cores.
typedef struct crossing {
  double start_ms, ms_per_byte;
} crossing;

typedef enum candidate_outcome {
  CANDIDATE_ESTIMATED,
  CANDIDATE_TIMED,
  CANDIDATE_FAR_BEHIND,
  CANDIDATE_OVER_BUDGET,
  CANDIDATE_FAILED,
  CANDIDATE_OUTCOMES
} candidate_outcome;

typedef struct candidate_result {
  tn_units units;
  uint32_t segment_count;
  double estimated_ms, measured_ms;
  uint32_t outcome; // a candidate_outcome
  uint32_t is_chosen;
} candidate_result;

// An assignment gives each layer one of: cpu, npu, gpu, or gpu and matrix, which leaves the choice to its
// step.
typedef struct candidate {
  tn_units *assignment;
  candidate_result result;
  const char *failure;
} candidate;

typedef struct placement {
  object base;
  arena memory;
  placed_layer *layers;
  size_t layer_count;
  tn_units allowed, present;
  bool matrix_is_slow;
  uint64_t output_bytes;
  crossing crossings[UNIT_COUNT];
  const char *stays_whole; // why it can't be split; else NULL
  bool has_effects;        // it has variables, kernels or images of the caller's, so no trial may run it
  bool has_open_loops;     // data decides their trips, so nothing can say how long they take
  candidate candidates[MOST_CANDIDATES];
  size_t candidate_count;
  const char *decision;
} placement;

specialiser placement_specialise;

// All of these need an arena guard.

// Sets `*p` even if it then fails.
tn_status placement_survey(const compile_job *job, const ir_graph *g, placement **p);
// Fails, naming each layer that no allowed unit can run, and each pin that can't be honoured.
tn_status placement_check(const compile_job *job, const ir_graph *g, placement *p);
// The same for the matrix unit, which only a plan's steps can show.
tn_status placement_check_steps(const compile_job *job, const plan *steps, placement *p);

// A plan to size things by, with no pipeline and no timing: for the device if that can take the whole graph.
tn_status placement_rehearse(ir_graph *g, const compile_options *options, plan **result);

// Adds a node's estimates to its layer's. `trips` is how often it is computed in a run.
void cost_add_node(const tn_pipeline *pipeline, const ir_graph *g, ir_value v, double trips,
                   placed_layer *layer);
crossing cost_of_crossing(const tn_pipeline *pipeline, int unit);
// Reads the pipeline's calibration, once.
void cost_calibrate(tn_pipeline *pipeline);
// Teaches the cache folder, for later pipelines.
void cost_learn(tn_pipeline *pipeline, int unit, double estimated_ms, double measured_ms);
// Of the device, the host and the plug-in.
hash128 cost_machine_key(const tn_pipeline *pipeline);

// The fastest by the layers' times, among those that give the `favoured` units all that they can take. That
// may be 0. NULL if there is none.
tn_units *assignment_find(placement *p, tn_units favoured);
// Fills in the units, the segments and the estimate.
candidate_result assignment_describe(const placement *p, const tn_units *assignment);
bool assignment_equal(const placement *p, const tn_units *a, const tn_units *b);
static inline tn_units side_of(tn_units units) { return units & DEVICE_UNITS ? DEVICE_UNITS : units; }

// Times a plan from host memory to host memory, and notes the times of its layers and copies.
tn_status placement_measure(const compile_job *job, placement *p, specialisation *s, double budget_ms,
                            double *wall_ms);

hash128 placement_key(const compile_job *job, const ir_graph *g, const placement *p, arena *scratch);
// Replaces the times and the candidates with those in the cache folder, if it has them.
bool placement_recall(tn_device *device, hash128 key, placement *p);
void placement_remember(tn_device *device, hash128 key, const placement *p, arena *scratch);
