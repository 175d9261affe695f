// Graphs written in code.
//
//   tn_graph_create(&g);
//   tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(TN_OPEN, 64));
//   tn_value w = tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(64, 10), weights);
//   tn_output(g, "y", tn_softmax(g, tn_matmul(g, x, w), -1));
//   tn_compile(device, g, TN_DESC(tn_compile_desc, .just_in_time = true), &pipeline);
//
// These rules hold for every call that adds to a graph:
// - It checks its operands at once, as far as their shapes are known. A call that fails returns TN_NO_VALUE,
//   and so does every later one. tn_graph_check gives the first failure, as do compiling and running.
// - Operands of arithmetic have one type, and broadcast as NumPy's do. An axis may count from the end.
// - One thread adds to a graph at a time, while no other compiles or evaluates it. Pipelines made from it
//   are not affected by later calls.
#ifndef TENON_BUILD_H
#define TENON_BUILD_H

#include <tenon/control.h>
#include <tenon/evaluate.h>
#include <tenon/layers.h>
#include <tenon/operations.h>
#include <tenon/operator.h>
#include <tenon/value.h>
#include <tenon/variables.h>

#endif
