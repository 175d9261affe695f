// What the commands that compile have in common: a model, its inputs and a device.
#pragma once

#include "formats/json.h"
#include "support/samples.h"

#include <tenon/tenon.h>
#include <tenon/tiling.h>

// The error that fp16 may add, unless --tolerance says otherwise.
#define HALF_TOLERANCE 1e-2

typedef struct job {
  const options *given;
  tn_graph *graph;
  tn_graph *declared; // as it was loaded, once job_read_inputs has given `graph` its lists' lengths
  inputs inputs;
  sample_set samples; // read by the first job_compile_desc
  tn_device *device;  // created by the first compile, so that bad input is refused without that wait
  tn_plugin *plugin;
  bool prefers_gpu; // even a software driver comes before the cpu unit
  bool may_tile;    // without --memory too, if the model does not fit
  uint64_t tile_budget;
  tn_tiling *tiling; // the last compile's, if it has one; job_run then goes through all of its panes
  double load_ms, compile_ms;
  uint64_t explain_flags; // for job_explain
} job;

// Loads the model. Its inputs are read next, by job_read_inputs.
job job_open(const options *given);
// `files` has one entry for each input, NULL where there is none.
void job_read_inputs(job *work, const char *const *files);
void job_close(job *work);

// Opens it if need be.
tn_device *job_device(job *work);
// What the flags ask for.
tn_compile_desc job_compile_desc(job *work);
void job_take_shapes(tn_compile_desc *desc, const tn_profile *shapes);
tn_pipeline *job_compile(job *work, const tn_compile_desc *desc);
tn_result *job_run(job *work, tn_pipeline *pipeline);
// The one that has the shapes of the job's inputs.
size_t job_profile(const job *work, const tn_pipeline *pipeline);
// The steps for the job's inputs. It runs the model only where a size depends on data. The caller releases
// it.
tn_plan *job_explain(job *work, tn_pipeline *pipeline);

// Names the device and the units that the pipeline uses, on standard error.
void job_note_device(const job *work, tn_units units);
// Says there which layers were widened beyond fp16, and why.
void note_widenings(const tn_pipeline *pipeline);
// A report with the keys that the commands share.
json_t *job_json(const job *work, tn_units units);
