//: dense needs=rescale flash=412 stack=48
/* The weights are in the order [four units][four terms][unit][term]. Units that are left over follow one by one. */
typedef struct {
    int32_t terms, units, zero_point, low, high;
    int32_t has_scales; /* 1 if each unit has its own multiplier and shift, and 0 if they share them */
    const int8_t *weights;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
} Dense;

#if WITH_DSP
INLINE int32_t add_products(int32_t sum, int32_t x, int32_t w)
{
    return __smlad(odd_bytes(x), odd_bytes(w), __smlad(__sxtb16(x), __sxtb16(w), sum));
}

INLINE void add_one_unit(int32_t *sum, const int8_t *x, const int8_t *w)
{
    *sum = add_products(*sum, *(const Word *)x, *(const Word *)w);
}

INLINE void add_two_units(int32_t *first, int32_t *second, const int8_t *x, const int8_t *w)
{
    TwoWords two = two_words(w, 0);
    *first = add_products(*first, *(const Word *)x, two.low);
    *second = add_products(*second, *(const Word *)x, two.high);
}
#else
INLINE void add_one_unit(int32_t *sum, const int8_t *x, const int8_t *w)
{
    *sum += x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3];
}

INLINE void add_two_units(int32_t *first, int32_t *second, const int8_t *x, const int8_t *w)
{
    add_one_unit(first, x, w);
    add_one_unit(second, x, w + 4);
}
#endif

KERNEL void dense(const Dense *layer, const int8_t *input, int8_t *y)
{
    const int8_t *w = layer->weights, *end = input + layer->terms;
    for (int32_t unit = 0; unit < layer->units;) {
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0, count = layer->units - unit < 4 ? 1 : 4;
        const int8_t *x = input;
        if (count == 4) {
            do {
                add_two_units(&s0, &s1, x, w);
                add_two_units(&s2, &s3, x, w + 8);
                x += 4, w += 16;
            } while (x != end);
        } else {
            do add_one_unit(&s0, x, w), x += 4, w += 4; while (x != end);
        }
        for (; count--; unit++, s0 = s1, s1 = s2, s2 = s3) {
            int32_t own = unit * layer->has_scales;
            int32_t steps = rescale(s0 + layer->biases[unit], layer->multipliers[own], layer->shifts[own]);
            y[unit] = (int8_t)least(greatest(steps + layer->zero_point, layer->low), layer->high);
        }
    }
}

//: multiply_matrices needs=rescale flash=272 stack=56
typedef struct {
    int32_t matrices, rows, terms, columns, a_zero_point, b_zero_point, multiplier, shift, zero_point;
} MatrixProduct;

KERNEL void multiply_matrices(const MatrixProduct *layer, const int8_t *a, const int8_t *b, int8_t *y)
{
    int32_t terms = layer->terms, columns = layer->columns;
    for (int32_t row = 0; row < layer->matrices * layer->rows; row++, a += terms) {
        const int8_t *matrix = b + row / layer->rows * terms * columns;
        for (int32_t column = 0; column < columns; column++) {
            int32_t sum = 0;
            for (int32_t term = 0; term < terms; term++) {
                sum += (a[term] - layer->a_zero_point) * (matrix[term * columns + column] - layer->b_zero_point);
            }
            *y++ = saturate(rescale(sum, layer->multiplier, layer->shift) + layer->zero_point);
        }
    }
}
