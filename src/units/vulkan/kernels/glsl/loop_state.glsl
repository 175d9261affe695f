// What the steps of a loop share. Each is called for its workgroups in turn, and has its own SUBGROUP.
#undef SUBGROUP
#undef group
int group;
#if LOOP_SUBGROUP
#undef thread
#define thread int(gl_SubgroupID * LOOP_SUBGROUP + gl_SubgroupInvocationID)
#endif

uvec2 in_heap(uint offset) {
  uint carry, low = uaddCarry(args.tensors[0].x, offset, carry);
  return uvec2(low, args.tensors[0].y + carry);
}

// These take a place in bytes.
shared uint state[STATE_WORDS];

uint held4(uint at) { return state[at / 4]; }
uint held1(uint at) { return bitfieldExtract(held4(at), int(at % 4 * 8), 8); }
uint held2(uint at) { return bitfieldExtract(held4(at), int(at % 4 * 8), 16); }
uvec2 held8(uint at) { return uvec2(held4(at), held4(at + 4)); }
uvec4 held16(uint at) { return uvec4(held8(at), held8(at + 8)); }

// Other threads may write the rest of the word.
void hold_bits(uint at, uint mask, uint bits) {
  atomicAnd(state[at / 4], ~(mask << at % 4 * 8), IN_WORKGROUP);
  atomicOr(state[at / 4], (bits & mask) << at % 4 * 8, IN_WORKGROUP);
}
void hold1(uint at, uint bits) { hold_bits(at, 0xffu, bits); }
void hold2(uint at, uint bits) { hold_bits(at, 0xffffu, bits); }
void hold4(uint at, uint bits) { state[at / 4] = bits; }
void hold8(uint at, uvec2 bits) { UNROLL(i, 2) hold4(at + 4 * i, bits[i]); }
void hold16(uint at, uvec4 bits) { UNROLL(i, 4) hold4(at + 4 * i, bits[i]); }
