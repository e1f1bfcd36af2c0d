/* The board, for a process on Linux. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

void board_print(const char *text) { fputs(text, stdout); }

void board_stop(bool has_succeeded) { exit(!has_succeeded); }
