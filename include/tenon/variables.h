// Variables: state that stays on a device between runs. See <tenon/build.h>.
//
// Each device has one copy of a graph's variables, which all the pipelines of that graph share. Runs that
// assign a variable must not overlap others that use it.
#ifndef TENON_VARIABLES_H
#define TENON_VARIABLES_H

#include <tenon/sequence.h>
#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

// `data` holds the dense elements to start with; NULL means zeros. The shape is fixed, and the name is
// unique. As an operand, a variable gives what the run last assigned to it, in the order of the graph's
// calls. As an output or a target, it gives what the run leaves in it.
TN_API tn_value tn_variable(tn_graph *g, const char *name, tn_type type, const tn_shape *shape,
                            const void *data);
// The variable's value at this point, whatever is assigned later.
TN_API tn_value tn_read(tn_graph *g, tn_value variable);
// x has the variable's type and shape. Returns the new value, which is also the operation: only a run that
// needs it makes the assignment.
TN_API tn_value tn_assign(tn_graph *g, tn_value variable, tn_value x);

// In the order of their making.
TN_API size_t tn_variable_count(const tn_graph *g);
TN_API tn_value tn_variable_at(const tn_graph *g, size_t index);

// A new reference to the memory of a variable, to read, write or bind. A pass that uses the variable
// refuses it as an output, and one that assigns it refuses it as an input too.
TN_API tn_status tn_variable_tensor(tn_device *device, tn_graph *g, tn_value variable, tn_tensor **tensor);

// Writes every variable to a safetensors file, in the way that tn_package_save writes.
TN_API tn_status tn_variables_save(tn_device *device, tn_graph *g, const char *path);

typedef enum tn_variables_flag {
  TN_VARIABLES_PARTIAL = 1, // a variable that the file lacks stays as it is, and is no error
} tn_variables_flag;

// Sets the variables from the tensors of their names, which have their shapes. Floats are converted, and
// other tensors in the file are ignored. A file that is refused changes nothing. `flags` are
// tn_variables_flag bits.
TN_API tn_status tn_variables_load(tn_device *device, tn_graph *g, const char *path, uint32_t flags);
// The same from a file's bytes, as a new sequence of copies, which sets the variables whenever it runs. It
// holds what it needs of `data`. For variables that a pipeline has, this neither submits nor waits, so a
// frame can change its weights with tn_vulkan_encode_sequence.
TN_API tn_status tn_variables_stage(tn_device *device, tn_graph *g, const void *data, size_t bytes,
                                    uint32_t flags, tn_sequence **sequence);

#ifdef __cplusplus
}
#endif

#endif
