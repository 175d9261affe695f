// tn_graph_check_batch for a pipeline, which remembers its latest answers.
#pragma once

#include "base/hash.h"

#include <tenon/batch.h>

#define BATCH_VERDICTS 32

typedef struct batch_verdicts {
  struct {
    hash128 key;
    bool is_apart;
  } latest[BATCH_VERDICTS];
  size_t count; // ever given
} batch_verdicts;

// Fails only where a lack of memory or an interrupt stops the proof. Many threads may call it.
tn_status pipeline_keeps_items_apart(tn_pipeline *pipeline, int64_t count, const tn_shape *shapes,
                                     const bool *has_items, bool *is_apart);
