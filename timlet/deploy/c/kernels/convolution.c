//: convolution needs=window
/* Convolutions go three output pixels at a time: first all their sums, in the order [filter][pixel], and then their
 * outputs. So an output may take the place of inputs that only those pixels read. */
typedef struct Convolution Convolution;

/* From a filter's sum to its output. Each `finish` function says how it reads these. */
typedef struct {
    int32_t bias, multiplier, offset, shift;
} Scaling;

struct Convolution {
    Window window;
    int32_t filters, terms, input_zero_point, low, high;
    const int16_t *weights;
    const Scaling *scalings;
    void (*gather)(const Convolution *, const int8_t *x, int32_t pixel, int16_t *tile);
    void (*multiply)(const Convolution *, const int16_t *tile, int32_t *sums);
    void (*finish)(const Convolution *, const int32_t *sums, int8_t *y, int32_t pixels);
};

//: finish needs=convolution,rescale
enum { RECTIFIED, SIGNED, GENERAL };

INLINE int8_t output_of(const Convolution *layer, int32_t sum, Scaling s, int kind)
{
    if (kind == GENERAL) {
        int32_t y = rescale(sum + s.bias, s.multiplier, s.shift) + s.offset;
        return (int8_t)least(greatest(y, layer->low), layer->high);
    }
    /* The bias is doubled, and the offset holds the zero point and half a step. */
    if (kind == RECTIFIED) return saturate(add_high_product(s.offset, 2 * sum + s.bias, s.multiplier) >> s.shift);
    int32_t y = add_high_product(s.offset, 2 * sum + s.bias, s.multiplier);
    return saturate((y - (y < s.offset)) >> s.shift);
}

/* Where there are fewer than three pixels, the last one is repeated. */
INLINE void finish(const Convolution *layer, const int32_t *sums, int8_t *y, int32_t pixels, int kind)
{
    const Scaling *scaling = layer->scalings;
    int32_t second = least(pixels - 1, 1) * layer->filters, third = (pixels - 1) * layer->filters;
    const int8_t *end = y + layer->filters;
    do {
        Scaling s = {scaling->bias, scaling->multiplier, scaling->offset, scaling->shift};
        int32_t a = sums[0], b = sums[1], c = sums[2];
        y[third] = output_of(layer, c, s, kind);
        y[second] = output_of(layer, b, s, kind);
        *y++ = output_of(layer, a, s, kind);
        scaling++, sums += 3;
    } while (y != end);
}

//: finish_rectified needs=finish flash=128 stack=36
/* After a ReLU, it doesn't matter how results below zero are rounded. */
KERNEL void finish_rectified(const Convolution *layer, const int32_t *sums, int8_t *y, int32_t pixels)
{
    finish(layer, sums, y, pixels, RECTIFIED);
}

//: finish_signed needs=finish flash=148 stack=36
KERNEL void finish_signed(const Convolution *layer, const int32_t *sums, int8_t *y, int32_t pixels)
{
    finish(layer, sums, y, pixels, SIGNED);
}

//: finish_general needs=finish flash=468 stack=56
KERNEL void finish_general(const Convolution *layer, const int32_t *sums, int8_t *y, int32_t pixels)
{
    finish(layer, sums, y, pixels, GENERAL);
}

//: widen needs=convolution
/* A tile holds the inputs of three pixels as int16. Of every four terms, it has terms 0 and 2 of each pixel, and then
 * terms 1 and 3 of each. */
INLINE void widen_four(const int8_t *x, int16_t *tile)
{
#if WITH_DSP
    int32_t four = *(const Word *)x;
    *(Word *)(tile + 6) = odd_bytes(four);
    *(Word *)tile = __sxtb16(four);
#else
    tile[0] = x[0], tile[1] = x[2], tile[6] = x[1], tile[7] = x[3];
#endif
}

/* Fills one pixel's places in a tile. It may read three bytes too many. */
INLINE int16_t *widen(const int8_t *x, int32_t count, int16_t *tile)
{
    for (; count >= 16; count -= 16, x += 16, tile += 48) {
        widen_four(x, tile), widen_four(x + 4, tile + 12), widen_four(x + 8, tile + 24), widen_four(x + 12, tile + 36);
    }
    for (; count > 0; count -= 4, x += 4, tile += 12) widen_four(x, tile);
    return tile;
}

