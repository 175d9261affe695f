"""Lists of labels in each layout and encoding."""

import json

MOST_BYTES = 1024
WORDS = [b'"id2label":', b"null", b'"0":', b'"-1":', b"\\ud83d", b"\\ude00", b"\\u0000", b"\xef\xbb\xbf", b"[[[[[[[["]
WORDS += [b"<!doctype html", b"version https://git-lfs", b"\r\n", b"18446744073709551616", b"NaN", b"-Infinity"]
WORDS += [b"names:", b"id,name", b'""', b"- ", b"0: ", b"*a", b"&a ", b"---"]


def seeds():
    names = ["cat", " café €", "", 'a "b"\t\\', "\U0001f600"]
    numbered = dict(enumerate(names))
    layouts = (names, numbered, {"size": [1.5, None], "id2label": numbered}, {0: ["n01", "tench"]}, [1, None, True])
    texts = [json.dumps(layout, ensure_ascii=plain) for layout in layouts for plain in (True, False)]
    texts += ['title\nid;name;note\n1;"a;""b""";\n\n0;é;c', "a\t2\nb\t1", "label,mid\na,x\nb,y", "3,a, b\n9,c", "a,b"]
    texts += ["# c\nx: {y: [1]}\nnames:\n  1: a\n  0: 'é'\n", 'names: [a, "\\u20ac"]', "- a\n- b", "0: a\n2: b"]
    for text in (*texts, "\n".join(names), "\r\n".join(names) + "\r\n\r\n", "[PAD]\r<s>"):
        for encoding in ("utf-8", "utf-8-sig", "cp1252"):
            yield text.encode(encoding, "replace")
        for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"):
            yield ("\ufeff" + text).encode(encoding)
