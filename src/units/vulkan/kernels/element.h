// Turns the nodes that a step has fused into expressions for single elements.
#pragma once

#include "units/vulkan/kernels/shader.h"

// An element that one lane of a thread handles. It exists only where the guard holds.
typedef struct site {
  coordinates place;
  expr *guard;
} site;

// A load expression. Where the guard fails it touches no memory, and its value is anything.
expr *element_at(shader *s, ir_value v, const site *where);
// The same, but zero where the guard fails.
expr *element_or_zero(shader *s, ir_value v, const site *where);
// The same for an operand that is broadcast to a shape of its rank.
expr *element_broadcast(shader *s, ir_value v, const site *where);
// Where the element of a gather's or scatter's `indices` points among `count`. Narrows the site's guard.
expr *element_position(shader *s, ir_value indices, int64_t count, site *where);

// The element of a convolution's image that the weight at `tap` meets for the result at `pixel`, in a group
// of channels. Zero in the padding.
expr *element_under_tap(shader *s, const ir_node *node, site pixel, const coordinates *tap,
                        expr *channel_group);

// The store expression: turns the anchor's `values` at `sites` into the root's elements that follow from
// them, and their sites. Gates give fewer, and the guards of the lanes that are left over are false.
void element_after_anchor(shader *s, expr **values, site *sites, int lanes);
// In elements from the start of the tensor.
expr *element_address(shader *s, const plan_tensor *tensor, const coordinates *place);
