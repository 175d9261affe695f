#include "base/common/process.h"
#include "commands/commands.h"
#include "report/describe.h"
#include "support/bounds.h"
#include "support/package.h"

#include <errno.h>
#include <string.h>

#define MODEL_FLAGS (FLAGS_GENERAL | FLAGS_TARGET | FLAGS_COMPILE | FLAGS_INPUT)

static const command commands[] = {
    {"devices", NULL, "List the devices and their units", "", FLAGS_GENERAL, devices_command},
    {"doctor", NULL, "Test a GPU against the CPU, and write a report",
     "It runs each kind of kernel once. The report also describes the GPU, so that\n"
     "\"tenon compile --for\" can make a package for it on another machine.\n",
     FLAGS_GENERAL | FLAGS_DOCTOR, doctor_command},
    {"inspect", "MODEL", "List a model's inputs, outputs and operators",
     "The exit status is 2 if an operator or a type is unsupported. With --shape or\n"
     "--dim, it compiles the model, and gives the shapes and bytes that follow.\n",
     FLAGS_GENERAL | FLAGS_TARGET, inspect_command},
    {"run", "MODEL", "Run a model on files",
     "Files without a NAME go to the model's inputs in order. Given a folder, it runs\n"
     "all the files in it, and prints each one's classes or writes each one's picture.\n\n"
     "  tenon run upscaler.onnx -i small.png -o large.png\n"
     "  tenon run resnet50.onnx -i cat.jpg --preset imagenet --labels labels.txt\n"
     "  tenon run resnet50.onnx -i photos --preset imagenet --top 1 --json\n"
     "  tenon run encoder.onnx -i ids=ids.npy -i mask=mask.npy -o results\n",
     MODEL_FLAGS | FLAGS_RUN, run_command},
    {"video", "MODEL", "Run a model on each frame of a clip",
     "It keeps the depth, colour tags, timing, sound and subtitles. A pipe, or \"-\",\n"
     "carries Y4M, which needs no FFmpeg.\n\n"
     "  tenon video upscaler.onnx -i in.mkv -o out.mkv --precision fp16\n"
     "  tenon video interpolator.onnx -i in.mp4 -o out.mp4 --rate 2x\n",
     FLAGS_GENERAL | FLAGS_TARGET | FLAGS_COMPILE | FLAGS_VIDEO, video_command},
    {"check", "MODEL|DIR", "Compare a model's outputs with a reference",
     "The reference is the cpu unit in fp32, or a folder in the ONNX test-data layout.\n"
     "After a difference, it names the first layer that departs from fp32 and finds\n"
     "those that need more digits. Inputs without a file are generated.\n\n"
     "  tenon check model.onnx --precision fp16 -i input.npy\n",
     MODEL_FLAGS | FLAGS_CHECK, check_command},
    {"bench", "MODEL", "Time a model",
     "Times are medians, after a warm-up. Inputs without a file are generated.\n\n"
     "  tenon bench encoder.onnx --precision fp16 --dim seq=128 --profile\n",
     MODEL_FLAGS | FLAGS_BENCH, bench_command},
    {"explain", "MODEL", "Show the steps that a model compiles to", "", MODEL_FLAGS | FLAGS_EXPLAIN,
     explain_command},
    {"generate", "MODEL|DIR", "Generate token ids from a language or speech model",
     "It prints the new ids. A model with an encoder gives that the files, or else the\n"
     "ids. For text, use \"python -m tenon.chat\".\n\n"
     "  tenon generate SmolLM2 --ids 5,17,3 --max-tokens 20 --greedy --json\n",
     FLAGS_GENERAL | FLAGS_TARGET | FLAGS_COMPILE | FLAGS_GENERATE, generate_command},
    {"quantize", "MODEL", "Write an int8 model, or one with 4-bit weights",
     "Each file in DIR is a sample. For a model of several inputs, each folder in it is,\n"
     "with files named after the inputs. Layers in --keep-fp32 are not quantised.\n\n"
     "  tenon quantize resnet50.onnx --samples photos --preset imagenet -o int8.onnx\n"
     "  tenon quantize model.onnx --weight-bits 4 -o model_q4.onnx\n",
     MODEL_FLAGS | FLAGS_QUANTIZE, quantize_command},
    {"compile", "MODEL", "Write a package, or a function for a shader",
     "A package holds the model, these flags, and what they compile to on this device.\n"
     "Every command takes one as its MODEL, on any device.\n\n"
     "  tenon compile resnet50.onnx -o resnet50.tenon --precision fp16 --dim batch=1,8\n"
     "  tenon compile upscaler.onnx -o game.tenon --for deck.json --for baseline\n"
     "  tenon compile texture.onnx --glsl -o texture.glsl --name decode\n",
     MODEL_FLAGS | FLAGS_PACKAGE, compile_command},
};

static void print_help(void) {
  puts("Usage: tenon COMMAND [MODEL] [FLAGS]\n\nRuns ONNX models on a Vulkan GPU or the CPU.\n");
  for (const command *each = commands; each < commands + COUNT_OF(commands); each++)
    printf("  %-18s %s\n", text_of("%s %s", each->name, each->operand ? each->operand : ""), each->summary);
  puts("\n\"tenon COMMAND --help\" lists a command's flags; \"tenon --version\" prints the version.\n"
       "Exit status: 0 done, 1 a check found a difference, 2 bad input or usage,\n"
       "3 the device or the system failed.");
}

static const command *find_command(const char *name) {
  const char *names = "";
  for (const command *each = commands; each < commands + COUNT_OF(commands); each++) {
    if (strcmp(name, each->name) == 0) return each;
    names = listed(names, each->name);
  }
  quit(EXIT_BAD_INPUT, "\"%s\" is not a command. The commands are %s.", name, names);
}

static bool is_help_flag(const char *word) { return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0; }

static exit_status dispatch(char **words, int word_count) {
  if (word_count < 1)
    quit(EXIT_BAD_INPUT, "give a command, as in \"tenon run MODEL -i FILE\". See \"tenon --help\".");
  if (strcmp(words[0], "--version") == 0) {
    printf("tenon %s\n", tn_version());
    return EXIT_DONE;
  }
  if (is_help_flag(words[0]) || strcmp(words[0], "help") == 0) {
    if (word_count == 1)
      print_help();
    else if (!print_description(words[1], commands, COUNT_OF(commands)))
      print_command_help(find_command(words[1]));
    return EXIT_DONE;
  }
  const command *chosen = find_command(words[0]);
  for (int i = 1; i < word_count && strcmp(words[i], "--") != 0; i++) {
    if (!is_help_flag(words[i])) continue;
    print_command_help(chosen);
    return EXIT_DONE;
  }
  options given = parse_options(chosen, words + 1, word_count - 1);
  bounds_adopt(&given.limits);
  package_adopt(&given);
  exit_status status = chosen->run(&given);
  tn_package_release(given.package);
  return status;
}

int main(int argc, char **argv) {
  process_start();
  exit_status status = dispatch(argv + 1, argc - 1);
  if (fflush(stdout) != 0 || ferror(stdout)) quit(EXIT_SYSTEM, "can't write the result: %s", strerror(errno));
  release_kept();
  process_finish();
  return (int)status;
}
