// Merges products that share their left operand, as those of Q, K and V do, into one and its slices.
#pragma once

#include "compiler/passes.h"

tn_status merge_products(compilation *c);
