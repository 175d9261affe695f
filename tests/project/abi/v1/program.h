// What the program's two files share.
#pragma once

#include <tenon/vulkan.h>

#define CHECK(condition) check((condition), #condition, __LINE__)
#define OK(call) CHECK((call) == TN_OK)
void check(bool holds, const char *what, int line);

// The model is y = x [n, 2] times [[1, -3], [2, -4]]. Row i of these inputs is (i, 1).
enum { ROWS = 6 };
extern const float inputs[ROWS][2];
void check_products(const void *outputs, int rows);
tn_pipeline *compile_rows(tn_device *device, tn_graph *model, tn_compile_desc desc);
tn_tensor *create_rows(tn_device *device, const void *data);

// On a Vulkan device of the program's own, beside `neighbour`'s.
void run_in_own_command_buffer(const tn_device *neighbour, tn_graph *model);
