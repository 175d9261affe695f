// Makes the tiled product take int8: each of its values is four neighbours along the depth, in one int.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(int x, int y, spirv_literal int format);
#define MULTIPLY(x, y) signed_dot(x, y, 0)

#define LeftWord uvec4
#define RightWord uvec4
#define fetch_left_of load_left
#define fetch_right_of load_right
#define left_of(batch, line, k, word, values) values = int[](int(word.x), int(word.y), int(word.z), int(word.w))
#define right_of left_of
