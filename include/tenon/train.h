// Gradients, losses and optimisers, for graphs that are written in code. See <tenon/build.h>.
//
//   tn_value loss = tn_cross_entropy(g, logits, labels, -1);
//   tn_output(g, "loss", loss);
//   tn_perform(g, tn_minimize(g, loss, TN_DESC(tn_minimize_desc, .learning_rate = 1e-3)));
//   tn_compile(device, g, NULL, &pipeline);
//
// Each run of that pipeline is one step of training: forward, backward and update, with no wait for the host.
#ifndef TENON_TRAIN_H
#define TENON_TRAIN_H

#include <tenon/build.h>

#ifdef __cplusplus
extern "C" {
#endif

// The gradient of the sum of y * upstream with respect to each source, in the source's type and shape.
// `upstream` has y's type and shape; left out, it is all ones. A source is any float value, and one that y
// does not depend on gets zeros. Returns the first gradient; `gradients` takes them all, and may be NULL.
//
// Gradients flow through branches, through loops that have a bound, and through other gradients. Compiling
// refuses one that would flow through a kernel of your own or a loop without a bound, and names the layer.
// In TN_PRECISION_FP16 they are stored as fp16, which loses small ones unless `upstream` scales them up.
TN_API tn_value tn_gradients(tn_graph *g, tn_value y, tn_value upstream, const tn_value *sources,
                             size_t count, tn_value *gradients);
// x, through which no gradient flows.
TN_API tn_value tn_stop_gradient(tn_graph *g, tn_value x);

// Losses are scalar means. That of 16-bit floats is fp32.

// The classes lie along `axis` of `logits`. `targets` is int32 or int64 labels, in the shape of `logits`
// without that axis, or else probabilities in its shape and type. A negative label is left out of the mean.
TN_API tn_value tn_cross_entropy(tn_graph *g, tn_value logits, tn_value targets, int64_t axis);
// The two have one shape.
TN_API tn_value tn_squared_error(tn_graph *g, tn_value x, tn_value targets);

// Zeroes each element with the chance `rate`, anew in each run, and divides the rest by 1 - rate.
TN_API tn_value tn_dropout(tn_graph *g, tn_value x, double rate);

// Both step as PyTorch's do.
typedef enum tn_optimizer {
  TN_OPTIMIZER_ADAMW = 0,
  TN_OPTIMIZER_SGD,
} tn_optimizer;

typedef struct tn_minimize_desc {
  size_t struct_size;
  // What to train. NULL means every float variable that the loss depends on, but for running statistics.
  const tn_value *variables;
  size_t variable_count;
  // The optimiser's state is variables named "optimizer/<name>/..", so it is saved and loaded with the rest.
  // Calls that give one name share it. NULL means the first of "0", "1", .. that is free.
  const char *name;

  tn_optimizer optimizer;
  // For these four, 0 means the default and a negative number means 0.
  double learning_rate; // 0.001
  double beta1, beta2;  // AdamW's: 0.9 and 0.999
  double epsilon;       // AdamW's: 1e-8
  tn_value schedule;    // a float with one element that multiplies the learning rate; may be left out
  double weight_decay;
  double max_gradient_norm; // gradients whose norm together is larger are scaled down to it; 0 means no limit
  double momentum;          // SGD's
  bool nesterov;            // SGD's

  // The loss is scaled so that fp16 can hold its gradients. A step whose gradients overflow is skipped and
  // halves the scale, and `growth_interval` good steps in a row double it. Compile with TN_PRECISION_FP16:
  // variables and their updates stay fp32. Without `mixed_precision`, all gradients stay fp32 too.
  bool mixed_precision;
  int32_t growth_interval; // 0 means 2000
  double loss_scale;       // to start with; 0 means 65536
} tn_minimize_desc;

// One step down the gradient of `loss`, a float with one element. Returns the operation, which is also a
// bool scalar: false if the step was skipped. `desc` may be NULL. Compiling fails if no gradient flows to any
// variable, or to one that is listed.
TN_API tn_value tn_minimize(tn_graph *g, tn_value loss, const tn_minimize_desc *desc);

#ifdef __cplusplus
}
#endif

#endif
