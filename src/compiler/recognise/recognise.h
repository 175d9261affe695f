// The rules of pass_recognise.
#pragma once

#include "compiler/rewrite/rewrite.h"

rewrite_rule recognise_normalize;
// Its context is an empty hash_table, in which it notes the biases that are zero.
rewrite_rule recognise_attention;
