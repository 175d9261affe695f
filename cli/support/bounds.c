#include "support/bounds.h"
#include "support/support.h"

static tn_limits limits = {sizeof limits};

void bounds_adopt(const tn_limits *given) { limits = *given; }

const tn_limits *bounds(void) { return &limits; }

void require_within(const char *limit, uint64_t amount, const char *subject) {
  tn_status status = tn_limits_check(&limits, limit, amount);
  if (status != TN_OK) quit(EXIT_BAD_INPUT, "%s: %s", subject, tn_last_error());
}
