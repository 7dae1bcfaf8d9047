/* Firmware that names the keyword in each second of sound, for QEMU's Cortex-M4. docs/reference/c.md builds and runs it.
 * The file sound.pcm, of 16-bit mono samples, stands in for a microphone. */
#include <stdio.h>

#include "model.h"

static model_stream stream;

static void hear(int16_t pcm)
{
    float step = pcm / 32768.0f, outputs[MODEL_OUTPUTS_SIZE]; /* from -1 to 1, as timlet reads a sound file */
    if (!model_push(&stream, &step, outputs)) return;
    int best = 0;
    for (int i = 1; i < MODEL_CLASSES; i++) best = outputs[i] > outputs[best] ? i : best;
    puts(model_classes[best]);
}

int main(void)
{
    FILE *microphone = fopen("sound.pcm", "rb");
    if (!microphone || !model_self_test()) return 1;
    model_start(&stream, MODEL_SAMPLE_RATE);
    for (int16_t pcm; fread(&pcm, sizeof pcm, 1, microphone);) hear(pcm);
    return 0;
}

/* A real board's own start-up code takes the place of the rest. */
void _start(void);

static void on_reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0x00F00000; /* turns the floating-point unit on */
    __asm__ volatile("dsb\n\tisb");
    _start();
}

__attribute__((section(".vectors"), used)) const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20400000, on_reset};
