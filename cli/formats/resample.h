// Runs the library's preprocessing on one decoded image.
#pragma once

#include "formats/image.h"
#include "support/preprocess.h"

// `desc` has all but the source and the frame. The caller gives the result its shape.
array resample(preprocessor *engine, const char *path, const image *picture, tn_preprocess_desc desc,
               tn_frame_desc frame);
