//: signs needs=floats
/* A value is +1 above its channel's threshold, and -1 elsewhere, or the other way round where it is flipped. */
typedef struct {
    int32_t channels;
    const float *thresholds;
    const uint8_t *flips; /* a bit for each channel */
} Signs;

INLINE int is_plus(const Signs *layer, float x, int32_t c)
{
    return (x > layer->thresholds[c]) ^ (layer->flips[c >> 3] >> (c & 7) & 1);
}

//: binarize needs=signs flash=104 stack=20
KERNEL void binarize(const Signs *layer, const float *x, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = is_plus(layer, x[i], i % layer->channels) ? 1.0f : -1.0f;
}

//: pack_bits needs=signs flash=164 stack=32
/* Eight channels to a byte, the first in the lowest bit. */
KERNEL void pack_bits(const Signs *layer, const float *x, uint8_t *y, int32_t count)
{
    for (const float *end = x + count; x != end; x += layer->channels) {
        for (int32_t first = 0; first < layer->channels; first += 8) {
            int byte = 0;
            for (int32_t c = least(first + 8, layer->channels); c-- > first;) byte = byte << 1 | is_plus(layer, x[c], c);
            *y++ = (uint8_t)byte;
        }
    }
}

//: convolve_bits needs=floats,cell_at flash=720 stack=144
typedef struct {
    Window window;                /* its channels are bytes */
    int32_t bits, words, filters; /* `bits` in a pixel, and `words` in a filter */
    const uint32_t *weights;
    const float *bias;
    float pad_step; /* the padding goes in as -1, and is really so much more */
} BitConvolution;

INLINE int32_t count_ones(uint32_t x)
{
    x -= x >> 1 & 0x55555555;
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    return (int32_t)(((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24);
}

/* A sum of products of signs is their number, less twice those that differ. */
KERNEL void convolve_bits(const BitConvolution *layer, const uint8_t *x, int32_t first, int32_t count, float *y, void *scratch)
{
    const Window w = layer->window;
    int32_t words = layer->words, cells = w.rows * w.columns;
    uint32_t *patch = (uint32_t *)scratch, *is_pad = patch + words;
    for (int32_t pixel = first; pixel < first + count; pixel++) {
        int32_t pads = 0;
        for (int32_t i = 0; i < 2 * words; i++) patch[i] = 0;
        for (int32_t n = 0, byte = 0; n < cells; n++) {
            int32_t cell = cell_at(&w, pixel, n / w.columns, n % w.columns);
            pads += cell < 0;
            for (int32_t c = 0; c < w.channels; c++, byte++) {
                (cell < 0 ? is_pad : patch)[byte >> 2] |= (uint32_t)(cell < 0 ? 255 : x[cell + c]) << 8 * (byte & 3);
            }
        }
        const uint32_t *weights = layer->weights;
        for (int32_t f = 0; f < layer->filters; f++, weights += words) {
            int32_t differences = 0, on_pads = -pads * layer->bits;
            for (int32_t i = 0; i < words; i++) differences += count_ones(patch[i] ^ weights[i]);
            for (int32_t i = 0; pads && i < words; i++) on_pads += 2 * count_ones(is_pad[i] & weights[i]);
            float rest = multiply_add(layer->pad_step, (float)on_pads, layer->bias ? layer->bias[f] : 0);
            *y++ = (float)(cells * layer->bits - 2 * differences) + rest;
        }
    }
}
