// The record of a built graph's calls, and the draft that adds to it.
#pragma once

#include "base/thread.h"
#include "frontend/builder/calls/call.h"
#include "runtime/objects/variable.h"

// The low half of a tn_value; the high half tells graphs apart. 0 is none.
typedef uint32_t value_id;

typedef struct value_list {
  const value_id *items;
  size_t count;
} value_list;

typedef struct call {
  const call_kind *kind;
  const char *function;
  const char *name; // of its layer; may be NULL
  value_list operands, needs;
  size_t watched_count;
  call_fields fields;
  void *attachment;
  value_id first; // its results are numbered from here
  uint32_t result_count;
} call;

// What lives for as long as anything that was made from the graph.
typedef struct record {
  object base;
  arena memory;
  mutex *lock;
  ARRAY(void *) attachments;
  ARRAY(graph_variable *) variables;
} record;

tn_status record_create(record **made);
// Keeps an object alive. Needs an arena guard.
void record_attach(record *r, void *attachment);
// Needs an arena guard.
tn_status record_add_variable(record *r, const variable_desc *desc);
// Replaces a loaded model by one with these outputs, which the record keeps alive. Needs an arena guard.
tn_status model_cut(record *r, const char *const *names, size_t count, tn_graph **model);

typedef struct value_facts {
  tn_port port;
  const void *elements; // if they are known, and could decide a shape
  uint32_t call, block;
  graph_variable *variable; // NULL unless it is one
} value_facts;

// A block that has not ended.
typedef struct open_block {
  uint32_t block;
  value_id head;       // the first result of the call that opened it, or its second branch
  size_t first_effect; // among the draft's
} open_block;

typedef struct draft {
  record *record;
  uint32_t tag;
  tn_status status;
  char message[2048];

  ARRAY(call) calls;
  ARRAY(value_facts *) values;
  hash_table names; // value ids
  ARRAY(value_id) inputs, outputs, performed;
  ARRAY(const tn_port *) output_ports;

  ARRAY(bool) block_is_open; // block 0 is the graph itself
  ARRAY(open_block) blocks;  // the innermost is last
  ARRAY(value_id) effects;   // the assignments in the open blocks

  struct pipeline_cache *pipelines; // for tn_evaluate
} draft;

// Gives the first failure, or fails if a block has not ended.
tn_status draft_check(const draft *d);
// Fails, naming `role`, unless x is one of this graph's values that a call may use here.
tn_status draft_resolve(const draft *d, tn_value x, const char *role, value_id *id);
// 0 if there is none.
value_id draft_find(const draft *d, const char *name);

static inline value_facts *draft_facts(const draft *d, tn_value x) { return d->values.items[(value_id)x]; }
static inline call *draft_call(const draft *d, tn_value x) {
  return &d->calls.items[draft_facts(d, x)->call];
}
static inline tn_value draft_value(const draft *d, value_id id) {
  return id ? (tn_value)d->tag << 32 | id : 0;
}
static inline const tn_port *draft_input(const draft *d, size_t index) {
  return &d->values.items[d->inputs.items[index]]->port;
}

// Runs `work` under an arena guard, and makes its failure the graph's. False if it, or the graph, has failed.
bool record_try(tn_graph *g, const char *function, tn_status (*work)(void *context), void *context);
// The part of record_call that `work` may use. The call's results are numbered from `first`.
tn_status draft_add(draft *d, const call_desc *desc, value_id *first);
// These need an arena guard too. A name that inputs and variables can't share.
tn_status draft_check_name(const draft *d, const char *name);
void draft_set_name(draft *d, value_id id, const char *name);
// For each value, whether the roots need it. It is exact for the first result of each call.
bool *draft_mark_needed(const draft *d, value_list roots, arena *memory);
