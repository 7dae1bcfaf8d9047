/* Runs each sample of samples.raw into outputs.raw. It prints the self-test's result and, on the board, what a call costs. */
#include <stdio.h>

#include "model.h"

static float sample[MODEL_SAMPLE_SIZE], outputs[MODEL_OUTPUTS_SIZE];
static int is_tracing;

void model_trace(const char *layer, const void *values, int32_t bytes)
{
    char path[300];
    if (!is_tracing) return;
    snprintf(path, sizeof path, "trace/%s.bin", layer);
    FILE *file = fopen(path, "ab");
    fwrite(values, 1, (size_t)bytes, file);
    fclose(file);
}

#if defined(__arm__) && !defined(__linux__)
uint32_t instructions(void);

enum { STACK_WORDS = 2048, PAINT = 0x5A17C3E9 };

static void measure(void)
{
    volatile uint32_t *top, *word;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = top - STACK_WORDS; word < top; word++) *word = PAINT;
    uint32_t start = instructions();
    model_predict(sample, outputs);
    uint32_t middle = instructions();
#ifdef MODEL_INPUT_SIZE
    model_invoke();
#endif
    uint32_t end = instructions();
    model_self_test();
    for (word = top - STACK_WORDS; *word == PAINT;) word++;
    printf("predict %lu\ninvoke %lu\nstack %d\n", middle - start, end - middle, 4 * (top - word));
}
#else
static void measure(void) {}
#endif

int main(void)
{
    FILE *from = fopen("samples.raw", "rb"), *to = fopen("outputs.raw", "wb");
    is_tracing = 1;
    while (fread(sample, sizeof sample, 1, from)) {
        model_predict(sample, outputs);
        fwrite(outputs, sizeof outputs, 1, to);
    }
    fclose(from);
    fclose(to);
    is_tracing = 0;
    printf("self_test %d\n", model_self_test());
    measure();
    return 0;
}
