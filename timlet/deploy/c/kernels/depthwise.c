//: taps needs=convolution
/* A depthwise window is a list of taps: where each of its pixels lies, counted from x. The weights are in the order
 * [four filters][tap][filters 0, 2, 1, 3]. */
typedef void SumTaps(const Convolution *, const int8_t *x, const int32_t *taps, int32_t *sums);

/* Each channel has `multiplier` filters. */
INLINE void sum_taps_plainly(const Convolution *layer, const int8_t *x, const int32_t *taps, int32_t *sums, int multiplier)
{
    const int16_t *w = layer->weights;
    for (int32_t f = 0; f < layer->filters; f += 4, sums += 12) {
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
        const int8_t *x0 = x + f / multiplier, *x1 = x + (f + 1) / multiplier;
        const int8_t *x2 = x + (f + 2) / multiplier, *x3 = x + (f + 3) / multiplier;
        for (const int32_t *tap = taps, *end = taps + layer->terms; tap != end; tap++, w += 4) {
            s0 += x0[*tap] * w[0], s2 += x2[*tap] * w[1], s1 += x1[*tap] * w[2], s3 += x3[*tap] * w[3];
        }
        sums[0] = s0, sums[3] = s1, sums[6] = s2, sums[9] = s3;
    }
}

#if WITH_DSP
#define ONE_TAP(i, offset) do { \
        int32_t four = *(const Word *)(x + (offset)), even = __sxtb16(four), odd = odd_bytes(four); \
        TwoWords two = two_words(w, i); \
        s0 = __smlabb(even, two.low, s0), s2 = __smlatt(even, two.low, s2); \
        s1 = __smlabb(odd, two.high, s1), s3 = __smlatt(odd, two.high, s3); \
    } while (0)
#define TWO_TAPS(i) do { \
        TwoWords offsets = two_words(tap, i); \
        ONE_TAP(2 * i, offsets.low); \
        ONE_TAP(2 * i + 1, offsets.high); \
    } while (0)
#endif

INLINE void sum_taps(const Convolution *layer, const int8_t *x, const int32_t *taps, int32_t *sums, int are_nine)
{
#if WITH_DSP
    const int16_t *w = layer->weights;
    const int8_t *end = x + layer->filters;
    do {
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
        const int32_t *tap = taps;
        if (are_nine) {
            TWO_TAPS(0); TWO_TAPS(1); TWO_TAPS(2); TWO_TAPS(3); ONE_TAP(8, tap[8]);
            w += 36;
        } else {
            do { ONE_TAP(0, *tap); w += 4; } while (++tap != taps + layer->terms);
        }
        sums[0] = s0, sums[3] = s1, sums[6] = s2, sums[9] = s3;
        sums += 12, x += 4;
    } while (x < end);
#else
    (void)are_nine;
    sum_taps_plainly(layer, x, taps, sums, 1);
#endif
}

//: sum_nine_taps needs=taps flash=372 stack=56
KERNEL void sum_nine_taps(const Convolution *layer, const int8_t *x, const int32_t *taps, int32_t *sums)
{
    sum_taps(layer, x, taps, sums, 1);
}

//: sum_any_taps needs=taps flash=132 stack=48
KERNEL void sum_any_taps(const Convolution *layer, const int8_t *x, const int32_t *taps, int32_t *sums)
{
    sum_taps(layer, x, taps, sums, 0);
}

//: sum_shared_taps needs=taps flash=236 stack=72
KERNEL void sum_shared_taps(const Convolution *layer, const int8_t *x, const int32_t *taps, int32_t *sums)
{
    sum_taps_plainly(layer, x, taps, sums, layer->filters / layer->window.channels);
}

//: list_taps needs=window flash=100 stack=24
KERNEL void list_taps(const Window *w, int32_t row, int32_t left, int32_t *taps, int32_t padding)
{
    for (int32_t rows = w->rows; rows--; row += w->row_dilation) {
        uint32_t width = (uint32_t)row < (uint32_t)w->height ? (uint32_t)w->width : 0;
        for (int32_t column = left, columns = w->columns; columns--; column += w->column_dilation) {
            *taps++ = (uint32_t)column < width ? (row * w->width + column) * w->channels : padding;
        }
    }
}

//: convolve_depthwise needs=taps,list_taps flash=332 stack=80
/* Writes `count` output pixels to y, from pixel `first` on. */
KERNEL void convolve_depthwise(
    const Convolution *layer, SumTaps *sum, const int8_t *x, int32_t first, int32_t count, int8_t *y, void *scratch)
{
    const Window *w = &layer->window;
    int32_t *inner_taps = (int32_t *)scratch, *edge_taps = inner_taps + layer->terms, *sums = edge_taps + layer->terms;
    int8_t *padding = (int8_t *)(sums + 3 * ((layer->filters + 3) & ~3)); /* a pixel of it */
    int32_t last_row = w->height - 1 - (w->rows - 1) * w->row_dilation;
    int32_t last_column = w->width - 1 - (w->columns - 1) * w->column_dilation;
    for (int32_t c = 0; c < w->channels; c++) padding[c] = (int8_t)layer->input_zero_point;
    list_taps(w, 0, 0, inner_taps, 0);
    for (; count > 0; first += 3, count -= 3) {
        int32_t pixels = least(count, 3);
        for (int32_t i = 0; i < 3; i++) {
            int32_t pixel = first + least(i, pixels - 1);
            int32_t row = pixel / w->output_width * w->row_stride - w->top;
            int32_t column = pixel % w->output_width * w->column_stride - w->left;
            if (row >= 0 && row <= last_row && column >= 0 && column <= last_column) {
                sum(layer, x + (row * w->width + column) * w->channels, inner_taps, sums + i);
            } else {
                list_taps(w, row, column, edge_taps, (int32_t)(padding - x));
                sum(layer, x, edge_taps, sums + i);
            }
        }
        layer->finish(layer, sums, y, pixels);
        y += pixels * layer->filters;
    }
}