//: gather_pixel needs=widen flash=128 stack=0
/* For a 1x1 window that visits every pixel. */
KERNEL void gather_pixel(const Convolution *layer, const int8_t *x, int32_t pixel, int16_t *tile)
{
    widen(x + pixel * layer->window.channels, layer->window.channels, tile);
}

//: gather needs=widen
/* Takes a run of a window's values, or of padding if `x` is null. It goes to the patch if there is one. */
INLINE void take(const int8_t *x, int32_t count, int8_t padding, int16_t **tile, int8_t **patch)
{
    if (patch) {
        int8_t *y = *patch, *end = *patch += count;
        if (!x) {
            do *y++ = padding; while (y != end);
            return;
        }
#if WITH_DSP
        do *(Word *)y = *(const Word *)x, x += 4, y += 4; while (y < end);
#else
        do *y++ = *x++; while (y != end);
#endif
    } else if (x) {
        *tile = widen(x, count, *tile);
    } else {
        for (int16_t *end = *tile + 3 * count; *tile != end; *tile += 12) {
            (*tile)[0] = (*tile)[1] = (*tile)[6] = (*tile)[7] = padding;
        }
    }
}

INLINE void gather(const Convolution *layer, const int8_t *x, int32_t pixel, int16_t **tile, int8_t **patch)
{
    const Window *w = &layer->window;
    int32_t row = pixel / w->output_width * w->row_stride - w->top;
    int32_t left = pixel % w->output_width * w->column_stride - w->left;
    int32_t channels = w->channels, rows = w->rows;
    int8_t padding = (int8_t)layer->input_zero_point;
    if (w->column_dilation == 1 && left >= 0 && left + w->columns <= w->width) { /* each row is one run */
        int32_t run = w->columns * channels, row_size = w->width * channels;
        for (x += left * channels; rows--; row += w->row_dilation) {
            take((uint32_t)row < (uint32_t)w->height ? x + row * row_size : 0, run, padding, tile, patch);
        }
        return;
    }
    for (; rows--; row += w->row_dilation) {
        uint32_t width = (uint32_t)row < (uint32_t)w->height ? (uint32_t)w->width : 0;
        for (int32_t column = left, columns = w->columns; columns--; column += w->column_dilation) {
            take((uint32_t)column < width ? x + (row * w->width + column) * channels : 0, channels, padding, tile, patch);
        }
    }
}

//: gather_words needs=gather flash=560 stack=48
/* For a multiple of four channels. */
KERNEL void gather_words(const Convolution *layer, const int8_t *x, int32_t pixel, int16_t *tile)
{
    gather(layer, x, pixel, &tile, 0);
}

//: gather_bytes needs=gather flash=420 stack=48
/* For any channels. The window's bytes are first put side by side, behind the tile. */
KERNEL void gather_bytes(const Convolution *layer, const int8_t *x, int32_t pixel, int16_t *tile)
{
    int8_t *patch = (int8_t *)(tile + 3 * layer->terms), *end = patch;
    gather(layer, x, pixel, 0, &end);
    widen(patch, layer->terms, tile);
}

//: multiply needs=convolution
/* Two filters share each int16 of the weights, with terms in the tile's order. The low byte is the first filter's.
 * If they are `mixed`, the int16 is first + 256 * second. It then multiplies as it is, and the first filter's sum is
 * taken out afterwards. Otherwise the high byte is the second filter's. */
#if WITH_DSP
#define TWO_PRODUCTS(pixel, x) \
    (a##pixel = __smlad(x, first, a##pixel), b##pixel = __smlad(x, second, b##pixel))
#define TWO_WEIGHTS(i) \
    (second = ((const Word *)w)[i], first = __sxtb16(second), second = mixed ? second : odd_bytes(second))
#define FOUR_TERMS(i) do { \
        int32_t first, second; \
        TwoWords two = two_words(x, 3 * i); \
        TWO_WEIGHTS(2 * i), TWO_PRODUCTS(0, two.low), TWO_PRODUCTS(1, two.high); \
        two = two_words(x, 3 * i + 1); \
        TWO_PRODUCTS(2, two.low), TWO_WEIGHTS(2 * i + 1), TWO_PRODUCTS(0, two.high); \
        two = two_words(x, 3 * i + 2); \
        TWO_PRODUCTS(1, two.low), TWO_PRODUCTS(2, two.high); \
    } while (0)
