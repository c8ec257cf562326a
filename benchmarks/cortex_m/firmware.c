/* Encodes rows.bin into codes.bin by semihosting, and writes what that took to costs.bin. */

#include "encoder.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, READ_MODE = 1, WRITE_MODE = 5 };
enum { SUCCESS = 0x20026, FAILURE = 0x20023, PAINT = 0x5a5a5a5a, PAINTED_WORDS = 1024, YARDSTICK = 50000 };

#define SYSTICK ((volatile uint32_t *)0xE000E010)

extern uint32_t stack_top;

static uintptr_t host(uintptr_t call, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = call, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t call(uintptr_t name, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    return host(name, (uintptr_t)arguments);
}

#define OPEN_FILE(name, mode) call(OPEN, (uintptr_t)name, mode, sizeof name - 1)

static uint32_t ticks_since(uint32_t start)
{
    return (start - SYSTICK[2]) & 0xffffff;
}

/* An encoder of windows takes each row as the next sample of one stream. */
#ifdef ENCODER_WINDOW
#define STATE encoder_state state
#define SELF_TEST encoder_self_test(&state)
#define ENCODE encoder_push(&state, readings, code)
#define STATE_BYTES sizeof state
#else
#define STATE
#define SELF_TEST encoder_self_test()
#define ENCODE encoder_encode(readings, code)
#define STATE_BYTES 0
#endif

static void run(void)
{
    const uintptr_t rows = OPEN_FILE("rows.bin", READ_MODE), codes = OPEN_FILE("codes.bin", WRITE_MODE);
    encoder_reading readings[ENCODER_READINGS];
    uint8_t code[ENCODER_CODE_BYTES];
    struct { uint32_t yardstick_ticks, most_ticks, all_ticks, ram_bytes; } costs;
    volatile uint32_t *stack, *painted;
    uint32_t left = YARDSTICK / 2, start;
    STATE;

    if (!SELF_TEST) {
        host(EXIT, FAILURE);
    }

    /* QEMU's clock counts instructions, so a loop of a known length turns ticks into those. */
    SYSTICK[1] = 0xffffff;
    SYSTICK[0] = 5;
    while (SYSTICK[2] == 0) {
    }
    start = SYSTICK[2];
    __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(left) : : "cc");
    costs.yardstick_ticks = ticks_since(start);
    costs.most_ticks = costs.all_ticks = 0;

    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (painted = stack - PAINTED_WORDS; painted < stack; painted++) {
        *painted = PAINT;
    }
    while (call(READ, rows, (uintptr_t)readings, sizeof readings) == 0) {
        start = SYSTICK[2];
        const bool has_code = ENCODE;
        start = ticks_since(start);
        costs.most_ticks = start > costs.most_ticks ? start : costs.most_ticks;
        costs.all_ticks += start;
        if (has_code) {
            call(WRITE, codes, (uintptr_t)code, sizeof code);
        }
    }
    for (painted = stack - PAINTED_WORDS; *painted == PAINT; painted++) {
    }
    costs.ram_bytes = (uint32_t)(stack - painted) * sizeof *stack + STATE_BYTES;

    call(WRITE, OPEN_FILE("costs.bin", WRITE_MODE), (uintptr_t)&costs, sizeof costs);
    host(EXIT, SUCCESS);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
} vectors = {&stack_top, run};
