// What a pipeline in the fp16 or the int8 precision learns of the layers that fp16 does not serve.
//
// Its kernels watch what they round. tn_run and streams answer a fault by widening layers, compiling and
// running again. Any other pass reports TN_ERROR_RANGE, and so does a run that assigns variables,
// though the run after it is repaired.
#ifndef TENON_PRECISION_H
#define TENON_PRECISION_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct tn_pipeline;

typedef enum tn_need {
  TN_NEEDS_LARGE = 1,  // larger numbers
  TN_NEEDS_SMALL = 2,  // smaller ones
  TN_NEEDS_DIGITS = 4, // more digits
  TN_NEEDS_FP32 = 8,   // the very arithmetic of the default precision
} tn_need;

// Layers whose results are stored in fp32, and whose products split their operands for the matrix unit.
typedef struct tn_widening {
  const char *layer; // a name that the model lacks is ignored
  tn_need need;
  // It holds for this many later layers too; if negative, for earlier ones. INT32_MIN means every layer.
  int32_t reach;
  const char *note; // a sentence on how it was learnt; NULL for one that the compile was given
} tn_widening;

// Inputs such as the application will give.
typedef struct tn_sample {
  const struct tn_host_tensor *inputs; // as in tn_run_desc
  size_t input_count;
} tn_sample;

// Those so far, in the order in which they came. NULL past the last, which is no failure. One lives as long
// as the pipeline.
TN_API const tn_widening *tn_pipeline_widening(const struct tn_pipeline *pipeline, size_t index);

// Answers each TN_ERROR_RANGE that was reported since the last call. What that pass would have gone on to do
// is unknown, so every later layer is widened too; samples, or tn_run on the same inputs, widen fewer.
//
// It then compiles the profiles with all that the pipeline has learnt, from tn_run too. Until this call,
// argument tables keep the profiles that they had. After it, prepare them again, ask for the heap's size,
// which may have grown, and record passes and sequences anew. Those that were recorded before stay valid.
TN_API tn_status tn_pipeline_repair(struct tn_pipeline *pipeline);

#ifdef __cplusplus
}
#endif

#endif
