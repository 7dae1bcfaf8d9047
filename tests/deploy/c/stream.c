/* Pushes signal.raw step by step, twice. Each result goes to outputs.raw: the steps so far, a score, and the outputs. */
#include <stdio.h>

#include "model.h"

static model_stream stream;
static float step[MODEL_STEP_SIZE], result[2 + MODEL_STREAM_OUTPUTS_SIZE];

int main(void)
{
    FILE *from = fopen("signal.raw", "rb"), *to = fopen("outputs.raw", "wb");
    for (int turn = 0; turn < 2; turn++, rewind(from)) {
        model_start(&stream, HOP);
        for (result[0] = 1; fread(step, sizeof step, 1, from); result[0]++) {
            if (!model_push(&stream, step, result + 2)) continue;
#ifdef SCORES
            result[1] = model_score();
#endif
            fwrite(result, sizeof result, 1, to);
            if (!model_self_test()) return 1; /* which overwrites the arena, as another stream would */
        }
    }
    fclose(from);
    fclose(to);
    printf("%d\n", (int)sizeof stream);
    return 0;
}
