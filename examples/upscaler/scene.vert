// A floor and a ring of tumbling boxes, made from the vertex and instance numbers alone.
#version 450

layout(push_constant) uniform Scene { float time, seed; };
layout(location = 0) out vec3 place;
layout(location = 1) out vec2 on_face;
layout(location = 2) flat out vec3 normal;
layout(location = 3) flat out vec4 paint; // alpha is 0 on the floor

float random(int draw) {
  uint x = uint(gl_InstanceIndex * 16 + draw) + uint(seed) * 7919u;
  for (int i = 0; i < 3; i++) x = (x ^ x >> 15) * 0x2c1b3c6du + 1u;
  return float(x >> 8) / 16777216.0;
}

mat2 turn(float angle) { return mat2(cos(angle), sin(angle), -sin(angle), cos(angle)); }

vec3 tumbled(vec3 v) {
  v.xy = turn(time * (random(0) - 0.5) + 6.0 * random(1)) * v.xy;
  v.xz = turn(time * (random(2) - 0.5) + 6.0 * random(3)) * v.xz;
  return v;
}

void main() {
  const vec2 corners[6] = vec2[](vec2(-1, -1), vec2(1, -1), vec2(1, 1), vec2(-1, -1), vec2(1, 1), vec2(-1, 1));
  int face = gl_VertexIndex / 6, axis = face / 2;
  on_face = corners[gl_VertexIndex % 6];
  normal = vec3(0);
  normal[axis] = face % 2 == 0 ? 1.0 : -1.0;
  place = normal;
  place[(axis + 1) % 3] = on_face.x;
  place[(axis + 2) % 3] = on_face.y;
  if (gl_InstanceIndex == 0) {
    place = place * vec3(40, 0.1, 40) - vec3(0, 0.1, 0);
    paint = vec4(0);
  } else {
    vec3 centre = vec3(0.6 + 4.0 * sqrt(random(4)), 0.7 + 1.9 * random(5), 0);
    centre.xz = turn(2.4 * gl_InstanceIndex) * centre.xz;
    place = centre + tumbled(place * (0.1 + 0.4 * vec3(random(6), random(7), random(8))));
    normal = tumbled(normal);
    paint = vec4(0.55 + 0.45 * cos(6.283 * (random(9) + vec3(0, 0.33, 0.67))), 1);
  }
  vec3 view = place - vec3(0, 1.2, 0);
  view.xz = turn(0.15 * time) * view.xz;
  view.yz = turn(-0.25) * view.yz;
  view.z += 8.0;
  gl_Position = vec4(view.x * 9.0 / 16.0 * 2.4, -view.y * 2.4, (view.z - 0.5) * 1.005, view.z);
}
