// Images. One's entry among the tensors holds the origin of its region, and whether its format is sRGB.
ivec3 texel_place(int tensor, int layer, int y, int x) {
  uint origin = args.tensors[tensor].x;
  return ivec3(x + int(origin & 0xffffu), y + int(origin >> 16), layer);
}

// Where a load's guard fails, its texel is zero and its channel may be any number. To index the vector with
// that would be undefined.
float channel_of(vec4 texel, int channel) {
  vec2 pair = (channel & 2) == 0 ? texel.xy : texel.zw;
  return (channel & 1) == 0 ? pair.x : pair.y;
}

// IEC 61966-2-1, with its linear part continued below zero.
vec4 to_srgb(vec4 linear) {
  vec3 curve = 1.055 * pow(max(linear.rgb, 0.0031308), vec3(1.0 / 2.4)) - 0.055;
  return vec4(mix(12.92 * linear.rgb, curve, greaterThan(linear.rgb, vec3(0.0031308))), linear.a);
}

vec4 from_srgb(vec4 encoded) {
  vec3 curve = pow((max(encoded.rgb, 0.04045) + 0.055) / 1.055, vec3(2.4));
  return vec4(mix(encoded.rgb / 12.92, curve, greaterThan(encoded.rgb, vec3(0.04045))), encoded.a);
}

// A fetch takes an sRGB format's curve off, but no store puts it on.
vec4 for_target(vec4 colour, bool is_encoded) {
  if (is_encoded == (args.tensors[0].y != 0u)) return colour;
  return is_encoded ? from_srgb(colour) : to_srgb(colour);
}

// Images of plain integers. In the place of the sRGB flag, one's entry holds how many of 32 bits its format lacks.
uint channel_of(uvec4 texel, int channel) {
  uvec2 pair = (channel & 2) == 0 ? texel.xy : texel.zw;
  return (channel & 1) == 0 ? pair.x : pair.y;
}

int channel_of(ivec4 texel, int channel) { return int(channel_of(uvec4(texel), channel)); }

// Vulkan leaves open what a store makes of a number that does not fit.
uvec4 for_target(uvec4 texel) { return min(texel, uvec4(0xffffffffu >> args.tensors[0].y)); }

ivec4 for_target(ivec4 texel) {
  int most = 0x7fffffff >> args.tensors[0].y;
  return clamp(texel, -most - 1, most);
}
