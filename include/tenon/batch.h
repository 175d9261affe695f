// Any number of items, each with the result that it would get alone. Items share a batch only where the
// graph proves that they don't meet.
#ifndef TENON_BATCH_H
#define TENON_BATCH_H

#include <tenon/run.h>

#ifdef __cplusplus
extern "C" {
#endif

// Succeeds if the graph proves, for a batch of `count`, that no result depends on another item, on the count,
// or on an item's place. Otherwise the message names what is in the way. Both lists have
// an entry for each input: its shape in that batch, and whether the items lie along its first axis. They do
// in every output. All items share the other inputs.
TN_API tn_status tn_graph_check_batch(tn_graph *graph, int64_t count, const tn_shape *shapes,
                                      const bool *has_items);

// The batch to run next when `items` are left. A profile's batch is the first size of its first input, and
// this is the largest that passes the check above, or the smallest that holds all the items. If it is larger
// than `items`, repeat the last item to fill it, and ignore the results of the copies. It is 1 if no batch
// passes, and 0, with the reason, if the pipeline can't take that either.
TN_API int64_t tn_pipeline_batch_size(const tn_pipeline *pipeline, int64_t items);

// As tn_run, in as many batches as it takes, by the rule above. The first input has the items along its first
// axis, and so has every output; another input is split too if its first size is the count of items, and may
// be that of their batch. A pipeline with no profile for them runs them all at once, if that passes the
// check. Where no batch does, each item runs alone, and that shape is compiled even without `just_in_time`. A
// model that fixes a larger batch is then refused.
TN_API tn_status tn_run_batches(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);

#ifdef __cplusplus
}
#endif

#endif
