# Writes INPUT, a text file, to OUTPUT as the C string NAME. Run with cmake -P.
file(READ "${INPUT}" hex HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
file(WRITE "${OUTPUT}" "extern const char ${NAME}[];\nconst char ${NAME}[] = {${characters}0};\n")
