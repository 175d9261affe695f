// Any number of items through a pipeline that was compiled for some sizes of batch.
#ifndef TENON_BATCH_H
#define TENON_BATCH_H

#include <tenon/run.h>

#ifdef __cplusplus
extern "C" {
#endif

// A profile's batch is the first size of its first input.

// The batch to run next when `items` are left: the largest, or the smallest that holds them all. If it is
// larger than `items`, repeat the last item to fill it, and ignore the results of the copies.
TN_API int64_t tn_pipeline_batch_size(const tn_pipeline *pipeline, int64_t items);

// As tn_run, in as many batches as it takes, by the rule above. The first input has the items along its first
// axis, and so has every output; another input is split too if its first size is the count of items, and in
// the profiles that of their batch. The model must treat items apart. A pipeline with no profile runs them
// all at once.
TN_API tn_status tn_run_batches(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);

#ifdef __cplusplus
}
#endif

#endif
