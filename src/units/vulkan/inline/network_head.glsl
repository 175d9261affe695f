// A network as a GLSL function, written by Tenon. Define these before you include it:
//
//   %_BINDING      of the storage buffer with its weights, which are @0 bytes
//   %_SET          if that is not 0
//   %_COOPERATIVE  for $_cooperative too, in a compute shader, after its workgroup size
//
// The arguments are the model's tensors, in row-major order:
//
@1#ifndef %_BINDING
#error "Define %_BINDING as the binding of the network's weights"
#endif
#ifndef %_SET
#define %_SET 0
#endif
layout(set = %_SET, binding = %_BINDING, std430) readonly buffer $_block { vec4 $_weights[]; };

