#pragma once

#include "compiler/rewrite/rewrite.h"

// ir_sort, as int32, for unsigned keys of which only the lowest `bits` differ. Its work is linear.
ir_value sort_by_digits(ir_graph *g, ir_value keys, int axis, int bits);
