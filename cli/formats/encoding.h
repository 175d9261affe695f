// Text files, which are UTF-8 unless a byte-order mark says otherwise.
#pragma once

#include "support/files.h"

// As kept UTF-8, without the mark. NULL if the file is not text in its encoding.
char *decode_text(const file_bytes *file);
