// Checks a call as it is recorded, and finds what can be known of its results.
#pragma once

#include "frontend/builder/calls/record.h"

// Needs an arena guard.
tn_status trial_run(const draft *d, const call *c, value_facts *results);

// For the `infer` and `agree` of kinds.

// "fp32 [?, 3]"
phrase port_describe(const tn_port *port);
// Fails with "can't take <a> with <b>: <why>".
tn_status ports_mismatch(const tn_port *a, const tn_port *b, const char *why);
// False if they are known to differ. An open size takes the other.
bool sizes_agree(int64_t *a, int64_t *b);
// The same for types and whole shapes.
bool ports_agree(tn_port *a, tn_port *b);
// The same for NumPy's broadcasting, of all but the last `skipped` axes.
bool shapes_broadcast(tn_shape *a, tn_shape *b, int skipped);
// An `agree` for operands that all broadcast together.
tn_status agree_by_broadcast(call_ports *ports);
// An `infer` for a call whose one result is like its first operand.
tn_status infer_like_first(call_ports *ports);
