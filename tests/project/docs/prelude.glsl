// What the manual's fragments of GLSL take for granted.
layout(binding = 4) buffer A { float a[]; };
layout(binding = 5) buffer B { float b[]; };
layout(binding = 6) buffer C { float c[]; };
layout(binding = 7) buffer Bias { float bias[]; };
layout(push_constant) uniform Sizes { uint rows, columns, depth; };

vec2 uv;
vec4 colour;
float[8] features(vec2 at) { return float[8](at.x, at.y, 0, 0, 0, 0, 0, 0); }
