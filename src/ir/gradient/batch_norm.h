// Batch normalisation, spelled so that it and its gradient each take one round of sums over the activations,
// and one map. These follow the rules of ir/build.h. x is [N, C, ..], and the other values are [C].
#pragma once

#include "ir/build.h"

typedef struct ir_batch_statistics {
  ir_value mean, variance; // fp32 or wider; the variance is biased
  int64_t count;           // of a channel's elements
} ir_batch_statistics;

ir_batch_statistics ir_batch_statistics_of(ir_graph *g, ir_value x);
// `scale` and `bias` may be IR_NONE. The vectors may have any float type.
ir_value ir_batch_norm(ir_graph *g, ir_value x, ir_value mean, ir_value variance, ir_value scale,
                       ir_value bias, double epsilon);

// The running statistics after this batch, in their own type. `momentum` is the batch's share.
ir_value ir_running_mean(ir_graph *g, ir_value running, ir_value mean, double momentum);
// It takes the unbiased variance.
ir_value ir_running_variance(ir_graph *g, ir_value running, const ir_batch_statistics *batch,
                             double momentum);
