// The shader that keeps predicates. Each level of nesting has a ring of them in the heap: trip k of a round
// runs under slot k and writes slot k + 1, so no predicate changes while it is in force.
#pragma once

#include "plan/plan.h"

extern const char glsl_gate[];

enum {
  GATE_SLOT_BYTES = 16,
  GATE_LONGEST_ROUND = 62, // even, so that every round starts with its twins unswapped
  GATE_ODD_SLOT = 63,      // an odd number of trips was made
  GATE_ELSE_SLOT = 64,
  GATE_COUNTS_BYTES = 16, // of one dispatch's counts of workgroups
};

typedef enum gate_action {
  GATE_OPEN, // clears the ring, and joins `condition` with `parent` in slot 0, and its negation in the else
             // slot
  GATE_TURN, // after a round of `count` trips: makes their last slot the first, and clears the rest
  GATE_ARM,  // copies `count` dispatches' `groups` to `counts`, or zeros unless `parent` holds
} gate_action;

// An address of 0 means none.
typedef struct gate_arguments {
  uint64_t parent, condition, ring;
  uint64_t going; // a turn's: takes whether the loop would go on
  uint64_t watch; // takes `serial` if it would not
  uint64_t fault; // takes `fault_code`, unless that is 0, if it would
  uint64_t groups, counts;
  uint32_t action, parent_is_inverted, count, serial, fault_code;
} gate_arguments;

_Static_assert((GATE_ELSE_SLOT + 1) * GATE_SLOT_BYTES <= PLAN_LEVEL_BYTES, "a ring fits its level");
