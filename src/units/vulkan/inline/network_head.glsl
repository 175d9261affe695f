// A network as a GLSL function, written by Tenon. Define these before you include it:
//
//   %_BINDING      of the buffer with its weights, which are @0 bytes
//   %_SET          if that is not 0
//   %_UNIFORM      if the buffer is a uniform one, which is often faster; it needs the first @1 bytes
//   %_COOPERATIVE  for $_cooperative too, in a compute shader, after its workgroup size
//
// The arguments are the model's tensors, in row-major order:
//
@2#ifndef %_BINDING
#error "Define %_BINDING as the binding of the network's weights"
#endif
#ifndef %_SET
#define %_SET 0
#endif
#ifdef %_UNIFORM
layout(set = %_SET, binding = %_BINDING, std140) uniform $_block { vec4 $_weights[@3]; };
#else
layout(set = %_SET, binding = %_BINDING, std430) readonly buffer $_block { vec4 $_weights[]; };
#endif

