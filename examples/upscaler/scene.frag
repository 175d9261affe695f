#version 450

layout(location = 0) in vec3 place;
layout(location = 1) in vec2 on_face;
layout(location = 2) flat in vec3 normal;
layout(location = 3) flat in vec4 paint;
layout(location = 0) out vec4 colour;

const vec3 SKY = vec3(0.10, 0.13, 0.20);

// A square wave between -1 and 1, averaged over the pixel.
vec2 wave(vec2 at) {
  vec2 width = fwidth(at) + 1e-4;
  return 2.0 * (abs(fract((at - 0.5 * width) / 2.0) - 0.5) - abs(fract((at + 0.5 * width) / 2.0) - 0.5)) / width;
}

void main() {
  vec2 tiles = wave(place.xz), inset = clamp((0.8 - abs(on_face)) / (fwidth(on_face) + 1e-4) + 0.5, 0.0, 1.0);
  vec3 ground = mix(vec3(0.52 + 0.25 * tiles.x * tiles.y), SKY, smoothstep(3.0, 16.0, length(place.xz)));
  float light = 0.62 + 0.38 * dot(normal, normalize(vec3(0.4, 0.8, -0.45)));
  vec3 box = mix(vec3(1), paint.rgb, 0.25 + 0.75 * inset.x * inset.y) * light;
  colour = vec4(mix(ground, box, paint.a), 1);
}
