// The kinds of call that training adds.
#pragma once

#include "frontend/builder/calls/kinds.h"

#include <tenon/train.h>

#define TRAINING_KINDS(X) \
  X(gradient)             \
  X(stop_gradient) X(cross_entropy) X(squared_error) X(gradient_check) X(loss_scale) X(sgd) X(adamw)
TRAINING_KINDS(DECLARE_KIND)

// Who asks for gradients, which decides what the call expects. Packages hold these numbers.
typedef enum gradient_use {
  GRADIENT_OF_ANY = 0,    // zeros where none flows
  GRADIENT_OF_SOME = 1,   // of a loss, and one must flow
  GRADIENT_OF_LISTED = 2, // of a loss, and all must flow
} gradient_use;

// As tn_gradients. For a loss, `upstream` is its scale or is left out.
tn_value record_gradients(tn_graph *g, const char *function, gradient_use use, tn_value y, tn_value upstream,
                          const tn_value *sources, size_t count, tn_value *gradients);

// Keeps what the current call computes out of fp16.
static inline void keep_call_wide(ir_graph *g) {
  g->layers.items[g->current_layer].precision = IR_LAYER_WIDE;
}

// The operands of sgd_call and adamw_call. The results are the new weights and the new state.
enum {
  UPDATE_WEIGHTS,
  UPDATE_GRADIENT,
  UPDATE_STEP,   // the count of steps made, this one included; the rest may be left out
  UPDATE_FIRST,  // SGD's velocity, or AdamW's mean
  UPDATE_SECOND, // AdamW's mean square
  UPDATE_SCHEDULE,
  UPDATE_FACTOR,  // for the gradient: it undoes the loss's scale, and clips
  UPDATE_IS_MADE, // false for a step that is skipped
  UPDATE_OPERANDS
};
