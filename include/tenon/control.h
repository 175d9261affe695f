// Branches and loops that run on the device, and control dependencies. See <tenon/build.h>.
//
// The calls between one that opens a block and one that ends it are the block. They may use any value from
// outside. Their own values leave only as the block's results, and blocks nest. Every assignment in a block
// is made whenever the block runs.
#ifndef TENON_CONTROL_H
#define TENON_CONTROL_H

#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

//   tn_if(g, condition);
//   tn_value y = tn_neg(g, x);
//   tn_else(g, &y, 1);
//   y = tn_sqrt(g, x);
//   tn_end_if(g, &y, 1);
//
// A condition is a bool with one element. The branches' results agree in count, types and shapes.
TN_API void tn_if(tn_graph *g, tn_value condition);
// Takes the first branch's results. A branch without results needs no tn_else.
TN_API void tn_else(tn_graph *g, const tn_value *results, size_t count);
// Takes the last branch's results, and replaces them by those of the whole. Returns it as an operation.
TN_API tn_value tn_end_if(tn_graph *g, tn_value *results, size_t count);

//   tn_do(g, 1000, &x, 1);
//   x = tn_mul(g, x, half);
//   tn_end_loop(g, tn_greater(g, x, limit), &x, 1);
//
// These three take the first values of the loop's state, and replace them by those that a trip starts with.
// They return the number of the trip, an int64 scalar from 0. A loop that would go on after `bound` trips
// stops, and the run fails with a fault; to stop at a limit without one, use tn_for with an `again`. With 0
// it has no bound, and can't be encoded in your own command buffer.

// Makes `trips` trips, an integer with one element. If that is a constant, it is also the bound.
TN_API tn_value tn_for(tn_graph *g, tn_value trips, int64_t bound, tn_value *state, size_t count);
// Makes its first trip if `condition` holds.
TN_API tn_value tn_while(tn_graph *g, tn_value condition, int64_t bound, tn_value *state, size_t count);
// Makes at least one trip.
TN_API tn_value tn_do(tn_graph *g, int64_t bound, tn_value *state, size_t count);
// Takes the state for the next trip, in the same types and shapes, and replaces it by the state after the
// last. There is a next trip only if `again` holds, which tn_for may leave out. Returns the count of trips
// made.
TN_API tn_value tn_end_loop(tn_graph *g, tn_value again, tn_value *state, size_t count);

// Ends the innermost block and drops it, even after a failure.
TN_API void tn_abandon_block(tn_graph *g);

// x, such that a run that needs it also performs the operations, and performs them first. If x is a variable,
// this reads it after them. Any value can stand as an operation.
TN_API tn_value tn_after(tn_graph *g, tn_value x, const tn_value *operations, size_t count);
// One operation that performs them all.
TN_API tn_value tn_group(tn_graph *g, const tn_value *operations, size_t count);
// The pipelines that tn_compile makes from now on perform the operation in every run.
TN_API void tn_perform(tn_graph *g, tn_value operation);

#ifdef __cplusplus
}
#endif

#endif
