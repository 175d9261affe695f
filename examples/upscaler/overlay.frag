// Shows bilinear upscaling left of a divider and the network's on its right, and names each.
#version 450

layout(push_constant) uniform Overlay { float divider; };
layout(binding = 0) uniform sampler2D small;
layout(binding = 1) uniform sampler2D upscaled;
layout(location = 0) in vec2 place;
layout(location = 0) out vec4 colour;

// A letter is five rows of three dots, a row to an octal digit.
const int A = 025755, B = 065656, E = 074647, I = 072227, L = 044447, N = 065555, O = 025552, R = 065655, T = 072222;
const int LEFT[] = int[](B, I, L, I, N, E, A, R), RIGHT[] = int[](T, E, N, O, N);

bool has_dot(int letter, ivec2 at) { return at.x % 4 < 3 && (letter >> (14 - at.y * 3 - at.x % 4) & 1) != 0; }

void main() {
  vec2 size = vec2(textureSize(upscaled, 0));
  vec2 pixel = place * size - vec2(floor(divider * size.x), 10);
  colour = vec4(pixel.x < 0.0 ? textureLod(small, place, 0).rgb : textureLod(upscaled, place, 0).rgb, 1);

  ivec2 left = ivec2(floor(pixel / 3.0)) + ivec2(34, 0), right = left - ivec2(37, 0);
  bool is_text = left.y >= 0 && left.y < 5 &&
                 ((left.x >= 0 && left.x < 32 && has_dot(LEFT[left.x / 4], left)) ||
                  (right.x >= 0 && right.x < 20 && has_dot(RIGHT[right.x / 4], right)));
  if (is_text || abs(pixel.x) < 1.0) colour = vec4(1, 0.85, 0.3, 1);
}
