// What samples show of the layers that fp16 does not serve.
#pragma once

#include <tenon/pipeline.h>

// Gives `pipeline`, which has no plan yet, what the description's samples show. `*trial` is NULL or a
// pipeline whose shaders and weights are worth keeping until the compile ends. Needs an arena guard.
tn_status widenings_from_samples(tn_pipeline *pipeline, const tn_compile_desc *desc, tn_pipeline **trial);