#else
#define ONE_TERM(both, x) do { \
        int32_t first = (int8_t)(both), second = ((both) + (mixed ? 128 : 0)) >> 8; \
        a0 += (x)[0] * first, a1 += (x)[2] * first, a2 += (x)[4] * first; \
        b0 += (x)[0] * second, b1 += (x)[2] * second, b2 += (x)[4] * second; \
    } while (0)
#define FOUR_TERMS(i) do { \
        ONE_TERM(w[4 * i], x + 12 * i); ONE_TERM(w[4 * i + 1], x + 12 * i + 1); \
        ONE_TERM(w[4 * i + 2], x + 12 * i + 6); ONE_TERM(w[4 * i + 3], x + 12 * i + 7); \
    } while (0)
#endif

INLINE int32_t unmix(int32_t both, int32_t first) { return (int32_t)((uint32_t)both - (uint32_t)first) >> 8; }

INLINE void multiply(const Convolution *layer, const int16_t *tile, int32_t *sums, int at_once, int mixed)
{
    const int16_t *w = layer->weights, *end = tile + 3 * layer->terms;
    const int32_t *last = sums + 3 * layer->filters;
    do {
        int32_t a0 = 0, a1 = 0, a2 = 0, b0 = 0, b1 = 0, b2 = 0;
        const int16_t *x = tile;
        do {
            FOUR_TERMS(0);
            if (at_once > 4) FOUR_TERMS(1);
            if (at_once > 8) FOUR_TERMS(2);
            if (at_once > 8) FOUR_TERMS(3);
            x += 3 * at_once, w += at_once;
        } while (x != end);
        if (WITH_DSP && mixed) b0 = unmix(b0, a0), b1 = unmix(b1, a1), b2 = unmix(b2, a2);
        sums[0] = a0, sums[1] = a1, sums[2] = a2, sums[3] = b0, sums[4] = b1, sums[5] = b2;
        sums += 6;
    } while (sums < last);
}

//: multiply_by_4 needs=multiply flash=184 stack=56
KERNEL void multiply_by_4(const Convolution *layer, const int16_t *tile, int32_t *sums)
{
    multiply(layer, tile, sums, 4, 1);
}

//: multiply_by_8 needs=multiply flash=256 stack=56
KERNEL void multiply_by_8(const Convolution *layer, const int16_t *tile, int32_t *sums)
{
    multiply(layer, tile, sums, 8, 1);
}

//: multiply_by_16 needs=multiply flash=428 stack=56
KERNEL void multiply_by_16(const Convolution *layer, const int16_t *tile, int32_t *sums)
{
    multiply(layer, tile, sums, 16, 1);
}

//: multiply_unmixed needs=multiply flash=180 stack=56
/* For sums that may need more than 24 bits. */
KERNEL void multiply_unmixed(const Convolution *layer, const int16_t *tile, int32_t *sums)
{
    multiply(layer, tile, sums, 4, 0);
}

//: convolve needs=convolution flash=164 stack=56
/* Writes `count` output pixels to y, from pixel `first` on. */
KERNEL void convolve(const Convolution *layer, const int8_t *x, int32_t first, int32_t count, int8_t *y, void *scratch)
{
    int32_t *sums = (int32_t *)scratch;
    int16_t *tile = (int16_t *)(sums + 3 * ((layer->filters + 1) & ~1));
    for (; count > 0; first += 3, count -= 3) {
        int32_t pixels = least(count, 3);
        layer->gather(layer, x, first, tile);
        layer->gather(layer, x, first + (pixels > 1), tile + 2);
        layer->gather(layer, x, first + pixels - 1, tile + 4);
        layer->multiply(layer, tile, sums);
        layer->finish(layer, sums, y, pixels);
        y += pixels * layer->filters;
    }
}
