// Tenon as an execution provider: one for each session.
#pragma once

#include "task.h"

#define OPTION_BYTES 512

typedef struct provider {
  OrtEp base;
  const OrtApi *api;
  const char *name;
  const OrtLogger *logger;
  tn_device *device;
  tn_compile_desc options;
  char excluded[OPTION_BYTES]; // operators, between commas
  bool has_frozen_bodies;      // the caller replaces no initializer of a branch or a loop
  bool has_compiled; // a claim alone may be only a question, asked before local functions are inlined
} provider;

void provider_log(const provider *self, const char *message);

// The functions of OrtEp.
OrtStatus *ORT_API_CALL claim_nodes(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *claims);
OrtStatus *ORT_API_CALL compile_parts(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused_nodes,
                                      size_t count, OrtNodeComputeInfo **parts, OrtNode **context_nodes);
void ORT_API_CALL release_parts(OrtEp *ep, OrtNodeComputeInfo **parts, size_t count);
