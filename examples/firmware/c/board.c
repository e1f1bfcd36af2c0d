/* QEMU's mps2-an386, a Cortex-M4: start-up, a serial port, and printing through semihosting. */
#include "board.h"

#include <stdint.h>

int main(void);

extern uint32_t stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)

_Noreturn void reset(void) {
    COPROCESSOR_ACCESS |= 0xf << 20; /* Turns the floating-point unit on. */
    __asm__ volatile("dsb; isb");
    for (uint32_t *from = data_image, *to = data_start; to < data_end;) *to++ = *from++;
    for (uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
    board_stop(main() == 0);
}

static void fault(void) {
    board_print("failed: a fault\n");
    board_stop(false);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

static void semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

void board_print(const char *text) { semihost(SYS_WRITE0, (uintptr_t)text); }

void board_stop(bool has_succeeded) {
    for (;;) semihost(SYS_EXIT, has_succeeded ? APPLICATION_EXIT : RUN_TIME_ERROR);
}

struct uart {
    uint32_t data, state, control, interrupts, divider;
};
#define UART ((volatile struct uart *)0x40004000)

/* In `control` they turn a direction on, and in `state` they say that it holds a byte. */
enum { SENDING = 1, RECEIVING = 2 };

void uart_start(void) {
    UART->divider = 25000000 / 115200;
    UART->control = SENDING | RECEIVING;
}

size_t uart_read(unsigned char *space, size_t bytes) {
    size_t moved = 0;
    while (moved < bytes && UART->state & RECEIVING) space[moved++] = (unsigned char)UART->data;
    return moved;
}

size_t uart_write(const unsigned char *data, size_t bytes) {
    size_t moved = 0;
    while (moved < bytes && !(UART->state & SENDING)) UART->data = data[moved++];
    return moved;
}
