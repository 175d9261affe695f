// Lets a command outlive the bad input of one file, which would otherwise end the process.
#pragma once

// Runs `work`, and returns NULL. If that quits for bad input, returns the message instead. They don't nest.
const char *attempt(void (*work)(void *context), void *context);
// For `quit`. It returns only if no attempt is under way.
void attempt_abandon(const char *message);

// Until the matching `unguard`, an attempt that is abandoned calls `release`.
void guard(void (*release)(void *subject), void *subject);
void unguard(void);
