// Moves a clip's frames through a pass. Reading, the device and writing overlap, in a fixed ring of frames.
#pragma once

#include "support/job.h"
#include "video/clip.h"

typedef struct flow_desc {
  const options *given;
  tn_device *device;
  tn_pipeline *pipeline; // from compile_pass
  int window;            // the frames that it takes
  bool has_time;
  clip_reader *reader;
  clip_writer *writer;
  clip_format made;
} flow_desc;

typedef struct flow_counts {
  int64_t read, written, cuts;
} flow_counts;

// After a fault, it ends the process.
flow_counts run_flow(const flow_desc *desc);
// As quit, but other threads may be writing a draft.
_Noreturn void quit_for(const clip_fault *fault);
