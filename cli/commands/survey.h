// `tenon bench --matrix`: a survey of models against sets of units and precisions.
#pragma once

#include "support/options.h"

exit_status survey_command(const options *given);
