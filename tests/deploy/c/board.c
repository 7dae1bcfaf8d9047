/* Starts QEMU's mps2-an386, a Cortex-M4, and counts its instructions. Files go through semihosting. */
#include <stdint.h>

typedef struct {
    uint32_t control, value, reload;
} Timer;

static volatile Timer *const timer = (volatile Timer *)0x40000000;
static volatile uint32_t *const coprocessor_access = (volatile uint32_t *)0xE000ED88;

void _start(void);
void _exit(int);

/* With `-icount shift=0` an instruction takes 1 ns, and the timer counts down at 25 MHz. */
uint32_t instructions(void) { return 40 * (UINT32_MAX - timer->value); }

static void on_reset(void)
{
    *coprocessor_access |= 0x00F00000; /* the floating-point unit */
    __asm__ volatile("dsb\n\tisb");
    timer->reload = timer->value = UINT32_MAX;
    timer->control = 1;
    _start();
}

static void on_fault(void) { _exit(3); }

__attribute__((section(".vectors"), used)) const struct {
    uint32_t stack;
    void (*handlers[6])(void);
} vectors = {0x20400000, {on_reset, on_fault, on_fault, on_fault, on_fault, on_fault}};
