// `tenon bench --matrix`: a sweep of models over sets of units and precisions.
#pragma once

#include "support/options.h"

exit_status sweep_command(const options *given);
