// One pass from a clip's planes to the next clip's: colour conversion, padding, the model and its state.
#pragma once

#include "support/job.h"
#include "video/clip.h"
#include "video/roles.h"

// Its inputs are each frame's luma and then its chroma, if it has any, and last the time, if the model takes
// one. Its outputs are one frame's. `made` takes the format of that.
tn_pipeline *compile_pass(job *work, const cast *all, const clip_format *format, clip_format *made);
