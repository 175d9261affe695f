// The commands. Each prints its result on standard output and returns the exit status.
#pragma once

#include "support/options.h"

exit_status devices_command(const options *given);
exit_status doctor_command(const options *given);
exit_status inspect_command(const options *given);
exit_status run_command(const options *given);
exit_status video_command(const options *given);
exit_status check_command(const options *given);
exit_status bench_command(const options *given);
exit_status explain_command(const options *given);
exit_status generate_command(const options *given);
exit_status quantize_command(const options *given);
exit_status compile_command(const options *given);
