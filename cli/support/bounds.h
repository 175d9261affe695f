// Holds the files that the command reads itself to the limits of --limit.
#pragma once

#include <tenon/limits.h>

// Until then, the defaults hold.
void bounds_adopt(const tn_limits *given);
const tn_limits *bounds(void);
// Quits, naming `subject`, if `amount` is past the limit of this name.
void require_within(const char *limit, uint64_t amount, const char *subject);
