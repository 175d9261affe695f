// The calls that take limits.
#include "base/limit.h"
#include "runtime/objects/object.h"

#include <tenon/build.h>

ENDS_WITH(tn_limits, device_bytes);

static tn_status run_within(const tn_limits *given, tn_status (*work)(void *context), void *context) {
  tn_limits limits;
  TRY(DESC_READ(tn_limits, given, &limits));
  for (limit_id which = 0; which < LIMIT_COUNT; which++)
    TRY(limit_check_setting(which, *limit_field(&limits, which)));
  return limits_guard(&limits, work, context);
}

typedef struct load_call {
  const char *path;
  const void *data;
  size_t bytes;
  uint32_t flags;
  tn_graph **graph;
  tn_package **package;
} load_call;

static tn_status create_graph(void *graph) { return tn_graph_create(graph); }

static tn_status load_graph(void *context) {
  const load_call *call = context;
  return tn_graph_load(call->path, call->graph);
}

static tn_status load_graph_memory(void *context) {
  const load_call *call = context;
  return tn_graph_load_memory(call->data, call->bytes, call->graph);
}

static tn_status load_package(void *context) {
  const load_call *call = context;
  return tn_package_load(call->path, call->flags, call->package);
}

static tn_status load_package_memory(void *context) {
  const load_call *call = context;
  TRY(limit_check(LIMIT_FILE_BYTES, call->bytes, "the package has"));
  return tn_package_load_memory(call->data, call->bytes, call->flags, call->package);
}

tn_status tn_graph_create_with_limits(const tn_limits *limits, tn_graph **graph) {
  CLEAR_RESULT(graph);
  return run_within(limits, create_graph, (void *)graph);
}

tn_status tn_graph_load_with_limits(const char *path, const tn_limits *limits, tn_graph **graph) {
  CLEAR_RESULT(graph);
  return run_within(limits, load_graph, &(load_call){path, .graph = graph});
}

tn_status tn_graph_load_memory_with_limits(const void *data, size_t bytes, const tn_limits *limits,
                                           tn_graph **graph) {
  CLEAR_RESULT(graph);
  return run_within(limits, load_graph_memory, &(load_call){NULL, data, bytes, .graph = graph});
}

tn_status tn_package_load_with_limits(const char *path, uint32_t flags, const tn_limits *limits,
                                      tn_package **package) {
  CLEAR_RESULT(package);
  return run_within(limits, load_package, &(load_call){path, .flags = flags, .package = package});
}

tn_status tn_package_load_memory_with_limits(const void *data, size_t bytes, uint32_t flags,
                                             const tn_limits *limits, tn_package **package) {
  CLEAR_RESULT(package);
  return run_within(limits, load_package_memory, &(load_call){NULL, data, bytes, flags, .package = package});
}

tn_status tn_limits_set(tn_limits *limits, const char *name, uint64_t value) {
  limit_id which;
  tn_limits known;
  if (!limits) return fail(TN_ERROR_ARGUMENT, "the limits are NULL");
  TRY(DESC_READ(tn_limits, limits, &known));
  TRY(limit_find(name, &which));
  TRY(limit_check_setting(which, value));
  size_t end = (size_t)((char *)(limit_field(&known, which) + 1) - (char *)&known);
  if (end > limits->struct_size)
    return fail(TN_ERROR_ARGUMENT, "the struct_size of tn_limits leaves no room for \"%s\"", name);
  *limit_field(limits, which) = value;
  return TN_OK;
}

typedef struct limit_call {
  limit_id which;
  uint64_t amount;
} limit_call;

static tn_status read_value(void *context) {
  limit_call *call = context;
  call->amount = limit_value(call->which);
  return TN_OK;
}

static tn_status check_amount(void *context) {
  const limit_call *call = context;
  return limit_check(call->which, call->amount, call->which >= LIMIT_HOST_BYTES ? "it needs" : "it has");
}

uint64_t tn_limits_get(const tn_limits *limits, const char *name) {
  limit_call call = {0};
  return limit_find(name, &call.which) == TN_OK && run_within(limits, read_value, &call) == TN_OK
             ? call.amount
             : 0;
}

tn_status tn_limits_check(const tn_limits *limits, const char *name, uint64_t amount) {
  limit_call call = {.amount = amount};
  TRY(limit_find(name, &call.which));
  return run_within(limits, check_amount, &call);
}
