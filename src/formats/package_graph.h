// A built graph as bytes, for a package. Calls are stored by the names of their kinds.
#pragma once

#include "runtime/objects/graph.h"

#define RECORD_ALIGNMENT 64

// Takes a graph from graph_settle or tn_graph_extract. Variables are stored as they start. A call that can't
// be stored is refused by name. Needs an arena guard.
tn_status graph_save_record(const tn_graph *graph, arena *memory, const void **data, size_t *bytes);
// `data` is aligned to RECORD_ALIGNMENT, and lives as long as `keeps`, which is NULL or an object.
tn_status graph_load_record(const void *data, size_t bytes, void *keeps, tn_graph **graph);
