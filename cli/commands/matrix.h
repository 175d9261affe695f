// `tenon bench --matrix`: models against sets of units and precisions.
#pragma once

#include "support/options.h"

exit_status matrix_command(const options *given);
