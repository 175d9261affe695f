// The application's last pass: turns the network's output into ten shades.
#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(push_constant) uniform Size { ivec2 size; };
layout(binding = 1) readonly buffer Edges { float edges[]; };
layout(binding = 2) writeonly buffer Screen { uint screen[]; };

void main() {
  uint pixel = gl_GlobalInvocationID.y * size.x + gl_GlobalInvocationID.x;
  screen[pixel] = min(uint(edges[pixel] * 12.5), 9u);
}
