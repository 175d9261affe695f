// `tenon run` from a picture to a picture, and from a folder of them to another.
#pragma once

#include "support/job.h"

// `files` has one for each input, and that of `folder` is a folder, unless `folder` is past the last.
// Quits if a flag for pictures is given and the outputs are not pictures.
bool writes_pictures(const job *work, const char *const *files, size_t folder);
exit_status run_pictures(job *work, const char *const *files, size_t folder);
