// What every probe starts with: see probe.h.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = SUBGROUP) in;
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Results { uint at[]; };
layout(push_constant) uniform Arguments { Results results; uint number; };
