// `tenon run` over the files of a folder, in batches.
#pragma once

#include "support/job.h"

// `files` has one for each input, and that of `input` is the folder.
exit_status run_folder(job *work, const char *const *files, size_t input);
