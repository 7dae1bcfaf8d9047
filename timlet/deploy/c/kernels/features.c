//: take_features needs=channel_scaling,logarithm,square_root flash=1036 stack=96
/* Each row is a weighted sum of the values in its span. There may be no rows. */
typedef struct {
    int32_t rows;
    const uint16_t *spans; /* each row's start and end */
    const float *weights;  /* of just those */
} Mixing;

typedef struct {
    int32_t frame, hop, channels, half; /* of the transform's points */
    const float *window, *cosines, *sines;
    Mixing mel, dct;
    float floor; /* under a logarithm. If it is 0, the square root is taken. */
    const float *means, *factors;
} Features;

typedef struct {
    float re, im;
} Complex;

INLINE Complex rotate(const Features *layer, float re, float im, int32_t k)
{
    float c = layer->cosines[k], s = layer->sines[k];
    Complex turned = {multiply_add(c, re, s * im), multiply_add(c, im, -s * re)};
    return turned;
}

/* Neighbouring values of a frame pair up as complex ones, in bit-reversed order. */
INLINE void load_frame(const Features *layer, const ChannelScaling *s, const float *x, int32_t first, float *z)
{
    for (int32_t n = 0, place = 0; n < 2 * layer->half; n++) {
        int32_t i = first + n * layer->channels, c = i % s->channels;
        z[2 * place + (n & 1)] = n < layer->frame ? (x[i] - s->mean[c]) / s->std[c] * layer->window[n] : 0;
        for (int32_t bit = layer->half / 2; (n & 1) && bit && !((place ^= bit) & bit);) bit /= 2;
    }
}

/* A radix-2 transform of the pairs, from which each bin of the real values' follows. */
INLINE void take_power(const Features *layer, float *z, float *power)
{
    int32_t half = layer->half;
    for (int32_t h = 1; h < half; h *= 2) {
        for (int32_t j = 0; j < h; j++) {
            for (int32_t i = j, k = j * (half / h); i < half; i += 2 * h) {
                float *a = z + 2 * i, *b = a + 2 * h;
                Complex t = rotate(layer, b[0], b[1], k);
                b[0] = a[0] - t.re, b[1] = a[1] - t.im;
                a[0] += t.re, a[1] += t.im;
            }
        }
    }
    for (int32_t k = 0; k <= half; k++) {
        const float *a = z + 2 * (k & (half - 1)), *b = z + 2 * ((half - k) & (half - 1));
        Complex t = rotate(layer, a[1] + b[1], b[0] - a[0], k);
        float re = ((a[0] + b[0]) + t.re) * 0.5f, im = ((a[1] - b[1]) + t.im) * 0.5f;
        power[k] = multiply_add(re, re, im * im);
    }
}

INLINE void mix(const Mixing *m, const float *x, float *y)
{
    const float *weight = m->weights;
    for (int32_t row = 0; row < m->rows; row++) {
        float sum = 0;
        for (int32_t k = m->spans[2 * row]; k < m->spans[2 * row + 1]; k++) sum = multiply_add(*weight++, x[k], sum);
        y[row] = sum;
    }
}

/* It scales the signal as it reads it. The second part of the scratch starts after `room` floats. */
KERNEL void take_features(const Features *layer, const ChannelScaling *s, const float *x, float *y, int32_t frames,
                          void *scratch, int32_t room)
{
    float *first = floats_at(scratch), *second = first + room;
    for (int32_t column = 0; column < frames * layer->channels; column++) {
        int32_t frame = column / layer->channels, c = column % layer->channels, count = layer->half + 1;
        float *values = second;
        load_frame(layer, s, x, frame * layer->hop * layer->channels + c, first);
        take_power(layer, first, values);
        if (layer->mel.rows) mix(&layer->mel, values, first), values = first, count = layer->mel.rows;
        for (int32_t k = 0; k < count; k++) {
            values[k] = layer->floor != 0 ? logarithm(values[k] + layer->floor) : square_root(values[k]);
        }
        if (layer->dct.rows) mix(&layer->dct, values, second), values = second, count = layer->dct.rows;
        for (int32_t k = 0, i = c; k < count; k++, i += layer->channels) {
            y[frame * count * layer->channels + i] = multiply_add(values[k] - layer->means[i], layer->factors[i], 0);
        }
    }
}
