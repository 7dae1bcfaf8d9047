//: add flash=232 stack=96
/* Both terms go to one fine scale, and their sum to the output's. `a` has the coarser scale, so its part is exact. */
typedef struct {
    int32_t a_step, b_step; /* 1, or 0 to repeat a value */
    int32_t a_factor, a_start, b_factor, b_start, b_multiplier, b_shift;
    int32_t sum_factor, multiplier, shift, zero_point, low, high;
} Sum;

/* As `rescale`, of half of x, for a shift to the right. */
INLINE int32_t scale_down(int32_t x, int32_t multiplier, int32_t bits)
{
    int32_t half = (int32_t)((uint32_t)1 << bits >> 1), y = add_high_product(0, x, multiplier);
    return (y + half + ((y >> 31) & -(bits > 0))) >> bits;
}

KERNEL void add(const Sum *layer, const int8_t *a, const int8_t *b, int8_t *y, int32_t count)
{
    const Sum s = *layer;
    for (const int8_t *end = y + count; y != end; a += s.a_step, b += s.b_step) {
        int32_t sum = *a * s.a_factor + s.a_start + scale_down(*b * s.b_factor + s.b_start, s.b_multiplier, s.b_shift);
        int32_t steps = scale_down(sum * s.sum_factor, s.multiplier, s.shift);
        *y++ = (int8_t)least(greatest(steps + s.zero_point, s.low), s.high);
    }
}

//: multiply_values needs=rescale flash=228 stack=80
typedef struct {
    int32_t a_step, b_step; /* 1, or 0 to repeat a value */
    int32_t a_zero_point, b_zero_point, multiplier, shift, zero_point, low, high;
} Product;

KERNEL void multiply_values(const Product *layer, const int8_t *a, const int8_t *b, int8_t *y, int32_t count)
{
    const Product p = *layer;
    for (const int8_t *end = y + count; y != end; a += p.a_step, b += p.b_step) {
        int32_t steps = rescale((*a - p.a_zero_point) * (*b - p.b_zero_point), p.multiplier, p.shift);
        *y++ = (int8_t)least(greatest(steps + p.zero_point, p.low), p.high);
    }
}

//: look_up flash=28 stack=0
KERNEL void look_up(const int8_t *table, const int8_t *x, int8_t *y, int32_t count)
{
    table += 128;
    for (const int8_t *end = x + count; x != end;) *y++ = table[*x++];
}

//: softmax needs=rescale flash=436 stack=48
/* 1 / (1 + x) for x from 0 to 1, both with 31 fraction bits, by three of Newton's steps. */
INLINE int32_t one_over_one_plus(int32_t x)
{
    int32_t half_sum = (x >> 1) + 0x40000000, guess = 1515870810 + high_product(half_sum, -1010580540);
    for (int i = 0; i < 3; i++) guess += 4 * high_product(guess, 0x20000000 - high_product(half_sum, guess));
    return guess >= 0x40000000 ? 0x7FFFFFFF : 2 * guess;
}

/* `exponentials` has e^-d for each distance d below the largest input. The outputs are 256ths, less 128. */
KERNEL void softmax(const int32_t *exponentials, const int8_t *x, int8_t *y, int32_t channels)
{
    int32_t top = -128, bits = 0;
    uint64_t total = 0;
    for (int32_t c = 0; c < channels; c++) top = greatest(top, x[c]);
    for (int32_t c = 0; c < channels; c++) total += (uint32_t)rounding_shift(exponentials[top - x[c]], 12);
    for (total <<= 12; total >> 32; total >>= 1) bits++;
    int32_t reciprocal = one_over_one_plus((int32_t)(total & 0x7FFFFFFF));
    for (int32_t c = 0; c < channels; c++) {
        int32_t share = high_product(reciprocal, exponentials[top - x[c]]);
        y[c] = saturate((bits > 8 ? 0 : rounding_shift(share, bits + 23)) - 128);
    }
}
