// This process, and the programs that it runs.
#pragma once

int process_id(void);

// The path of a program, looked for as a shell does, in scratch memory. NULL if there is none.
const char *find_program(const char *name);

// All are 0 after a success.
typedef struct {
  int error; // the errno that kept it from starting
  int signal, exit_status;
} Ending;

// Runs the program at arguments[0] with no input, and with all its output going to the file `log`.
// Gives up the host's lock while it waits.
Ending run_program(char *const *arguments, const char *log);
