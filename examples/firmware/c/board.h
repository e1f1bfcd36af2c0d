/* What a C firmware needs of its board. To run on another, change board.c and link.ld. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>

void board_print(const char *text);
_Noreturn void board_stop(bool has_succeeded);

/* The first serial port. Reading and writing move what they can without waiting, and return how much that was. */
void uart_start(void);
size_t uart_read(unsigned char *space, size_t bytes);
size_t uart_write(const unsigned char *data, size_t bytes);

#endif
