// The application's first pass: draws a bright ellipse.
#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(push_constant) uniform Size { ivec2 size; };
layout(binding = 0) writeonly buffer Image { float image[]; };

void main() {
  ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
  vec2 from_centre = (vec2(pixel) + 0.5) / vec2(size) - 0.5;
  image[pixel.y * size.x + pixel.x] = length(from_centre) < 0.35 ? 1.0 : 0.0;
}
