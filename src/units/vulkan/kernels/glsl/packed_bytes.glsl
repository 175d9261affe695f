// Makes the tiled product take int8: each of its values is four neighbours along the depth, in one int.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(int x, int y, spirv_literal int format);
#define MULTIPLY(x, y) signed_dot(x, y, 0)

#define AS_VALUES(load) \
  void load(int batch, int line, int k, out int values[4]) { \
    ivec4 word = ivec4(load(batch, line, k)); \
    values = int[](word.x, word.y, word.z, word.w); \
  }
AS_VALUES(load_left)
AS_VALUES(load_right)
