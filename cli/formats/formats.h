// Names a file that is not what it was given as.
#pragma once

#include "support/files.h"

// Quits if it is what a failed download leaves: a Git LFS pointer or a web page.
void refuse_stand_in(const file_bytes *file);
// Quits if it is in a well-known format that the command does not read.
void refuse_other_format(const file_bytes *file);
