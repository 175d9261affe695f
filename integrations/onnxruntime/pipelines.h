// The pipelines of a part. ONNX Runtime's graph tells only what a run will probably bring: the session may
// have replaced an initializer, and a shape may differ from the one that was declared or inferred.
#pragma once

#include "provider.h"

typedef struct pipelines pipelines;

// Compiles for what the graph tells. The caller frees it, also after a failure.
pipelines *pipelines_create(task *t, const provider *owner, const OrtGraph *graph, const OrtNode *fused);
void pipelines_free(pipelines *gone); // takes NULL

// Fills in the run's inputs, and gives the pipeline that takes them. NULL after a failure.
tn_pipeline *pipelines_choose(task *t, pipelines *self, OrtKernelContext *context, tn_run_desc *run);
